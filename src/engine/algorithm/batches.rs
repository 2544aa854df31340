//! A token bucket refilled in whole batches: a steady bucket whose clock moves once a batch.

use super::meter::{Charged, Meter, RefundRequest, Reversible, State, Terms};
use super::{Bucket, Debt};
use crate::decision::Balance;
use crate::engine::table::Ring;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) struct Batches {
    pub(crate) bucket: Bucket,
    pub(crate) interval: Ticks,
    /// How long before the start of the limiter's life a batch came.
    pub(crate) phase: Ticks,
}

impl Batches {
    #[inline(always)]
    fn since_refill(&self, time: Ticks) -> Ticks {
        (time + self.phase) % self.interval
    }

    #[inline]
    pub(super) fn first_refill_from(&self, time: Ticks) -> Ticks {
        (time + self.phase).next_multiple_of(self.interval) - self.phase
    }

    #[inline(always)]
    pub(super) fn at_refill<'a>(&self, state: State<'a>) -> State<'a> {
        State { now: state.now.saturating_sub(self.since_refill(state.now)), ..state }
    }
}

impl Meter for Batches {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.bucket.limit()
    }

    fn terms(&self) -> Terms {
        self.bucket.terms()
    }

    #[inline]
    fn with_terms(&self, terms: Terms) -> Self {
        Self { bucket: self.bucket.with_terms(terms), ..*self }
    }

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let Bucket { rate, .. } = &self.bucket;
        // One tick past a batch's time would hold the slot for a whole interval more.
        let word = rate.earliest(rate.charge(state.word, self.at_refill(state).now, cost)?);
        Some((word, self.balance(State { word, ..state }, 0)))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, _: u64) -> Balance {
        let since = self.since_refill(state.now);
        let (gauge, refilled) = (self.bucket.rate.gauge, state.now.saturating_sub(since));
        Balance::Batches { gauge, full_at: state.word, refilled, since, interval: self.interval }
    }

    #[inline]
    fn idle_at(&self, word: u64, ring: Ring<'_>) -> Ticks {
        self.first_refill_from(self.bucket.idle_at(word, ring))
    }

    fn reset(&self, state: State<'_>) -> u64 {
        self.bucket.reset(self.at_refill(state))
    }

    fn debt(&self, state: State<'_>) -> Option<Debt> {
        self.bucket.debt(self.at_refill(state))
    }

    fn word_for(&self, debt: Debt, ring: Ring<'_>, now: Ticks) -> u64 {
        self.bucket.word_for(debt, ring, now)
    }

    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        self.bucket.overdraw(self.at_refill(state), cost)
    }
}

impl Reversible for Batches {
    fn refund(&self, state: State<'_>, request: &RefundRequest) -> (u64, u64) {
        let [at, latest_turn] =
            [request.at, request.latest_turn].map(|now| self.at_refill(State { now, ..state }).now);
        self.bucket.refund(self.at_refill(state), &RefundRequest { at, latest_turn, ..*request })
    }
}
