//! The answer to a check.

use pyo3::prelude::*;
use ratecell::Outcome;

use crate::spares::Contents;

/// The answer to a check. It is true if the request may go ahead. Times are in seconds.
#[pyclass(frozen, subclass, module = "ratecell")]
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

    /// The units that forced charges have taken past an empty budget.
    #[getter]
    fn overdraft(&self) -> u64 {
        self.0.get().overdraft()
    }

    /// Which of several `Limits` denied the request, counted from 0. Otherwise `None`.
    #[getter]
    fn refused_by(&self) -> Option<usize> {
        self.0.get().refused_by()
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

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let (class, this) = (this.get_type().name()?, this.get());
        let retry = this.retry_after().map(|wait| format!(", retry in {wait:.3} s"));
        let (outcome, remaining, limit) = (this.outcome(), this.remaining(), this.limit());
        Ok(format!("<{class} {outcome}, {remaining} of {limit} left{}>", retry.unwrap_or_default()))
    }
}
