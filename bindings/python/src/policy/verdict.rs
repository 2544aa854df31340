//! The class `Verdict`.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use ratecell::http::{Answer, Fields};
use ratecell::policy::{self, Bill, Status};

use crate::arguments::whole_number;
use crate::decision::Decision;

/// A policy's answer to one request, with its charges and permits. It is true if the request may go
/// ahead. Times are in seconds.
#[pyclass(frozen, module = "ratecell")]
pub(crate) struct Verdict {
    /// Boxed, since it takes a kilobyte and PyO3 moves a new object several times.
    state: Box<Mutex<State>>,
    bill: Bill,
    judged_at: Duration,
    fields: Fields,
    /// That of the middleware around this one's, whose bill is corrected alike.
    outer: Option<Py<Verdict>>,
}

struct State {
    verdict: policy::Verdict,
    reported: Option<u64>,
    is_closed: bool,
}

impl Verdict {
    #[inline(always)]
    pub(crate) fn new(verdict: policy::Verdict, bill: Bill, judged_at: Duration) -> Self {
        let state = Box::new(Mutex::new(State { verdict, reported: None, is_closed: false }));
        Self { state, bill, judged_at, fields: Fields::default(), outer: None }
    }

    /// For a middleware that sends these `fields`. An `outer` verdict that is closed was that of an
    /// earlier attempt at the request, and is left alone.
    pub(crate) fn in_middleware(self, fields: Fields, outer: Option<Py<Self>>) -> Self {
        Self { fields, outer: outer.filter(|outer| !outer.get().state().is_closed), ..self }
    }

    /// Gives the class its `__bool__`. If PyO3 made that slot, `Decision`'s would share its code and no
    /// longer be inlined, which makes `if limiter.check(key)` 9% slower.
    pub(crate) fn define_truth(py: Python<'_>) -> PyResult<()> {
        let class = py.get_type::<Self>();
        class.setattr("__bool__", class.getattr("_is_allowed")?)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_outer_ones(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |verdict| verdict.outer.as_ref().map(Py::get))
    }

    fn answer(&self) -> Answer {
        Answer::of_verdict_at(&self.state().verdict, self.fields, self.judged_at)
    }
}

#[pymethods]
impl Verdict {
    fn _is_allowed(&self) -> bool {
        self.allowed()
    }

    /// Whether the request may go ahead, after its `delay`.
    #[getter]
    fn allowed(&self) -> bool {
        self.state().verdict.is_allowed()
    }

    /// Why it was admitted or refused.
    #[getter]
    fn outcome(&self) -> &'static str {
        match self.state().verdict.status() {
            Status::Allowed => "allowed",
            Status::Exempt => "exempt",
            Status::Limited => "limited",
            Status::Banned => "banned",
            Status::Blocked => "blocked",
            Status::NoAddress => "no-address",
            _ => "unavailable",
        }
    }

    /// A refusal's HTTP status, or else 200.
    #[getter]
    fn status(&self) -> u16 {
        self.answer().status()
    }

    /// The fields to add to the response, by their names in lower case.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.answer().headers().into_py_dict(py)
    }

    /// A refusal's problem details in JSON, or else nothing.
    #[getter]
    fn body<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.answer().body())
    }

    /// How long a refused client should wait. `None` if it is allowed, or if waiting cannot help.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.state().verdict.retry_after().map(|wait| wait.as_secs_f64())
    }

    /// How long a leaky bucket asks to hold an admitted request.
    #[getter]
    fn delay(&self) -> f64 {
        self.state().verdict.delay().as_secs_f64()
    }

    /// The client's tier.
    #[getter]
    fn tier(&self) -> String {
        self.state().verdict.tier().to_owned()
    }

    /// The name of the rule that applied, if any.
    #[getter]
    fn rule(&self) -> Option<String> {
        self.state().verdict.rule().map(str::to_owned)
    }

    /// The decision of the limit that binds. `None` if no limit or ban was enforced.
    #[getter]
    fn decision(&self) -> Option<Decision> {
        self.state().verdict.decision().map(Decision::from)
    }

    /// Each limit's own decision by its full name, whether it is enforced or in shadow.
    #[getter]
    fn limits<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let named = |limit: policy::LimitVerdict<'_>| {
            (limit.name().to_owned(), Decision::from(limit.decision()))
        };
        // Collected first, since making an object can run other threads, and those may want the lock.
        let limits = Vec::from_iter(self.state().verdict.limits().map(named));
        limits.into_py_dict(py)
    }

    /// Whether a limit in shadow would have denied the request.
    #[getter]
    fn shadow_denied(&self) -> bool {
        self.state().verdict.shadow_denied()
    }

    /// Whether this denial is the one that got the client banned.
    #[getter]
    fn began_ban(&self) -> bool {
        self.state().verdict.began_ban()
    }

    /// Corrects the charge to the true `cost`, even into an overdraft. Only the first correction of
    /// a charge counts.
    fn settle(&self, #[pyo3(from_py_with = whole_number)] cost: u64) {
        self.with_outer_ones().for_each(|verdict| _ = verdict.bill.settle(cost));
    }

    /// Notes the cost so far. The latest is settled when the verdict is closed, so that a stream pays
    /// for what it has sent however it ends.
    fn report(&self, #[pyo3(from_py_with = whole_number)] cost: u64) {
        for verdict in self.with_outer_ones() {
            verdict.bill.report(cost);
            verdict.state().reported = Some(cost);
        }
    }

    /// Gives every charge back.
    fn refund(&self) {
        self.with_outer_ones().for_each(|verdict| _ = verdict.bill.refund());
    }

    /// Refunds each limit that does not count a request with this HTTP status.
    fn answered(&self, status: u16) {
        self.bill.answered(status);
    }

    /// Renews permits that have a lease, and returns whether the request still has them all.
    fn renew(&self) -> bool {
        self.state().verdict.renew()
    }

    /// Gives the permits back and settles the last `report`, as the end of a `with` block does.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.reported.inspect(|&cost| _ = self.bill.settle(cost));
        state.verdict.release();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) {
        self.close();
    }

    fn __repr__(&self) -> String {
        let retry = self.retry_after().map(|wait| format!(", retry in {wait:.3} s"));
        format!("<Verdict {} in tier {}{}>", self.outcome(), self.tier(), retry.unwrap_or_default())
    }
}
