//! The fixed window. The word is a window's number above its count.

use super::meter::{Charged, Meter, Reversible, State};
use super::windows::{Windows, low_bits};
use crate::decision::Balance;
use crate::table::Ring;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) struct Fixed {
    pub(super) limit: u64,
    pub(super) windows: Windows,
    pub(super) count_bits: u32,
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
        (if number == last.number { last } else { Tally { number, used: 0 } }, left)
    }
}

impl Meter for Fixed {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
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

    fn carry_over(&self, old: &Self, state: State<'_>) -> u64 {
        let (Tally { number, used }, left) = old.present(state);
        // The start of the key's window, if the clock has stepped back to before it.
        let now = state.now + left.saturating_sub(old.windows.width);
        let number = if self.windows == old.windows { number } else { self.windows.number_at(now) };
        self.pack(Tally { number, used: used.min(self.limit) })
    }
}

impl Reversible for Fixed {
    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        let (Tally { number, used }, _) = self.present(state);
        self.pack(Tally { number, used: used.saturating_add(cost).min(low_bits(self.count_bits)) })
    }

    fn refund(&self, state: State<'_>, cost: u64, then: Ticks) -> (u64, u64) {
        let (Tally { number, used }, _) = self.present(state);
        match cost.min(used) {
            given @ 1.. if number == self.windows.number_at(then) => {
                (self.pack(Tally { number, used: used - given }), given)
            }
            _ => (state.word, 0),
        }
    }
}
