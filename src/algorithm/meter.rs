//! What every algorithm provides.

use crate::decision::Balance;
use crate::table::Ring;
use crate::time::{CLOCK_SLACK, Ticks};

/// One key at one time. A new key's word is zero.
#[derive(Clone, Copy)]
pub(crate) struct State<'a> {
    pub(crate) word: u64,
    pub(crate) ring: Ring<'a>,
    pub(crate) now: Ticks,
}

/// The next word, and the balance that it stands for.
pub(crate) type Charged = (u64, Balance);

/// An algorithm with its quota.
pub(crate) trait Meter {
    const HAS_RING: bool = false;

    fn limit(&self) -> u64;

    /// `None` if the key cannot pay `cost`, which is from 1 to the limit.
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged>;

    /// `lacking` is the cost that was denied, or zero.
    fn balance(&self, state: State<'_>, lacking: u64) -> Balance;

    /// The time from which the word says no more than a new key's.
    fn idle_at(&self, word: u64, ring: Ring<'_>) -> Ticks;

    /// The word with nothing spent.
    fn reset(&self, state: State<'_>) -> u64;

    /// The word that keeps, up to this limit, the units that `state` has in use under `old`.
    fn carry_over(&self, old: &Self, state: State<'_>) -> u64;

    /// Whether `cost` is denied even at the latest time that an unordered clock read can mean.
    #[inline(always)]
    fn denies_for_long(&self, state: State<'_>, cost: u64) -> bool {
        self.charge(State { now: state.now + CLOCK_SLACK, ..state }, cost).is_none()
    }

    /// How long to hold a request admitted in this state.
    #[inline(always)]
    fn delay(&self, _: State<'_>) -> Ticks {
        0
    }

    /// Whether the word's writer has yet to finish with the ring.
    #[inline(always)]
    fn is_unfinished(&self, _word: u64) -> bool {
        false
    }

    /// Brings the ring up to date before `next` replaces the word. The result goes to `finish`.
    #[inline(always)]
    fn prepare(&self, _: State<'_>, _next: u64) -> u64 {
        0
    }

    /// Completes the ring for an unfinished word just stored, and returns the finished word.
    #[inline(always)]
    fn finish(&self, word: u64, _: Ring<'_>, _prepared: u64) -> u64 {
        word
    }
}

/// An algorithm whose charges can be forced and given back.
pub(crate) trait Reversible {
    /// The next word, whatever the key can pay. A bucket's may be too large to store.
    fn overdraw(&self, state: State<'_>, cost: u64) -> u64;

    /// The next word, and how many of the units charged at `then` it gives back.
    fn refund(&self, state: State<'_>, cost: u64, then: Ticks) -> (u64, u64);

    /// The next word, with no more room than if a charge at `then` had never been made. That
    /// charge left the key in debt until `paid_at`.
    fn undo(&self, state: State<'_>, cost: u64, then: Ticks, _paid_at: Ticks) -> u64 {
        self.refund(state, cost, then).0
    }
}
