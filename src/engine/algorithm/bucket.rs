//! GCRA, which is also the token bucket and the leaky bucket. The word is when the bucket is full.

use super::Debt;
use super::meter::{Charged, Meter, RefundRequest, Reversible, State, Terms};
use crate::decision::Balance;
use crate::engine::table::Ring;
use crate::time::Ticks;
use crate::time::rate::Rate;

#[derive(Clone, Copy, Default)]
pub(crate) struct Bucket {
    pub(crate) rate: Rate,
    pub(crate) is_leaky: bool,
    /// A refund can lower a word to the present tick. The slot's last key may have had that very
    /// word, unless slots are kept one tick longer.
    pub(crate) can_be_lowered: bool,
}

impl Bucket {
    #[inline(always)]
    pub(crate) fn in_whole_ticks(&self) -> Self {
        Self { rate: self.rate.in_whole_ticks(), ..*self }
    }
}

impl Meter for Bucket {
    /// As times, they are debts of more than the longest burst.
    const REFUSES_NON_WORDS: bool = true;

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.rate.gauge.burst
    }

    fn terms(&self) -> Terms {
        self.rate.to_words()
    }

    #[inline]
    fn with_terms(&self, terms: Terms) -> Self {
        Self { rate: Rate::from_words(terms), ..*self }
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

    #[inline(always)]
    fn denies_despite_clock_slack(&self, state: State<'_>, cost: u64) -> bool {
        self.rate.surely_lacks(state.word, state.now, cost)
    }

    #[inline(always)]
    fn delay(&self, state: State<'_>) -> Ticks {
        if self.is_leaky { state.word.saturating_sub(state.now) } else { 0 }
    }

    fn debt(&self, state: State<'_>) -> Option<Debt> {
        Some(Debt { until: if state.word > state.now { state.word } else { 0 }, ..Debt::NONE })
    }

    fn word_for(&self, debt: Debt, _: Ring<'_>, _: Ticks) -> u64 {
        debt.until
    }

    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        self.rate.overdraw(state.word, state.now, cost)
    }
}

impl Reversible for Bucket {
    /// Gives back only what time cannot have paid off, since others may have spent that again.
    fn refund(&self, state: State<'_>, request: &RefundRequest) -> (u64, u64) {
        // A reservation has been promised all refill up to its turn.
        let until = state.now.max(request.latest_turn);
        let gauge = &self.rate.gauge;
        let unpaid = match request.shortest_unit {
            None => {
                let of_own_cost = gauge
                    .whole_steps_in(request.cost)
                    .saturating_sub(gauge.debt(until, request.at));
                // Debts are paid oldest first, so this charge waits behind those that it found.
                let of_whole_debt = gauge
                    .debt(request.word_after, until)
                    .saturating_sub(gauge.steps_in(request.refunded_since));
                of_own_cost.max(of_whole_debt)
            }
            Some(shortest_unit) => {
                let refilled = match (until.saturating_sub(request.at), shortest_unit) {
                    (0, _) => 0,
                    (_, 0) => u64::MAX,
                    (elapsed, _) => elapsed.div_ceil(shortest_unit),
                };
                gauge.whole_steps_in(request.cost.saturating_sub(refilled))
            }
        };
        self.rate.refund(state.word, state.now, request.units, unpaid)
    }
}
