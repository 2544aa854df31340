//! Stands in for `tickets.rs` without `std`, where a thread has no place to keep a block of tickets.

use crate::platform::sync::{AtomicU64, Ordering, serial_number};

#[derive(Clone)]
pub(crate) struct Tickets {
    /// The region's serial number.
    pub(super) region: u64,
}

impl Tickets {
    pub(super) fn new() -> Self {
        Self { region: serial_number() }
    }

    #[inline]
    pub(crate) fn draw(&self, counter: &AtomicU64) -> u64 {
        // Relaxed: only uniqueness matters.
        counter.fetch_add(1, Ordering::Relaxed)
    }
}
