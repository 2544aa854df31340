//! Quota changes and transfers of debts take turns: by a mutex on the heap, and by a word of the
//! region in a mapped file.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::engine::RightToChange;
use crate::storage::patiently;
use crate::{Error, Limiter};

/// A change takes well under a second for each million keys, so its process is stopped.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Lock = Mutex<()>;

/// While it lives, nobody else changes the quota.
#[allow(dead_code, reason = "the guards are only dropped")]
pub(crate) enum Turn<'a> {
    Local(MutexGuard<'a, ()>),
    Shared(RightToChange<'a>),
}

impl Limiter {
    /// Fails only in a mapped file, if the process that has the turn keeps it for too long.
    pub(crate) fn turn(&self) -> Result<Turn<'_>, Error> {
        if !self.engine().is_shared() {
            return Ok(Turn::Local(
                self.shared.changing.lock().unwrap_or_else(PoisonError::into_inner),
            ));
        }
        let patience = PATIENCE + Duration::from_secs(self.capacity() as u64 / 1_000_000);
        patiently("changing this table", patience, || Ok(self.engine().try_right_to_change()))
            .map(Turn::Shared)
    }
}

#[cfg(all(test, feature = "file"))]
mod tests {
    use super::*;
    use crate::Quota;

    #[test]
    fn a_save_takes_in_no_debts_during_a_change() {
        let directory = tempfile::tempdir().unwrap();
        let builder = Limiter::builder(Quota::per_day(1), 10).saved_in(directory.path().join("s"));
        let [other, limiter] = [(); 2].map(|()| builder.clone().build().unwrap());
        assert!(other.check("ann").is_allowed());
        drop(other);
        std::thread::scope(|scope| {
            let _change = limiter.turn().unwrap();
            scope.spawn(|| limiter.save().unwrap());
            std::thread::sleep(Duration::from_millis(100));
            assert!(limiter.peek("ann").is_allowed());
        });
        assert!(!limiter.peek("ann").is_allowed());
    }
}
