//! Saves that suit Python's life cycle. The crate saves when a limiter's last handle is dropped, but
//! an interpreter that exits need not drop its objects.

use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyCFunction};

use crate::arguments::exception;
use crate::daemons;

/// Has a limiter saved when the interpreter exits, unless this is dropped before.
pub(crate) struct SaveAtExit(#[allow(dead_code, reason = "only dropped")] Arc<ratecell::Limiter>);

impl SaveAtExit {
    pub(crate) fn new(py: Python<'_>, limiter: ratecell::Limiter) -> PyResult<Self> {
        let limiter = Arc::new(limiter);
        let weak = Arc::downgrade(&limiter);
        let at_exit =
            PyCFunction::new_closure(py, Some(c"save_limiter"), None, move |arguments, _| {
                Weak::upgrade(&weak).map_or(Ok(()), |limiter| save(arguments.py(), &limiter))
            })?;
        py.import("atexit")?.call_method1("register", (at_exit,))?;
        Ok(Self(limiter))
    }
}

/// Other threads run meanwhile, but cannot fork. A child would inherit the table's lock, and hang on
/// it when it saves at its own exit.
pub(crate) fn save(py: Python<'_>, limiter: &ratecell::Limiter) -> PyResult<()> {
    static NO_FORK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let no_fork = NO_FORK.get_or_try_init(py, || lock_that_forks_take(py))?;
    daemons::call(&no_fork.bind(py).getattr("acquire")?)?;
    let saved = py.detach(|| limiter.save());
    no_fork.call_method0(py, "release")?;
    saved.map_err(exception)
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
