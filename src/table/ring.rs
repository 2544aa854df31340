//! The extra words beside a slot, for algorithms whose state is more than one word.

use crate::raw;
use crate::sync::{AtomicU64, Ordering};

/// Entries only rise, a reset aside, so a write by a thread that was stalled does no harm.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a>(pub(crate) &'a [AtomicU64]);

impl Ring<'_> {
    /// The ring of a key that has no slot. It reads as zeros.
    pub(crate) const EMPTY: Self = Self(&[]);

    #[inline(always)]
    pub(crate) fn get(self, index: usize) -> u64 {
        // Acquire: with `raise`, so that whoever sees a later entry also sees the cell move on.
        self.0.get(index).map_or(0, |entry| entry.load(Ordering::Acquire))
    }

    /// `N` entries from `start`, if the ring does not end among them.
    #[inline(always)]
    pub(crate) fn run<const N: usize>(self, start: usize) -> Option<[u64; N]> {
        let run = Ring(self.0.get(start..)?.first_chunk::<N>()?);
        Some(std::array::from_fn(|index| run.get(index)))
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, index: usize) {
        if let Some(entry) = self.0.get(index) {
            raw::prefetch(entry);
        }
    }

    #[inline(always)]
    pub(crate) fn raise(self, index: usize, value: u64) {
        if let Some(entry) = self.0.get(index) {
            // Release: with `get`.
            entry.fetch_max(value, Ordering::Release);
        }
    }

    pub(crate) fn clear_if_below(self, index: usize, bound: u64) {
        if let Some(entry) = self.0.get(index) {
            let cleared = |value| (1..bound).contains(&value).then_some(0);
            // Relaxed: a zero tells a reader nothing about any other word.
            let _ = entry.fetch_update(Ordering::Relaxed, Ordering::Relaxed, cleared);
        }
    }
}
