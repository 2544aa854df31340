//! The word that holds a key's state, or says why a slot has none.

use std::cell::Cell as Local;

use crate::sync::{AtomicU64, Ordering, SerialNumbers};
use crate::time::{MAX_WORD, WORD_BITS};

/// Which rule a live word was written under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    /// A plan's rule, which never changes.
    pub(crate) const PLAN: Self = Self(1 << WORD_BITS);

    /// The limiter's own rule after so many changes. Only two are ever in a table at once.
    #[inline(always)]
    pub(crate) const fn after(changes: u64) -> Self {
        Self((2 | changes & 1) << WORD_BITS)
    }

    #[inline]
    pub(crate) fn parity(self) -> usize {
        (self.0 >> WORD_BITS & 1) as usize
    }
}

/// An [`Epoch`] above an algorithm's word; or, with the epoch's bits zero, a step of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell(u64);

impl Cell {
    pub(crate) const VACANT: Self = Self(0);
    pub(super) const RESERVED: Self = Self(1);

    /// Pending, under a ticket that no other cell has ever had.
    #[inline]
    pub(super) fn pending() -> Self {
        // Threads take tickets in blocks, so that new keys do not contend for one counter.
        const BLOCK: u64 = 1 << 16;
        static BLOCKS: SerialNumbers = SerialNumbers::new(BLOCK);
        thread_local!(static NEXT: Local<u64> = const { Local::new(0) });

        let mut ticket = NEXT.get();
        if ticket.is_multiple_of(BLOCK) {
            // Relaxed: only uniqueness matters.
            ticket = BLOCKS.fetch_add(BLOCK, Ordering::Relaxed);
        }
        NEXT.set(ticket + 1);
        Self(ticket)
    }

    #[inline(always)]
    pub(crate) fn live(epoch: Epoch, word: u64) -> Self {
        debug_assert!(word <= MAX_WORD);
        Self(epoch.0 | word)
    }

    #[inline(always)]
    pub(crate) fn is_live(self) -> bool {
        self.0 > MAX_WORD
    }

    #[inline(always)]
    pub(crate) fn is_pending(self) -> bool {
        self.0 > Self::RESERVED.0 && !self.is_live()
    }

    /// Of a live cell.
    #[inline(always)]
    pub(crate) fn epoch(self) -> Epoch {
        Epoch(self.0 & !MAX_WORD)
    }

    /// Of a live cell.
    #[inline(always)]
    pub(crate) fn word(self) -> u64 {
        self.0 & MAX_WORD
    }

    #[inline(always)]
    pub(crate) fn word_in(self, epoch: Epoch) -> Option<u64> {
        Some(self.0 ^ epoch.0).filter(|&word| word <= MAX_WORD)
    }
}

#[derive(Default)]
pub(crate) struct AtomicCell(AtomicU64);

impl AtomicCell {
    pub(crate) fn new(cell: Cell) -> Self {
        Self(AtomicU64::new(cell.0))
    }

    #[inline(always)]
    pub(crate) fn load(&self) -> Cell {
        // Acquire: with `replace` and `publish`. It brings the tag, mark, ring, rule and time that
        // the cell's writer had.
        Cell(self.0.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(crate) fn replace(&self, seen: Cell, next: Cell) -> bool {
        // AcqRel: both a `load` and its partner. A loser loads again, so failure needs no order.
        self.0.compare_exchange(seen.0, next.0, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }

    /// Only for the thread that reserved the cell.
    #[inline]
    pub(super) fn publish(&self, next: Cell) {
        // Release: with `load`.
        self.0.store(next.0, Ordering::Release);
    }
}
