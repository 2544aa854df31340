//! The class `Limiter`.

use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};
use ratecell::{Control, Ledger, Waiter, WhenFull};

use crate::arguments::{Key, billing_day, exception, plain_text, whole_number};
use crate::clock::{self, ManualClock};
use crate::decision::Decision;
use crate::place::{Place, max_wait, python_method};
use crate::receipt::Proof;
use crate::saving::SaveAtExit;
use crate::spares::Spares;
use crate::{daemons, forks};

/// A budget for each key, such as "100/min" or "10/s burst 50", in a table of fixed size.
///
/// `capacity` is how many keys may be in debt at one time. With `path`, every process that names
/// that file shares the table. With `saved_in`, debts outlast a restart.
#[pyclass(frozen, module = "ratecell")]
pub(crate) struct Limiter {
    pub(crate) inner: ratecell::Limiter,
    pub(crate) takes_permits: bool,
    control: Control,
    /// The error is that of an algorithm without refunds.
    ledger: Result<Ledger, String>,
    waiter: Waiter,
    spares: Spares,
    /// The file that holds the table, if any.
    #[pyo3(get)]
    path: Option<PathBuf>,
    origin: Option<Origin>,
    _save_at_exit: Option<SaveAtExit>,
}

/// The call on another limiter that made this one, which unpickling repeats.
struct Origin {
    limiter: Py<Limiter>,
    method: &'static str,
    argument: Py<PyAny>,
}

impl Limiter {
    pub(crate) fn around(
        py: Python<'_>,
        inner: ratecell::Limiter,
        path: Option<PathBuf>,
    ) -> PyResult<Self> {
        Ok(Self {
            takes_permits: inner.quota().is_in_flight(),
            ledger: inner.ledger().map_err(|error| error.to_string()),
            control: inner.control().map_err(exception)?,
            waiter: inner.waiter().map_err(exception)?,
            spares: Spares::new(py, inner.peek_n((), 0))?,
            path: path.map(std::path::absolute).transpose()?,
            origin: None,
            _save_at_exit: None,
            inner,
        })
    }

    fn derived(
        this: &Bound<'_, Self>,
        (method, argument): (&'static str, &Bound<'_, PyAny>),
        inner: Result<ratecell::Limiter, ratecell::Error>,
    ) -> PyResult<Self> {
        let made = Self::around(this.py(), inner.map_err(exception)?, this.get().path.clone())?;
        let (limiter, argument) = (this.clone().unbind(), argument.clone().unbind());
        Ok(Self { origin: Some(Origin { limiter, method, argument }), ..made })
    }

    fn ledger(&self) -> PyResult<&Ledger> {
        self.ledger.as_ref().map_err(|message| PyValueError::new_err(message.clone()))
    }

    fn batch<T>(
        &self,
        keys: &Bound<'_, PyAny>,
        costs: Option<&Bound<'_, PyAny>>,
        answer: impl Fn(ratecell::Decision) -> T,
    ) -> PyResult<Vec<T>> {
        if self.takes_permits {
            return Err(takes_no_permit("a batch"));
        }
        if keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("this is one key; pass a list of keys, or use check"));
        }
        let objects = daemons::items(keys, None)?;
        let keys = objects.iter().map(Key::new).collect::<PyResult<Vec<_>>>()?;
        let costs: Vec<u64> = match costs {
            // One more than is needed shows a mismatch, even with an endless iterator.
            Some(costs) => (daemons::items(costs, Some(keys.len() + 1))?.iter())
                .map(whole_number)
                .collect::<PyResult<_>>()?,
            None => vec![1; keys.len()],
        };
        if costs.len() != keys.len() {
            return Err(PyValueError::new_err("there must be one cost for each key"));
        }
        let mut answers = Vec::with_capacity(keys.len());
        self.inner.check_batch_n(keys.iter().zip(costs), |_, each| answers.push(answer(each)));
        Ok(answers)
    }

    #[inline(never)]
    fn check_any(&self, key: &Bound<'_, PyAny>, cost: u64) -> PyResult<Py<Decision>> {
        if self.takes_permits {
            return Err(takes_no_permit("check"));
        }
        self.spares.hold(key.py(), self.inner.check_n(Key::new(key)?, cost))
    }
}

