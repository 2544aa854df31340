//! The extra words beside a slot, for algorithms whose state is more than one word.

use crate::platform::hint;
use crate::platform::sync::{AtomicU64, Ordering};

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

    /// `N` entries from `start`, going round at the end. The ring is no shorter than that.
    #[inline(always)]
    pub(crate) fn run<const N: usize>(self, start: usize) -> [u64; N] {
        let mut run = [0; N];
        if let Some(entries) = self.0.get(start..).and_then(<[_]>::first_chunk::<N>) {
            return core::array::from_fn(|index| Ring(entries).get(index));
        }
        let mut index = start;
        for entry in &mut run {
            *entry = self.get(index);
            index = if index + 1 < self.0.len() { index + 1 } else { 0 };
        }
        run
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, index: usize) {
        if let Some(entry) = self.0.get(index) {
            hint::prefetch(entry);
        }
    }

    #[inline(always)]
    pub(crate) fn raise(self, index: usize, value: u64) {
        if let Some(entry) = self.0.get(index) {
            // Release: with `get`.
            entry.fetch_max(value, Ordering::Release);
        }
    }

    pub(super) fn clear(self) {
        (0..self.0.len()).for_each(|index| self.clear_if_below(index, u64::MAX));
    }

    pub(crate) fn clear_if_below(self, index: usize, bound: u64) {
        if let Some(entry) = self.0.get(index) {
            let cleared = |value| (1..bound).contains(&value).then_some(0);
            // Release: with `get`, so that whoever sees a displaced key's entry gone also sees its
            // cell move on.
            let _ = entry.fetch_update(Ordering::Release, Ordering::Relaxed, cleared);
        }
    }
}
