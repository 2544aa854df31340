//! The classes `Receipt` and `JointReceipt`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ratecell::Settlement;

use crate::arguments::{costs_for_each, whole_number};
use crate::decision::Decision;

/// One of the crate's receipts.
pub(crate) trait Proof: Sized {
    /// The object that stands for a receipt or a denial.
    fn to_python(py: Python<'_>, answer: Result<Self, ratecell::Decision>) -> PyResult<Py<PyAny>>;
}

/// What is still to be settled: `None` after a denial, and once the receipt is closed.
struct Open<T>(Mutex<Option<T>>);

impl<T> Open<T> {
    /// No charge may be settled or dropped under this lock, since that wakes others and so runs Python.
    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self) -> Option<T> {
        self.lock().take()
    }

    fn close_to_settle(&self) -> PyResult<T> {
        self.close().ok_or_else(|| {
            PyValueError::new_err(
                "there is no charge to settle: the request was denied, or its receipt was closed by \
                 settle, refund or the end of a `with` block",
            )
        })
    }
}

/// Negative for a refund.
fn units_charged(settlement: Settlement) -> i128 {
    match settlement {
        Settlement::Charged(units) => units.into(),
        Settlement::Refunded(units) => -i128::from(units),
        _ => 0,
    }
}

/// A decision whose charge can be settled or refunded once. From a limit on requests in flight it is
/// a permit, which goes back at the end of a `with` block or when the receipt is dropped.
#[pyclass(frozen, extends = Decision, module = "ratecell")]
pub(crate) struct Receipt(Open<ratecell::Receipt>);

impl Proof for ratecell::Receipt {
    fn to_python(py: Python<'_>, answer: Result<Self, ratecell::Decision>) -> PyResult<Py<PyAny>> {
        let decision = Decision::from(answer.as_ref().map_or_else(|it| *it, Self::decision));
        let receipt = Receipt(Open(answer.ok().into()));
        Py::new(py, PyClassInitializer::from(decision).add_subclass(receipt)).map(Py::into_any)
    }
}

#[pymethods]
impl Receipt {
    /// Corrects the charge to `true_cost`. Returns the further units charged, negative for a refund.
    fn settle(&self, #[pyo3(from_py_with = whole_number)] true_cost: u64) -> PyResult<i128> {
        Ok(units_charged(self.0.close_to_settle()?.settle(true_cost)))
    }

    /// Gives the charge back, and returns how many units that was. A closed receipt gives none.
    fn refund(&self) -> u64 {
        self.0.close().map_or(0, ratecell::Receipt::refund)
    }

    /// Keeps a permit with a lease from lapsing. False if it is lost, or the receipt is closed.
    fn renew(&self) -> bool {
        self.0.lock().as_mut().is_some_and(ratecell::Receipt::renew)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        drop(self.0.close());
    }
}

/// As a `Receipt`, for all of a request's `Limits`.
#[pyclass(frozen, extends = Decision, module = "ratecell")]
pub(crate) struct JointReceipt {
    parts: Open<Vec<ratecell::Receipt>>,
    limits: usize,
}

impl<const N: usize> Proof for ratecell::JointReceipt<N> {
    fn to_python(py: Python<'_>, answer: Result<Self, ratecell::Decision>) -> PyResult<Py<PyAny>> {
        let decision = Decision::from(answer.as_ref().map_or_else(|it| *it, Self::decision));
        let parts = answer.ok().map(|receipt| Vec::from(receipt.into_receipts()));
        let receipt = JointReceipt { parts: Open(parts.into()), limits: N };
        Py::new(py, PyClassInitializer::from(decision).add_subclass(receipt)).map(Py::into_any)
    }
}

#[pymethods]
impl JointReceipt {
    /// Corrects each limit's charge to its true cost, or all to one. Returns the further units that
    /// each was charged, negative for a refund.
    fn settle(&self, true_cost: &Bound<'_, PyAny>) -> PyResult<Vec<i128>> {
        let costs = costs_for_each(true_cost, self.limits)?;
        let parts = self.parts.close_to_settle()?.into_iter().zip(costs);
        Ok(parts.map(|(part, cost)| units_charged(part.settle(cost))).collect())
    }

    /// Gives every charge back, and returns how many units each limit got. A closed receipt gives none.
    fn refund(&self) -> Vec<u64> {
        match self.parts.close() {
            Some(parts) => parts.into_iter().map(ratecell::Receipt::refund).collect(),
            None => vec![0; self.limits],
        }
    }

    /// Keeps its permits from lapsing. False if one is lost, or the receipt is closed.
    fn renew(&self) -> bool {
        let mut parts = self.parts.lock();
        parts.as_mut().is_some_and(|it| it.iter_mut().fold(true, |all, part| part.renew() & all))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        drop(self.parts.close());
    }
}