/// For a call that returns nothing that could give a permit back. In the crate it takes none, so code
/// that was written for a rate would admit everything without a word.
#[cold]
pub(crate) fn takes_no_permit(call: &str) -> PyErr {
    PyValueError::new_err(format!(
        "{call} takes no permit, so it cannot limit requests in flight; use `with \
         limiter.charge(key) as permit`, or peek to see whether one is free"
    ))
}

fn answer_when_full(name: &str) -> PyResult<WhenFull> {
    match name {
        "deny" => Ok(WhenFull::Deny),
        "allow" => Ok(WhenFull::Allow),
        "spill" => Ok(WhenFull::Spill),
        _ => Err(PyValueError::new_err(format!("when_full is {name:?}, not deny, allow or spill"))),
    }
}

#[pymethods]
impl Limiter {
    #[new]
    #[pyo3(signature = (
        quota, capacity = 100_000, path = None,
        *, algorithm = None, when_full = "spill", saved_in = None, inherit_from = None, clock = None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python<'_>,
        quota: &str,
        #[pyo3(from_py_with = whole_number)] capacity: u64,
        path: Option<PathBuf>,
        algorithm: Option<&str>,
        when_full: &str,
        saved_in: Option<PathBuf>,
        inherit_from: Option<PathBuf>,
        clock: Option<&ManualClock>,
    ) -> PyResult<Self> {
        let capacity = capacity.try_into().unwrap_or(usize::MAX);
        let mut builder = ratecell::Limiter::builder(quota.parse().map_err(exception)?, capacity)
            .when_full(answer_when_full(when_full)?)
            .clock(clock::or_system(clock));
        if let Some(algorithm) = algorithm {
            builder = builder.algorithm(algorithm.parse().map_err(exception)?);
        }
        // A mapped table is adjustable anyway, and one that asks to be does not join a cap of `take`.
        builder = match &path {
            Some(path) => builder.mapped(path),
            None => builder.adjustable(),
        };
        if let Some(old) = &inherit_from {
            builder = builder.inherit_from(old);
        }
        if let Some(file) = &saved_in {
            builder = builder.saved_in(file);
        }
        let inner = py.detach(|| builder.build()).map_err(exception)?;
        let saved = saved_in.map(|_| inner.clone());
        let _save_at_exit = saved.map(|it| SaveAtExit::new(move || it.save()));
        Ok(Self { _save_at_exit, ..Self::around(py, inner, path)? })
    }

    /// Joins the table in a file, with the quota and the settings that it has.
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Self::around(
            py,
            py.detach(|| ratecell::Limiter::open(&path)).map_err(exception)?,
            Some(path),
        )
    }

    /// A limiter with another quota in the same table. A key has a budget of its own in each plan.
    fn plan(this: &Bound<'_, Self>, quota: &Bound<'_, PyString>) -> PyResult<Self> {
        let plan = quota.to_str()?.parse().and_then(|quota| this.get().inner.plan(quota));
        Self::derived(this, ("plan", quota), plan)
    }

    /// The same budgets, for keys whose months start on `day`.
    fn billing_day(this: &Bound<'_, Self>, day: &Bound<'_, PyAny>) -> PyResult<Self> {
        let number = billing_day(day)?;
        Self::derived(this, ("billing_day", day), this.get().inner.billing_day(number))
    }

    /// Spends `cost` units of the key's budget, or none.
    #[pyo3(signature = (key, cost = 1))]
    fn check(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = whole_number)] cost: u64,
    ) -> PyResult<Py<Decision>> {
        match plain_text(key) {
            // A copy of its own, in which the cost is a constant.
            Some(text) if !self.takes_permits && cost == 1 => {
                self.spares.hold(key.py(), self.inner.check(text))
            }
            Some(text) if !self.takes_permits => {
                self.spares.hold(key.py(), self.inner.check_n(text, cost))
            }
            _ => self.check_any(key, cost),
        }
    }

    /// Whether `cost` units could be spent now. Nothing is spent.
    #[pyo3(signature = (key, cost = 1))]
    fn peek(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = whole_number)] cost: u64,
    ) -> PyResult<Py<Decision>> {
        self.spares.hold(key.py(), self.inner.peek_n(Key::new(key)?, cost))
    }

    /// Checks each key in order. If any key or cost is invalid, nothing is spent.
    #[pyo3(signature = (keys, costs = None))]
    fn check_batch(
        &self,
        keys: &Bound<'_, PyAny>,
        costs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Decision>> {
        self.batch(keys, costs, Decision::from)
    }

    /// As `check_batch`, but it gives only whether each was allowed, which is faster.
    #[pyo3(signature = (keys, costs = None))]
    fn admit_batch(
        &self,
        keys: &Bound<'_, PyAny>,
        costs: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<bool>> {
        self.batch(keys, costs, |decision| decision.is_allowed())
    }

    /// As `check`, with a receipt by which to settle or refund the charge, or to hold a permit.
    #[pyo3(signature = (key, cost = 1))]
    fn charge(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = whole_number)] cost: u64,
    ) -> PyResult<Py<PyAny>> {
        Proof::to_python(key.py(), self.ledger()?.charge(Key::new(key)?, cost))
    }

    /// Charges for work already done, even past an empty budget.
    #[pyo3(signature = (key, cost = 1))]
    fn force(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = whole_number)] cost: u64,
    ) -> PyResult<Decision> {
        if self.takes_permits {
            return Err(takes_no_permit("force"));
        }
        Ok(self.ledger()?.force(Key::new(key)?, cost).into())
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
        #[pyo3(from_py_with = whole_number)] cost: u64,
        timeout: Option<f64>,
    ) -> PyResult<Place> {
        let place = self.waiter.line_up(Key::new(key)?, cost, max_wait(timeout)?);
        Ok(Place::new(Box::new(place), self.takes_permits))
    }

    /// Gives the key its whole budget back.
    fn reset(&self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        Key::new(key).map(|key| self.control.reset(key))
    }

    /// Gives every key its whole budget back.
    fn clear(&self, py: Python<'_>) {
        py.detach(|| self.control.clear());
    }

    /// Writes every debt to the file named by `saved_in`, while other threads go on checking.
    fn save(&self, py: Python<'_>) -> PyResult<()> {
        forks::hold_off(py, || self.inner.save())?.map_err(exception)
    }

    /// The quota in force.
    #[getter]
    fn quota(&self) -> String {
        self.inner.quota().to_string()
    }

    /// How the quota is counted.
    #[getter]
    fn algorithm(&self) -> &'static str {
        self.inner.algorithm().name()
    }

    /// How many keys may be in debt at one time.
    #[getter]
    fn capacity(&self) -> usize {
        self.inner.capacity()
    }

    /// How many new keys have started with part of their burst used, because the table was full.
    #[getter]
    fn began_in_debt(&self) -> u64 {
        self.inner.began_in_debt()
    }

    /// The size of the table. It never changes.
    #[getter]
    fn memory_bytes(&self) -> usize {
        self.inner.memory_bytes()
    }

    fn __repr__(&self) -> String {
        let file = self.path.as_ref().map(|path| format!(" in {}", path.display()));
        let (quota, algorithm, capacity) = (self.quota(), self.algorithm(), self.capacity());
        format!("<Limiter {quota}, {algorithm}, {capacity} keys{}>", file.unwrap_or_default())
    }

    /// A spawned process gets the same table, not a copy.
    fn __reduce__<'py>(
        this: &Bound<'py, Self>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let (py, class) = (this.py(), this.get_type());
        if let Some(Origin { limiter, method, argument }) = &this.get().origin {
            return Ok((class.getattr(method)?, (limiter, argument).into_pyobject(py)?));
        }
        let path = this.get().path.clone().ok_or_else(|| {
            PyTypeError::new_err("only a Limiter with a `path` can go to another process")
        })?;
        Ok((class.getattr("open")?, (path,).into_pyobject(py)?))
    }
}
