//! The keys that have a count, for `reset()` to say how many it has cleared.
//!
//! The pool cannot tell, since a key takes any number of its entries. No decision reads the roll.

use std::time::Duration;

use ratecell::{Builder, Limiter, Quota, WhenFull};

use super::terms::whole_seconds;

const SEVEN_YEARS: u64 = 7 * 365 * 24 * 3600;

/// A key owes one unit for each second that it has left.
pub(super) struct Roll(pub(super) Limiter);

impl Roll {
    pub(super) fn builder(capacity: usize) -> Builder {
        let quota = Quota::per_second(1).burst(SEVEN_YEARS);
        Limiter::builder(quota, capacity).when_full(WhenFull::Deny)
    }

    /// Keeps the key on the roll for at least `life`, if there is room.
    pub(super) fn enter(&self, key: &[u8], life: Duration) {
        let left = self.0.peek_n(key, 0).reset_after();
        let _ = self.0.check_n(key, whole_seconds(life.saturating_sub(left)));
    }
}
