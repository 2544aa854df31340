//! Stands in for `turn.rs` without `std`. A change that meets another is refused and does not spin,
//! since it may have interrupted the very thread that it would wait for.

use crate::platform::sync::{AtomicBool, Ordering};
use crate::{Error, ErrorKind, Limiter};

/// True while somebody has the turn.
pub(super) type Lock = AtomicBool;

/// While it lives, nobody else changes the quota.
pub(crate) struct Turn<'a>(&'a Lock);

impl Limiter {
    pub(crate) fn turn(&self) -> Result<Turn<'_>, Error> {
        let lock = &self.shared.changing;
        // Acquire: with the store that ended the last turn.
        if lock.swap(true, Ordering::Acquire) {
            return Err(Error::of(
                ErrorKind::Unsupported,
                "another change of the quota is under way, and only ratecell's feature `std` can \
                 wait for it; try again when it has ended",
            ));
        }
        Ok(Turn(lock))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Release: with the swap in `turn`.
        self.0.store(false, Ordering::Release);
    }
}
