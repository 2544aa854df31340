//! The class `Limits`.

use std::array::from_fn;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple, PyType};
use ratecell::JointWaiter;

use crate::arguments::{Key, costs_for_each, exception, one_for_each};
use crate::decision::Decision;
use crate::limiter::{Limiter, takes_no_permit};
use crate::place::{InLine, Place, max_wait, python_method};
use crate::receipt::Proof;

/// A key and a cost for each limit.
type Requests<'a> = [(Key<'a>, u64)];

/// The crate's `Limits<N>`, whatever `N` is.
trait Joined: Send + Sync {
    fn check(&self, requests: &Requests<'_>) -> ratecell::Decision;
    fn peek(&self, requests: &Requests<'_>) -> ratecell::Decision;
    fn charge(&self, py: Python<'_>, requests: &Requests<'_>) -> PyResult<Py<PyAny>>;
    fn line_up(&self, requests: &Requests<'_>, max_wait: Duration) -> Box<dyn InLine>;
}

struct Exactly<const N: usize>(ratecell::Limits<N>, JointWaiter<N>);

fn join<const N: usize>(limiters: &[Py<Limiter>]) -> Result<Box<dyn Joined>, ratecell::Error> {
    let limiters: [_; N] = from_fn(|index| limiters[index].get().inner.clone());
    let limits = ratecell::Limits::new(limiters)?;
    let waiter = limits.waiter()?;
    Ok(Box::new(Exactly(limits, waiter)))
}

fn as_array<'a, const N: usize>(requests: &'a Requests<'_>) -> [(&'a dyn ratecell::Key, u64); N] {
    from_fn(|index| (&requests[index].0 as _, requests[index].1))
}

impl<const N: usize> Joined for Exactly<N> {
    fn check(&self, requests: &Requests<'_>) -> ratecell::Decision {
        self.0.check_each(as_array(requests))
    }

    fn peek(&self, requests: &Requests<'_>) -> ratecell::Decision {
        self.0.peek_each(as_array(requests))
    }

    fn charge(&self, py: Python<'_>, requests: &Requests<'_>) -> PyResult<Py<PyAny>> {
        Proof::to_python(py, self.0.charge(as_array(requests)))
    }

    fn line_up(&self, requests: &Requests<'_>, max_wait: Duration) -> Box<dyn InLine> {
        Box::new(self.1.line_up(as_array(requests), max_wait))
    }
}

/// A `cost` argument, which is 1 if it is left out.
struct Cost<'py>(Option<Bound<'py, PyAny>>);

fn given<'py>(cost: &Bound<'py, PyAny>) -> PyResult<Cost<'py>> {
    Ok(Cost(Some(cost.clone())))
}

/// Up to eight limiters that a request must pass together. If one denies it, none is charged.
///
/// Each call takes a list with a key for each limiter, or one key for all, and likewise the cost.
#[pyclass(frozen, module = "ratecell")]
pub(crate) struct Limits {
    joined: Box<dyn Joined>,
    limiters: Vec<Py<Limiter>>,
    takes_permits: bool,
}

impl Limits {
    fn with_requests<T>(
        &self,
        key: &Bound<'_, PyAny>,
        cost: Cost<'_>,
        act: impl FnOnce(&Requests<'_>) -> T,
    ) -> PyResult<T> {
        let count = self.limiters.len();
        // A tuple is one key.
        let keys = match key.cast::<PyList>() {
            Ok(keys) => one_for_each("key", keys.iter().collect(), count)?,
            Err(_) => vec![key.clone(); count],
        };
        let costs = cost.0.map_or_else(|| Ok(vec![1; count]), |it| costs_for_each(&it, count))?;
        let requests = keys.iter().zip(costs).map(|(key, cost)| Ok((Key::new(key)?, cost)));
        Ok(act(&requests.collect::<PyResult<Vec<_>>>()?))
    }
}

#[pymethods]
impl Limits {
    #[new]
    fn new(limiters: Vec<Py<Limiter>>) -> PyResult<Self> {
        let by_count = [
            join::<1>, join::<2>, join::<3>, join::<4>, join::<5>, join::<6>, join::<7>, join::<8>,
        ];
        let count = limiters.len();
        let join = count.checked_sub(1).and_then(|index| by_count.get(index)).ok_or_else(|| {
            PyValueError::new_err(format!("Limits takes from 1 to 8 limiters, not {count}"))
        })?;
        Ok(Self {
            joined: join(&limiters).map_err(exception)?,
            takes_permits: limiters.iter().any(|limiter| limiter.get().takes_permits),
            limiters,
        })
    }

    /// Spends the cost in every limit, or in none.
    #[pyo3(signature = (key, cost = Cost(None)), text_signature = "($self, key, cost=1)")]
    fn check(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = given)] cost: Cost<'_>,
    ) -> PyResult<Decision> {
        if self.takes_permits {
            return Err(takes_no_permit("check"));
        }
        self.with_requests(key, cost, |requests| self.joined.check(requests).into())
    }

    /// Whether the request would pass every limit. Nothing is spent.
    #[pyo3(signature = (key, cost = Cost(None)), text_signature = "($self, key, cost=1)")]
    fn peek(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = given)] cost: Cost<'_>,
    ) -> PyResult<Decision> {
        self.with_requests(key, cost, |requests| self.joined.peek(requests).into())
    }

    /// As `check`, with a receipt that settles each limit and holds any permits.
    #[pyo3(signature = (key, cost = Cost(None)), text_signature = "($self, key, cost=1)")]
    fn charge(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = given)] cost: Cost<'_>,
    ) -> PyResult<Py<PyAny>> {
        self.with_requests(key, cost, |requests| self.joined.charge(key.py(), requests))?
    }

    #[classattr]
    fn wait(py: Python<'_>) -> PyResult<Py<PyAny>> {
        python_method(py, "wait")
    }

    #[classattr]
    fn wait_async(py: Python<'_>) -> PyResult<Py<PyAny>> {
        python_method(py, "wait_async")
    }

    fn _line_up(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = given)] cost: Cost<'_>,
        timeout: Option<f64>,
    ) -> PyResult<Place> {
        let max_wait = max_wait(timeout)?;
        let place = self.with_requests(key, cost, |it| self.joined.line_up(it, max_wait))?;
        Ok(Place::new(place, self.takes_permits))
    }

    /// The limiters, in the order that `refused_by` counts.
    #[getter]
    fn limiters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.limiters)
    }

    fn __repr__(&self) -> String {
        let quotas = self.limiters.iter().map(|limiter| limiter.get().inner.quota().to_string());
        format!("<Limits {}>", Vec::from_iter(quotas).join(", "))
    }

    fn __reduce__<'py>(
        this: &Bound<'py, Self>,
    ) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyTuple>,))> {
        Ok((this.get_type(), (this.get().limiters(this.py())?,)))
    }
}
