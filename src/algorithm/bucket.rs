//! GCRA, which is also the token bucket and the leaky bucket. The word is when the bucket is full.

use super::meter::{Charged, Meter, Reversible, State};
use crate::decision::Balance;
use crate::rate::Rate;
use crate::table::Ring;
use crate::time::{CLOCK_SLACK, Ticks};

#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    pub(super) rate: Rate,
    pub(super) is_leaky: bool,
    /// A refund can lower a word to the present tick. The slot's last key may have had that very
    /// word, unless slots are kept one tick longer.
    pub(super) can_be_lowered: bool,
}

impl Meter for Bucket {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.rate.gauge.burst
    }

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let word = self.rate.charge(state.word, state.now, cost)?;
        Some((word, self.balance(State { word, ..state }, 0)))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, _: u64) -> Balance {
        Balance::Bucket { gauge: self.rate.gauge, full_at: state.word, now: state.now }
    }

    #[inline(always)]
    fn idle_at(&self, word: u64, _: Ring<'_>) -> Ticks {
        word + Ticks::from(self.can_be_lowered)
    }

    fn reset(&self, state: State<'_>) -> u64 {
        state.word.min(state.now)
    }

    fn carry_over(&self, old: &Self, state: State<'_>) -> u64 {
        self.rate.carry_over(&old.rate, state.word, state.now)
    }

    #[inline(always)]
    fn denies_for_long(&self, state: State<'_>, cost: u64) -> bool {
        self.rate.surely_lacks(state.word, state.now + CLOCK_SLACK, cost)
    }

    #[inline(always)]
    fn delay(&self, state: State<'_>) -> Ticks {
        if self.is_leaky { state.word.saturating_sub(state.now) } else { 0 }
    }
}

impl Reversible for Bucket {
    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        self.rate.overdraw(state.word, state.now, cost)
    }

    fn refund(&self, state: State<'_>, cost: u64, _: Ticks) -> (u64, u64) {
        self.rate.refund(state.word, state.now, cost)
    }

    /// What time has paid off is not given back as well, since others may have spent it again.
    fn undo(&self, state: State<'_>, cost: u64, then: Ticks, paid_at: Ticks) -> u64 {
        // A word can lie one tick after the time that it means.
        let unpaid = if state.now < paid_at { paid_at - state.now + 1 } else { 0 };
        self.refund(state, cost, then).0.max(state.word.saturating_sub(unpaid))
    }
}
