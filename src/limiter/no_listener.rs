//! Stands in for `listener.rs` without `std`, where nobody waits for a budget to change.

use super::Shared;

pub(crate) type Slot = ();

impl Shared {
    pub(crate) fn amend<T>(&self, _: Option<u64>, change: impl FnOnce() -> T) -> T {
        change()
    }

    pub(crate) fn announce_amendment(&self, _: Option<u64>) {}

    pub(crate) fn end_amendment(&self, _: Option<u64>) {}
}
