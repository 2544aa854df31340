//! The answers to a check and to a reservation.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use ratecell::{Outcome, Reservation};

use crate::spares::Contents;

/// The answer to a check. It is true if the request may go ahead. Times are in seconds.
#[pyclass(frozen, module = "ratecell")]
pub(crate) struct Decision(pub(crate) Contents);

impl From<ratecell::Decision> for Decision {
    fn from(decision: ratecell::Decision) -> Self {
        Self(Contents::new(decision))
    }
}

#[pymethods]
impl Decision {
    fn __bool__(&self) -> bool {
        self.0.get().is_allowed()
    }

    /// Whether the request may go ahead.
    #[getter]
    fn allowed(&self) -> bool {
        self.0.get().is_allowed()
    }

    /// Why it was admitted or denied.
    #[getter]
    fn outcome(&self) -> &'static str {
        match self.0.get().outcome() {
            Outcome::Allowed => "allowed",
            Outcome::Untracked => "untracked",
            Outcome::CostTooLarge => "cost-too-large",
            Outcome::TableFull => "table-full",
            Outcome::LockedOut => "locked-out",
            Outcome::ClockOutOfRange => "clock-out-of-range",
            _ => "limited",
        }
    }

    /// Whether the key is new, and started with part of its burst used because the table was full.
    #[getter]
    fn began_in_debt(&self) -> bool {
        self.0.get().began_in_debt()
    }

    /// The most that can be spent at once.
    #[getter]
    fn limit(&self) -> u64 {
        self.0.get().limit()
    }

    /// The whole units left after this decision.
    #[getter]
    fn remaining(&self) -> u64 {
        self.0.get().remaining()
    }

    /// When the same request would first pass. `None` if it was allowed, or can never fit.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.0.get().retry_after().map(|wait| wait.as_secs_f64())
    }

    /// How long until the key has its whole budget again.
    #[getter]
    fn reset_after(&self) -> f64 {
        self.0.get().reset_after().as_secs_f64()
    }

    /// How long until `remaining` next grows. Zero when the budget is whole.
    #[getter]
    fn next_unit_after(&self) -> f64 {
        self.0.get().next_unit_after().as_secs_f64()
    }

    /// How long a leaky bucket asks to hold an admitted request.
    #[getter]
    fn delay(&self) -> f64 {
        self.0.get().delay().as_secs_f64()
    }

    fn __repr__(&self) -> String {
        let retry = self.retry_after().map(|wait| format!(", retry in {wait:.3} s"));
        let (outcome, remaining, limit) = (self.outcome(), self.remaining(), self.limit());
        format!("<Decision {outcome}, {remaining} of {limit} left{}>", retry.unwrap_or_default())
    }
}

/// A turn that is charged already.
#[pyclass(frozen, module = "ratecell._native")]
pub(crate) struct Turn {
    #[pyo3(get)]
    delay: f64,
    reservation: Mutex<Option<Reservation>>,
}

impl Turn {
    pub(crate) fn new(reservation: Reservation) -> Self {
        Self { delay: reservation.delay().as_secs_f64(), reservation: Some(reservation).into() }
    }

    fn take(&self) -> Option<Reservation> {
        self.reservation.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[pymethods]
impl Turn {
    fn keep(&self) -> PyResult<Decision> {
        let reservation = self.take().ok_or_else(|| PyRuntimeError::new_err("the turn is over"))?;
        Ok(reservation.keep().decision().into())
    }

    /// Gives the turn back, unless it was kept.
    fn cancel(&self) {
        drop(self.take());
    }
}

/// The child of a `fork` may drop a copy of a turn that its parent is still waiting for.
impl Drop for Turn {
    fn drop(&mut self) {
        self.take().map(Reservation::keep);
    }
}
