//! A time in memory.

use alloc::sync::Arc;
use core::time::Duration;

use super::clamp;
use crate::platform::sync::{AtomicU64, Ordering, serial_number};

/// Nanoseconds since the Unix epoch, on a cache line of its own.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Dial {
    nanos: AtomicU64,
    pub(super) id: u64,
}

impl Dial {
    /// What a dial shows once nothing moves it any more. No limiter's life reaches this far.
    pub(super) const ABANDONED: u64 = 3 << 62;

    pub(super) fn new(time: Duration) -> Self {
        Self { nanos: AtomicU64::new(clamp(time)), id: serial_number() }
    }

    pub(super) fn abandoned() -> Arc<Self> {
        Arc::new(Self { nanos: AtomicU64::new(Self::ABANDONED), id: serial_number() })
    }

    #[inline(always)]
    pub(super) fn read(&self) -> u64 {
        // Relaxed: a check loads its cell with Acquire first, so by coherence it reads a time no
        // earlier than the one that the cell's writer read.
        self.nanos.load(Ordering::Relaxed)
    }

    /// For the child of a `fork`.
    #[cfg(unix)]
    pub(super) fn abandon(&self) {
        // Relaxed: the child has one thread.
        self.nanos.store(Self::ABANDONED, Ordering::Relaxed);
    }

    pub(super) fn set(&self, time: Duration) {
        // Relaxed: the time publishes nothing else. A swap keeps it in order with `advance`.
        self.nanos.swap(clamp(time), Ordering::Relaxed);
    }

    pub(super) fn raise(&self, time: Duration) {
        // Relaxed: as in `set`.
        self.nanos.fetch_max(clamp(time), Ordering::Relaxed);
    }

    pub(super) fn advance(&self, by: Duration) {
        let later = |nanos| Some(clamp(Duration::from_nanos(nanos).saturating_add(by)));
        // Relaxed: as in `set`.
        let _ = self.nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }
}
