//! Saves that suit Python's life cycle. The crate saves when the last handle on a limiter or a policy
//! is dropped, but an interpreter that exits need not drop its objects.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::arguments::exception;
use crate::forks;

type Save = dyn Fn() -> Result<(), ratecell::Error> + Send + Sync;

/// Saves when the interpreter exits, unless it is dropped before.
pub(crate) struct SaveAtExit(#[allow(dead_code, reason = "only dropped")] Arc<Save>);

impl SaveAtExit {
    pub(crate) fn new(
        py: Python<'_>,
        save: impl Fn() -> Result<(), ratecell::Error> + Send + Sync + 'static,
    ) -> PyResult<Self> {
        let save: Arc<Save> = Arc::new(save);
        let weak = Arc::downgrade(&save);
        let at_exit = PyCFunction::new_closure(py, Some(c"save"), None, move |arguments, _| {
            let Some(save) = weak.upgrade() else { return Ok(()) };
            forks::hold_off(arguments.py(), || save())?.map_err(exception)
        })?;
        py.import("atexit")?.call_method1("register", (at_exit,))?;
        Ok(Self(save))
    }
}
