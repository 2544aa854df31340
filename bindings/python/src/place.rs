//! A place in the crate's waiting line, which `ratecell._waiting` and `ratecell._tasks` poll.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use ratecell::Polled;

use crate::arguments::duration;
use crate::receipt::Proof;
use crate::waker;

/// The receipt, or the seconds to sleep together with the place.
type Step = (Py<PyAny>, Option<Box<dyn InLine>>);

/// A `ratecell::Place`, whatever its receipt.
pub(crate) trait InLine: Send {
    fn poll(self: Box<Self>, py: Python<'_>, waker: &Waker) -> PyResult<Step>;
}

impl<R: Proof + 'static> InLine for ratecell::Place<R> {
    fn poll(self: Box<Self>, py: Python<'_>, waker: &Waker) -> PyResult<Step> {
        Ok(match (*self).poll(waker) {
            Polled::Answered(answer) => (R::to_python(py, answer)?, None),
            Polled::Waiting(place, sleep) => {
                (sleep.as_secs_f64().into_py_any(py)?, Some(Box::new(place)))
            }
        })
    }
}

#[pyclass(frozen, module = "ratecell._native")]
pub(crate) struct Place {
    held: Mutex<Option<Box<dyn InLine>>>,
    #[pyo3(get)]
    takes_permits: bool,
}

impl Place {
    pub(crate) fn new(place: Box<dyn InLine>, takes_permits: bool) -> Self {
        Self { held: Some(place).into(), takes_permits }
    }

    fn held(&self) -> MutexGuard<'_, Option<Box<dyn InLine>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Place {
    /// The receipt, or the seconds to sleep unless `wake` is called. `None` if it has left the line.
    fn poll(&self, py: Python<'_>, wake: Py<PyAny>) -> PyResult<Option<Py<PyAny>>> {
        let Some(place) = self.held().take() else { return Ok(None) };
        let (result, place) = place.poll(py, &waker::calling(wake))?;
        *self.held() = place;
        Ok(Some(result))
    }

    /// Leaves the line, and gives back a turn that has not been polled for.
    fn leave(&self) {
        let place = self.held().take();
        drop(place);
    }
}

pub(crate) fn max_wait(timeout: Option<f64>) -> PyResult<Duration> {
    let seconds = timeout.unwrap_or(f64::INFINITY);
    duration(seconds).map_err(|_| {
        PyValueError::new_err(format!(
            "the timeout is {seconds}; it must be None or seconds from 0"
        ))
    })
}

/// A function of `ratecell._waiting`, to serve as a method. A method that called it from Rust would
/// leave Rust's frames under a sleeping daemon thread, which Python ends by unwinding its stack.
pub(crate) fn python_method(py: Python<'_>, name: &str) -> PyResult<Py<PyAny>> {
    py.import("ratecell._waiting")?.getattr(name).map(Bound::unbind)
}
