//! A token bucket refilled in whole batches: a steady bucket whose clock moves once a batch.

use super::Bucket;
use super::meter::{Charged, Meter, RefundRequest, Reversible, State, Terms};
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

    #[inline(always)]
    fn at_refill<'a>(&self, state: State<'a>) -> State<'a> {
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
        (self.bucket.idle_at(word, ring) + self.phase).next_multiple_of(self.interval) - self.phase
    }

    fn keeps_whole_debt(&self, old: &Self, state: State<'_>) -> bool {
        self.bucket.keeps_whole_debt(&old.bucket, self.at_refill(state))
    }

    fn reset(&self, state: State<'_>) -> u64 {
        self.bucket.reset(self.at_refill(state))
    }

    fn carry_over(&self, old: &Self, state: State<'_>) -> u64 {
        self.bucket.carry_over(&old.bucket, self.at_refill(state))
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
