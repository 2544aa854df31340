//! Telling a higher layer that a budget changed other than by checks and time.

use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;

use super::Shared;

/// Empty until the first waiter comes.
pub(crate) type Slot = OnceLock<Box<dyn Listener>>;

/// Hears of refunds, resets and quota changes made in this process. A check never calls it.
pub(crate) trait Listener: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The budget of `tag` is about to change, or with `None` every budget. This is the last moment
    /// at which a reservation can be taken back exactly.
    fn amending(&self, tag: Option<u64>);

    /// The budget of `tag` has changed, or with `None` every budget.
    fn amended(&self, tag: Option<u64>);
}

impl Shared {
    /// Makes `change` to the budget of `tag`, with the listener told before and after.
    pub(crate) fn amend<T>(&self, tag: Option<u64>, change: impl FnOnce() -> T) -> T {
        self.announce_amendment(tag);
        let result = change();
        self.end_amendment(tag);
        result
    }

    pub(crate) fn announce_amendment(&self, tag: Option<u64>) {
        self.listener.get().inspect(|listener| listener.amending(tag));
    }

    /// The listener is looked up again, since the first waiter may have come meanwhile.
    pub(crate) fn end_amendment(&self, tag: Option<u64>) {
        self.listener.get().inspect(|listener| listener.amended(tag));
    }
}
