//! Draws a region's tickets in blocks, so that threads with new keys do not contend for its counter.

use std::cell::Cell;

use crate::platform::hint::unlikely;
use crate::platform::sync::{AtomicU64, Ordering, serial_number};

const BLOCK: u64 = 1 << 10;

thread_local! {
    /// The region that this thread drew from last, and its next ticket there.
    static IN_HAND: (Cell<u64>, Cell<u64>) = const { (Cell::new(0), Cell::new(0)) };
}

#[derive(Clone)]
pub(crate) struct Tickets {
    /// The region's serial number.
    pub(super) region: u64,
}

impl Tickets {
    pub(super) fn new() -> Self {
        Self { region: serial_number() }
    }

    /// For the child of a `fork`, whose parent has the same ones.
    #[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
    pub(super) fn drop_those_in_hand() {
        IN_HAND.with(|(region, _)| region.set(0));
    }

    #[inline]
    pub(crate) fn draw(&self, counter: &AtomicU64) -> u64 {
        // Not `with`, which the compiler may leave out of line. That cost a new key 25 instructions.
        let ticket = IN_HAND.try_with(|(region, next)| {
            if region.get() != self.region || next.get().is_multiple_of(BLOCK) {
                unlikely();
                region.set(self.region);
                // Relaxed: only uniqueness matters.
                next.set(counter.fetch_add(BLOCK, Ordering::Relaxed));
            }
            next.replace(next.get().wrapping_add(1))
        });
        ticket.expect("a thread-local without a destructor lasts as long as its thread")
    }
}
