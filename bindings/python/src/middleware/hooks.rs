//! Python's functions as the layer's closures.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};
use ratecell::http::Head;

use crate::daemons;

/// The functions of one middleware, which its layer's closures share.
#[derive(Default)]
pub(super) struct Hooks(Vec<Arc<Py<PyAny>>>);

/// What a request's hooks are called with. It travels in the request's extensions.
pub(super) struct Call {
    /// The scope or the environ.
    argument: Py<PyDict>,
    /// A closure cannot fail, so the first exception waits here, and no further hook is called.
    error: OnceLock<PyErr>,
}

impl Hooks {
    /// A closure that calls `function` and converts its result with `read`, unless that is `None`.
    pub(super) fn add<T>(
        &mut self,
        setting: &'static str,
        function: Bound<'_, PyAny>,
        read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> PyResult<impl Fn(&Head<'_>) -> Option<T> + Send + Sync + use<T>> {
        if !function.is_callable() {
            let message = format!("{setting} must be a function of the scope or the environ");
            return Err(PyTypeError::new_err(message));
        }
        let inspect = function.py().import("inspect")?;
        if inspect.call_method1("iscoroutinefunction", (&function,))?.is_truthy()? {
            return Err(PyTypeError::new_err(format!(
                "{setting} cannot be async; await the lookup in a middleware further out, and \
                 leave its result in the scope"
            )));
        }
        let function = Arc::new(function.unbind());
        self.0.push(Arc::clone(&function));
        Ok(move |request: &Head<'_>| {
            let call =
                request.extensions.get::<Arc<Call>>().filter(|it| it.error.get().is_none())?;
            let value = Python::attach(|py| {
                let result = daemons::call(function.bind(py), &[call.argument.bind(py)])?;
                (!result.is_none()).then(|| read(&result)).transpose().map_err(|cause| {
                    let message = format!("the result of {setting}: {}", cause.value(py));
                    PyErr::from_type(cause.get_type(py), message)
                })
            });
            value.map_err(|error| call.error.set(error)).ok()?
        })
    }

    /// `None` if there is no hook to call.
    pub(super) fn call_with(&self, argument: &Bound<'_, PyDict>) -> Option<Arc<Call>> {
        let call = || Call { argument: argument.clone().unbind(), error: OnceLock::new() };
        (!self.0.is_empty()).then(|| Arc::new(call()))
    }

    pub(super) fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|function| visit.call(&**function))
    }
}

impl Call {
    pub(super) fn error(&self, py: Python<'_>) -> Option<PyErr> {
        self.error.get().map(|error| error.clone_ref(py))
    }
}
