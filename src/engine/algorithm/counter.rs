//! The sliding window counter over two windows. The word is a window's number above two counts.

use super::Debt;
use super::meter::{Charged, Meter, RefundRequest, Reversible, State, Terms};
use super::windows::{Windows, low_bits, refundable};
use crate::decision::{Balance, Fading};
use crate::engine::table::Ring;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub(crate) limit: u64,
    pub(crate) windows: Windows,
    /// Of each count.
    pub(crate) count_bits: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub(super) number: u64,
    pub(super) previous: u64,
    pub(super) current: u64,
}

impl Counter {
    /// With as many bits for each count as the windows leave.
    pub(crate) fn new(limit: u64, windows: Windows) -> Self {
        Self { limit, windows, count_bits: Windows::spare_bits(windows.width) / 2 }
    }

    #[inline(always)]
    pub(super) fn pack(&self, tally: Tally) -> u64 {
        (tally.number << self.count_bits | tally.previous) << self.count_bits | tally.current
    }

    #[inline(always)]
    pub(super) fn unpack(&self, word: u64) -> Tally {
        let (mask, upper) = (low_bits(self.count_bits), word >> self.count_bits);
        Tally { number: upper >> self.count_bits, previous: upper & mask, current: word & mask }
    }

    #[inline(always)]
    pub(super) fn present(&self, state: State<'_>) -> (Tally, Fading<[u64; 2]>) {
        let last = self.unpack(state.word);
        let (number, left) = self.windows.locate(last.number, state.now);
        let tally = match number.wrapping_sub(last.number) {
            0 => last,
            1 => Tally { number, previous: last.current, current: 0 },
            _ => Tally { number, previous: 0, current: 0 },
        };
        let counts = [tally.previous, tally.current];
        (tally, Fading { limit: self.limit, counts, width: self.windows.width, left })
    }
}

impl Meter for Counter {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    fn terms(&self) -> Terms {
        [self.limit, self.windows.width, self.windows.phase, self.count_bits.into(), 0, 0, 0]
    }

    #[inline]
    fn with_terms(&self, [limit, width, phase, count_bits, ..]: Terms) -> Self {
        Self { limit, windows: Windows { width, phase }, count_bits: count_bits as u32 }
    }

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let (tally, fading) = self.present(state);
        let current = tally.current + cost;
        let after = Fading { counts: [tally.previous, current], ..fading };
        fading.holds(cost).then(|| (self.pack(Tally { current, ..tally }), Balance::Counter(after)))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, _: u64) -> Balance {
        Balance::Counter(self.present(state).1)
    }

    #[inline]
    fn idle_at(&self, word: u64, _: Ring<'_>) -> Ticks {
        let tally = self.unpack(word);
        self.windows.end_of(tally.number + u64::from(tally.current > 0))
    }

    fn reset(&self, state: State<'_>) -> u64 {
        self.pack(Tally { previous: 0, current: 0, ..self.unpack(state.word) })
    }

    fn debt(&self, state: State<'_>) -> Option<Debt> {
        let (Tally { number, previous, current }, _) = self.present(state);
        Some(Debt::of_units(previous + current, current, number))
    }

    fn word_for(&self, debt: Debt, _: Ring<'_>, _: Ticks) -> u64 {
        let [previous, current] =
            [debt.units - debt.lasting, debt.lasting].map(|it| it.min(low_bits(self.count_bits)));
        self.pack(Tally { number: debt.until, previous, current })
    }

    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        let (tally, _) = self.present(state);
        let current = tally.current.saturating_add(cost).min(low_bits(self.count_bits));
        self.pack(Tally { current, ..tally })
    }
}

impl Reversible for Counter {
    fn refund(&self, state: State<'_>, request: &RefundRequest) -> (u64, u64) {
        let (tally, _) = self.present(state);
        match request.units.min(refundable(tally.current, self.count_bits)) {
            given @ 1.. if tally.number == self.windows.number_at(request.at) => {
                (self.pack(Tally { current: tally.current - given, ..tally }), given)
            }
            _ => (state.word, 0),
        }
    }
}
