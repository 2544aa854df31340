//! The word that holds a key's state, or says why a slot has none.

use crate::platform::sync::{AtomicU64, Ordering};
use crate::platform::words::words;
use crate::time::{END_OF_LIFE, MAX_WORD, WORD_BITS};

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
///
/// A step's word reads as the time from which its slot is free: zero if it is vacant, and later than
/// any clock reads if it is reserved or pending. The values between those are for live cells that are
/// *veiled*, as `engine/veil.rs` explains. Any other live cell is *plain*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell(u64);

impl Cell {
    pub(crate) const VACANT: Self = Self(0);
    const FIRST_PENDING: u64 = END_OF_LIFE + 1;
    const TICKETS: u64 = 1 << 60;
    /// A veiled cell has its epoch above so many of its word's low bits.
    pub(crate) const VEILED_BITS: u32 = 59;
    const VEILED_WORD: u64 = (1 << Self::VEILED_BITS) - 1;

    /// For the sole use of a thread in the process that has `seat`.
    #[inline(always)]
    pub(super) fn reserved(seat: u64) -> Self {
        Self(MAX_WORD - seat)
    }

    #[inline(always)]
    pub(super) fn reserved_by(self) -> Option<u64> {
        MAX_WORD.checked_sub(self.0).filter(|_| self.0 >= Self::FIRST_PENDING + Self::TICKETS)
    }

    /// Pending, under a ticket that no other cell has ever had.
    #[inline]
    pub(super) fn pending(ticket: u64) -> Self {
        const { assert!(Self::FIRST_PENDING + Self::TICKETS < MAX_WORD - (1 << 56)) };
        Self(Self::FIRST_PENDING + ticket % Self::TICKETS)
    }

    #[inline(always)]
    pub(crate) fn live(epoch: Epoch, word: u64) -> Self {
        debug_assert!(word <= MAX_WORD);
        Self(epoch.0 + word)
    }

    /// This plain cell in a form that only the key with `tag` gives it.
    pub(crate) fn veiled(self, tag: u64) -> Self {
        const { assert!(4 << Self::VEILED_BITS <= Self::FIRST_PENDING) };
        Self(self.0 >> WORD_BITS << Self::VEILED_BITS | (self.0 ^ tag) & Self::VEILED_WORD)
    }

    /// Of a veiled cell.
    #[inline(always)]
    pub(crate) fn veiled_epoch(self) -> Epoch {
        Epoch(self.0 >> Self::VEILED_BITS << WORD_BITS)
    }

    /// Undoes `veiled`. Of the words with the same low bits, it takes the highest up to `most`.
    #[inline(always)]
    pub(crate) fn unveiled(self, tag: u64, most: u64) -> Self {
        let below = most.wrapping_sub(self.0 ^ tag) & Self::VEILED_WORD;
        Self::live(self.veiled_epoch(), most.saturating_sub(below).min(MAX_WORD))
    }

    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.0 > MAX_WORD
    }

    #[inline(always)]
    pub(crate) fn is_veiled(self) -> bool {
        (1..4).contains(&(self.0 >> Self::VEILED_BITS))
    }

    #[inline(always)]
    pub(crate) fn is_live(self) -> bool {
        self.is_plain() || self.is_veiled()
    }

    #[inline(always)]
    pub(crate) fn is_pending(self) -> bool {
        self.0.wrapping_sub(Self::FIRST_PENDING) < Self::TICKETS
    }

    /// Reserved or pending.
    pub(crate) fn is_changing_hands(self) -> bool {
        (Self::FIRST_PENDING..=MAX_WORD).contains(&self.0)
    }

    /// Of a plain cell.
    #[inline(always)]
    pub(crate) fn epoch(self) -> Epoch {
        Epoch(self.0 & !MAX_WORD)
    }

    #[inline(always)]
    pub(crate) fn word(self) -> u64 {
        self.0 & MAX_WORD
    }

    #[inline(always)]
    pub(crate) fn word_in(self, epoch: Epoch) -> Option<u64> {
        Some(self.unchecked_word_in(epoch)).filter(|&word| word <= MAX_WORD)
    }

    /// Above `MAX_WORD` unless the cell is plain, and of that epoch.
    #[inline(always)]
    pub(crate) fn unchecked_word_in(self, epoch: Epoch) -> u64 {
        self.0 ^ epoch.0
    }
}

words! {
    pub(crate) struct AtomicCell {
        bits: AtomicU64,
    }
}

impl AtomicCell {
    #[inline(always)]
    pub(crate) fn load(&self) -> Cell {
        // Acquire: with `replace` and `publish`. It brings the tag, mark, ring, rule and time that
        // the cell's writer had.
        Cell(self.bits.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(crate) fn replace(&self, seen: Cell, next: Cell) -> bool {
        // AcqRel: both a `load` and its partner. A loser loads again, so failure needs no order.
        self.bits.compare_exchange(seen.0, next.0, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }

    /// Only for a thread that has the cell to itself.
    #[inline]
    pub(crate) fn publish(&self, next: Cell) {
        // Release: with `load`.
        self.bits.store(next.0, Ordering::Release);
    }
}
