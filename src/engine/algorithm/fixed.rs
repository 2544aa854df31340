//! The fixed window. The word is a window's number above its count.
//!
//! A calendar's period is a run of quarter hours, and its word has the number of the last. So the
//! word alone says when the period ends. Only a charge that opens one asks the calendar, and keys
//! with different zones and billing days can share a table.

use super::Debt;
use super::meter::{Charged, Meter, RefundRequest, Reversible, State, Terms};
use super::windows::{Windows, low_bits, refundable};
use crate::decision::Balance;
use crate::engine::table::Ring;
use crate::setup::quota::Calendar;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) struct Fixed {
    pub(crate) limit: u64,
    pub(crate) windows: Windows,
    pub(crate) count_bits: u32,
    pub(crate) periods: Option<Periods>,
}

/// A calendar, laid over windows.
#[derive(Clone, Copy)]
pub(crate) struct Periods {
    pub(crate) calendar: Calendar,
    /// The windows between the Unix epoch and window 0.
    pub(crate) windows_before: i64,
}

impl Periods {
    /// Since 1979, midnight has come on a quarter hour in every time zone.
    pub(crate) const WINDOW_SECONDS: i64 = 15 * 60;

    /// The last window of the period in which this one starts.
    #[cold]
    #[inline(never)]
    fn last_window_with(&self, number: u64) -> u64 {
        let start = (self.windows_before + number as i64) * Self::WINDOW_SECONDS;
        let last_second = self.calendar.end_after(start) - 1;
        number + ((last_second - start).max(0) / Self::WINDOW_SECONDS) as u64
    }
}

#[derive(Clone, Copy)]
struct Tally {
    number: u64,
    used: u64,
}

impl Fixed {
    #[inline(always)]
    fn pack(&self, tally: Tally) -> u64 {
        tally.number << self.count_bits | tally.used
    }

    #[inline(always)]
    fn unpack(&self, word: u64) -> Tally {
        Tally { number: word >> self.count_bits, used: word & low_bits(self.count_bits) }
    }

    /// The tally of the present window, and the time left of it.
    #[inline(always)]
    fn present(&self, state: State<'_>) -> (Tally, Ticks) {
        let last = self.unpack(state.word);
        let (number, left) = self.windows.locate(last.number, state.now);
        if number == last.number {
            return (last, left);
        }
        let end = self.periods.as_ref().map_or(number, |periods| periods.last_window_with(number));
        (Tally { number: end, used: 0 }, left + (end - number) * self.windows.width)
    }

    /// The word with `used` units in a period that ends with the window of `time`.
    pub(crate) fn word_until(&self, time: Ticks, used: u64) -> u64 {
        self.pack(Tally { number: self.windows.number_at(time), used })
    }
}

impl Meter for Fixed {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    fn terms(&self) -> Terms {
        [self.limit, self.windows.width, self.windows.phase, self.count_bits.into(), 0, 0, 0]
    }

    #[inline]
    fn with_terms(&self, [limit, width, phase, count_bits, ..]: Terms) -> Self {
        Self { limit, windows: Windows { width, phase }, count_bits: count_bits as u32, ..*self }
    }

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let (Tally { number, used }, left) = self.present(state);
        let (limit, used) = (self.limit, used + cost);
        (used <= limit)
            .then(|| (self.pack(Tally { number, used }), Balance::Fixed { limit, used, left }))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, _: u64) -> Balance {
        let (Tally { used, .. }, left) = self.present(state);
        Balance::Fixed { limit: self.limit, used, left }
    }

    #[inline]
    fn idle_at(&self, word: u64, _: Ring<'_>) -> Ticks {
        self.windows.end_of(self.unpack(word).number)
    }

    fn reset(&self, state: State<'_>) -> u64 {
        self.pack(Tally { used: 0, ..self.unpack(state.word) })
    }

    fn debt(&self, state: State<'_>) -> Option<Debt> {
        let Tally { number, used } = self.unpack(state.word);
        let is_owed = state.now < self.windows.end_of(number);
        Some(Debt::of_units(if is_owed { used } else { 0 }, 0, number))
    }

    fn word_for(&self, debt: Debt, _: Ring<'_>, _: Ticks) -> u64 {
        self.pack(Tally { number: debt.until, used: debt.units.min(low_bits(self.count_bits)) })
    }

    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        let (Tally { number, used }, _) = self.present(state);
        self.pack(Tally { number, used: used.saturating_add(cost).min(low_bits(self.count_bits)) })
    }
}

impl Reversible for Fixed {
    fn refund(&self, state: State<'_>, request: &RefundRequest) -> (u64, u64) {
        let (Tally { number, used }, _) = self.present(state);
        let charged_in = match self.periods {
            Some(_) => self.unpack(request.word_after).number,
            None => self.windows.number_at(request.at),
        };
        match request.units.min(refundable(used, self.count_bits)) {
            given @ 1.. if number == charged_in => {
                (self.pack(Tally { number, used: used - given }), given)
            }
            _ => (state.word, 0),
        }
    }
}
