//! Saves that suit Python's life cycle. The crate saves when the last handle on a limiter or a policy
//! is dropped, but an interpreter that exits need not drop its objects.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use pyo3::prelude::*;

use crate::arguments::exception;
use crate::forks;

type Save = dyn Fn() -> Result<(), ratecell::Error> + Send + Sync;

/// While this lives, [`save_all`] calls its function.
pub(crate) struct SaveAtExit(#[allow(dead_code, reason = "only dropped")] Arc<Save>);

impl SaveAtExit {
    pub(crate) fn new(
        save: impl Fn() -> Result<(), ratecell::Error> + Send + Sync + 'static,
    ) -> Self {
        let (save, mut saves): (Arc<Save>, _) = (Arc::new(save), saves());
        saves.retain(|it| it.strong_count() > 0);
        saves.push(Arc::downgrade(&save));
        Self(save)
    }
}

fn saves() -> MutexGuard<'static, Vec<Weak<Save>>> {
    static SAVES: Mutex<Vec<Weak<Save>>> = Mutex::new(Vec::new());
    SAVES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Saves every limiter and policy that has `saved_in`. A failure is printed, and the rest are still saved.
#[pyfunction]
pub(crate) fn save_all(py: Python<'_>) {
    let alive = Vec::from_iter(saves().iter().filter_map(Weak::upgrade));
    for save in alive {
        if let Err(error) = forks::hold_off(py, || save()).and_then(|it| it.map_err(exception)) {
            error.write_unraisable(py, None);
        }
    }
}
