//! Keeps a `fork` from copying a lock of the crate's while another thread holds it. The child would
//! hang on it, at the latest when it saves at its own exit.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;

use crate::daemons;

/// Runs `work` while other threads run too, but cannot fork.
pub(crate) fn hold_off<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    static NO_FORK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let no_fork = NO_FORK.get_or_try_init(py, || lock_that_forks_take(py))?;
    daemons::call(&no_fork.bind(py).getattr("acquire")?, &[])?;
    let result = py.detach(work);
    no_fork.call_method0(py, "release")?;
    Ok(result)
}

fn lock_that_forks_take(py: Python<'_>) -> PyResult<Py<PyAny>> {
    let lock = py.import("threading")?.call_method0("Lock")?;
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let handlers = [
            ("before", lock.getattr("acquire")?),
            ("after_in_parent", lock.getattr("release")?),
            ("after_in_child", lock.getattr("release")?),
        ];
        register.call((), Some(&handlers.into_py_dict(py)?))?;
    }
    Ok(lock.unbind())
}
