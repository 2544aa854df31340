//! The sliding window log. The ring holds, for each unit admitted, the time at which it expires.
//!
//! A charge cannot write the word and the ring at once, so it goes in three steps:
//!
//! 1. Swap in a word with the new ring position and the cost as *unwritten*. This is the decision.
//! 2. Raise that many entries to their expiry.
//! 3. Swap in the same word with nothing unwritten.
//!
//! A thread that finds units unwritten does not wait. It counts them as admitted at its own time,
//! which is during their writer's call, and writes them before any charge of its own.
//!
//! The word's upper bits hold the time of the last charge, rounded down to a *grain* no longer than
//! the period. Checks cannot take the position round within one grain, so no word recurs. What room is
//! left holds a *hint* of the units in use, which only says where to start reading the ring.
//!
//! Forced charges can take the position round, and so bring back the word that a stalled check expects.
//! That check had room before them, and they need none, so it counts as having come first.

use core::hint::select_unpredictable;

use super::meter::{Charged, Meter, State, Terms};
use super::windows::{Windows, low_bits};
use super::{Counter, Debt};
use crate::decision::{Balance, Known};
use crate::engine::table::Ring;
use crate::time::{CLOCK_SLACK, Ticks};

const ENTRIES_IN_A_LINE: u64 = 8;
/// How many entries are read at once, around the one that was oldest at the last charge.
const NEARBY: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub(crate) limit: u64,
    period: Ticks,
    /// Entries in a ring: at least the limit.
    pub(crate) length: u64,
    /// Of the position, and of the unwritten count.
    field_bits: u32,
    field_mask: u64,
    last_tick_of_grain: Ticks,
}

#[derive(Clone, Copy)]
struct Head {
    /// The start of the grain.
    time: Ticks,
    /// The units in use after the last charge, as far as the word has room. Only a guess.
    hint: u64,
    position: u64,
    unwritten: u64,
}

impl Log {
    /// Needs a limit that fits in half the bits of the period.
    pub(crate) fn new(limit: u64, period: Ticks) -> Self {
        let field_bits = limit.ilog2() + 1;
        let last_tick_of_grain = low_bits((3 * field_bits).min(period.ilog2()));
        let field_mask = low_bits(field_bits);
        Self { limit, period, length: limit, field_bits, field_mask, last_tick_of_grain }
    }

    /// A time after every entry that a reset of this word clears.
    pub(crate) fn reset_reaches(&self, word: u64) -> Ticks {
        self.latest_expiry(self.unpack(word)) + 1
    }

    /// The word after each entry of `new` has been raised to the one of its age in `old`. `None` if
    /// `from` has another period, or `new` has units to be written.
    #[cfg(any(feature = "file", feature = "policy", ratecell_loom))]
    pub(super) fn raised_to(
        &self,
        (from, old): (&Self, State<'_>),
        new: State<'_>,
        shift: impl Fn(Ticks) -> Ticks,
    ) -> Option<u64> {
        let mut head = self.unpack(new.word);
        if from.period != self.period || head.unwritten > 0 {
            return None;
        }
        let expiry = |age| from.expiry(from.unpack(old.word), old, age);
        head.time = head.time.max(shift(expiry(1)).saturating_sub(self.period));
        for age in (1..=from.length.min(self.length)).take_while(|&age| expiry(age) > old.now) {
            new.ring.raise(self.index_of(head, age), shift(expiry(age)));
            head.hint = head.hint.max(age);
        }
        Some(self.pack(head))
    }

    /// The counter whose words are this log's floors.
    pub(super) fn by_periods(&self) -> Counter {
        Counter::new(self.limit, Windows { width: self.period, phase: 0 })
    }

    #[inline(always)]
    fn pack(&self, head: Head) -> u64 {
        let fields = (head.hint << self.field_bits | head.position) << self.field_bits;
        head.time & !self.last_tick_of_grain | fields & self.last_tick_of_grain | head.unwritten
    }

    #[inline(always)]
    fn unpack(&self, word: u64) -> Head {
        let upper_fields = (word & self.last_tick_of_grain) >> self.field_bits;
        Head {
            time: word & !self.last_tick_of_grain,
            hint: upper_fields >> self.field_bits,
            position: upper_fields & self.field_mask,
            unwritten: word & self.field_mask,
        }
    }

    /// `age` is from 1, the newest unit, to the ring's length.
    #[inline(always)]
    fn index_of(&self, head: Head, age: u64) -> usize {
        let index = head.position.wrapping_sub(age);
        index.min(index.wrapping_add(self.length)) as usize
    }

    #[inline(always)]
    fn latest_expiry(&self, head: Head) -> Ticks {
        head.time + self.last_tick_of_grain + self.period
    }

    /// No earlier than the entry before them, so that the ring stays in order whatever the clock does.
    #[inline(always)]
    fn expiry_of_unwritten(&self, head: Head, state: State<'_>) -> Ticks {
        let before = state.ring.get(self.index_of(head, (head.unwritten + 1).min(self.length)));
        (state.now.max(head.time) + self.period).max(before).min(self.latest_expiry(head))
    }

    /// The same, for units that are about to follow `head`.
    #[inline(always)]
    fn expiry_of_next(&self, head: Head, state: State<'_>) -> Ticks {
        let time = state.now.max(head.time);
        let latest = (time | self.last_tick_of_grain) + self.period;
        (time + self.period).max(self.expiry(head, state, 1)).min(latest)
    }

    #[inline(always)]
    fn expiry(&self, head: Head, state: State<'_>, age: u64) -> Ticks {
        if head.unwritten > 0 && age <= head.unwritten {
            return self.expiry_of_unwritten(head, state);
        }
        state.ring.get(self.index_of(head, age))
    }

    #[inline(always)]
    fn lacks(&self, head: Head, state: State<'_>, cost: u64) -> bool {
        self.expiry(head, state, self.limit - cost + 1) > state.now
    }

    #[inline(always)]
    fn write(&self, head: Head, ring: Ring<'_>, expiry: Ticks) {
        for age in 0..head.unwritten {
            ring.raise(self.index_of(head, age + 1), expiry);
        }
    }

    /// The word that puts `cost` unwritten units after `head`, which leaves `used` in use.
    #[inline(always)]
    fn word_after(&self, head: Head, now: Ticks, cost: u64, used: u64) -> u64 {
        let position = head.position + cost;
        let position = position.min(position.wrapping_sub(self.length));
        self.pack(Head { time: now.max(head.time), hint: used, position, unwritten: cost })
    }

    /// How many units still count, and when the oldest of those expires.
    #[inline(always)]
    fn in_use(&self, head: Head, state: State<'_>) -> (u64, Ticks) {
        // Within a burst, nothing expires between two charges.
        if head.hint.wrapping_sub(1) < self.limit
            && let oldest = self.expiry(head, state, head.hint)
            && oldest > state.now
            && (head.hint == self.limit || self.expiry(head, state, head.hint + 1) <= state.now)
        {
            return (head.hint, oldest);
        }
        self.in_use_near_hint(head, state)
            .unwrap_or_else(|| self.search(state.word, state.ring, state.now))
    }

    /// At a steady rate about one unit does. These reads do not wait on one another, as a
    /// search's do.
    #[inline(always)]
    fn in_use_near_hint(&self, head: Head, state: State<'_>) -> Option<(u64, Ticks)> {
        let oldest_age = (head.hint + 1).max(NEARBY as u64).min(self.limit);
        let newer = oldest_age.checked_sub(NEARBY as u64).filter(|_| head.unwritten == 0)?;
        let entries = state.ring.run::<NEARBY>(self.index_of(head, oldest_age));
        let (mut counting, mut oldest) = (0, 0);
        for &expiry in entries.iter().rev() {
            counting += u64::from(expiry > state.now);
            oldest = select_unpredictable(expiry > state.now, expiry, oldest);
        }
        let newer_all_count = counting > 0 || newer == 0;
        let older_have_expired = counting < NEARBY as u64 || oldest_age == self.limit;
        (newer_all_count && older_have_expired).then_some((newer + counting, oldest))
    }

    /// Starts from the newest, so a key with few units in use reads few cache lines.
    #[inline(never)]
    fn search(&self, word: u64, ring: Ring<'_>, now: Ticks) -> (u64, Ticks) {
        let (head, state) = (self.unpack(word), State { word, ring, now });
        let (mut used, mut oldest) = (0, 0);
        let mut stride = (self.limit + 1).next_power_of_two().min(16);
        while used + stride <= self.limit
            && let expiry = self.expiry(head, state, used + stride)
            && expiry > now
        {
            (used, oldest, stride) = (used + stride, expiry, stride * 16);
        }
        while stride > 1 {
            stride /= 2;
            let age = self.limit.min(used + stride);
            let expiry = self.expiry(head, state, age);
            (used, oldest) = select_unpredictable(expiry > now, (age, expiry), (used, oldest));
        }
        (used, oldest)
    }
}

impl Meter for Log {
    const HAS_RING: bool = true;

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    fn terms(&self) -> Terms {
        [self.limit, 0, 0, 0, 0, 0, 0]
    }

    #[inline]
    fn with_terms(&self, [limit, ..]: Terms) -> Self {
        Self { limit, ..*self }
    }

    fn ring_words(&self) -> usize {
        self.length as usize
    }

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let head = self.unpack(state.word);
        let (used, oldest) = self.in_use(head, state);
        // The count alone is too high if the ring is out of order.
        if used + cost > self.limit && self.lacks(head, state, cost) {
            return None;
        }
        // The ring is written in order, so its next cache line is the one that has gone cold.
        state.ring.prefetch((head.position + ENTRIES_IN_A_LINE) as usize);
        let newest = self.expiry_of_next(head, state);
        let word = self.word_after(head, state.now, cost, used + cost);
        let known = Known {
            limit: self.limit,
            remaining: self.limit.saturating_sub(used + cost),
            overdraft: 0,
            retry_after: 0,
            next_unit_after: if used > 0 { oldest } else { newest } - state.now,
            reset_after: newest - state.now,
        };
        Some((word, Balance::Known(known)))
    }

    fn debt(&self, state: State<'_>) -> Option<Debt> {
        let (head, windows) = (self.unpack(state.word), self.by_periods().windows);
        // Only a clock that has stepped back sees an entry from the future.
        if head.unwritten > 0 || self.idle_at(state.word, state.ring) > state.now + self.period {
            return None;
        }
        let (window, whole_ring) =
            (windows.number_at(state.now), Self { limit: self.length, ..*self });
        let [units, lasting] = [state.now, windows.end_of(window)]
            .map(|now| whole_ring.search(state.word, state.ring, now).0);
        Some(Debt::of_units(units.max(lasting), lasting, window))
    }

    fn word_for(&self, debt: Debt, ring: Ring<'_>, now: Ticks) -> u64 {
        let head = Head { time: now, hint: debt.units.min(self.length), position: 0, unwritten: 0 };
        let end_of_window = self.by_periods().windows.end_of(debt.until).min(now + self.period);
        for age in 1..=head.hint {
            let expiry = if age <= debt.lasting { now + self.period } else { end_of_window };
            ring.raise(self.index_of(head, age), expiry);
        }
        self.pack(head)
    }

    /// The new units take the places of the oldest. Those expire first, so no decision misses them.
    fn overdraw(&self, state: State<'_>, cost: u64) -> u64 {
        let (head, cost) = (self.unpack(state.word), cost.min(self.limit));
        self.word_after(head, state.now, cost, (self.in_use(head, state).0 + cost).min(self.limit))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, lacking: u64) -> Balance {
        let head = self.unpack(state.word);
        let (used, oldest) = self.in_use(head, state);
        let wait_for = |age| self.expiry(head, state, age).saturating_sub(state.now);
        Balance::Known(Known {
            limit: self.limit,
            remaining: self.limit - used,
            overdraft: 0,
            retry_after: if lacking > 0 { wait_for(self.limit - lacking + 1) } else { 0 },
            next_unit_after: oldest.saturating_sub(state.now),
            reset_after: if used > 0 { wait_for(1) } else { 0 },
        })
    }

    #[inline(always)]
    fn denies_despite_clock_slack(&self, state: State<'_>, cost: u64) -> bool {
        self.lacks(self.unpack(state.word), State { now: state.now + CLOCK_SLACK, ..state }, cost)
    }

    #[inline]
    fn idle_at(&self, word: u64, ring: Ring<'_>) -> Ticks {
        let head = self.unpack(word);
        if head.unwritten > 0 {
            return self.latest_expiry(head);
        }
        ring.get(self.index_of(head, 1)).max(head.time + self.period)
    }

    /// Clears the ring in place, oldest first. The bound spares the entries of the slot's next key.
    fn reset(&self, state: State<'_>) -> u64 {
        let head = self.unpack(state.word);
        for age in (1..=self.length).rev() {
            state.ring.clear_if_below(self.index_of(head, age), self.reset_reaches(state.word));
        }
        state.word
    }

    #[inline(always)]
    fn is_unfinished(&self, word: u64) -> bool {
        self.unpack(word).unwritten > 0
    }

    #[inline(always)]
    fn finished(&self, word: u64) -> u64 {
        word & !self.field_mask
    }

    #[inline(always)]
    fn prepare(&self, state: State<'_>, _: u64) {
        let head = self.unpack(state.word);
        if head.unwritten > 0 {
            self.write(head, state.ring, self.expiry_of_unwritten(head, state));
        }
    }

    #[inline(always)]
    fn finish(&self, State { word, ring, now }: State<'_>, balance: &Balance) -> u64 {
        // The budget is whole again when these, its newest units, expire.
        self.write(self.unpack(word), ring, now + balance.reset_after());
        self.finished(word)
    }
}

#[cfg(all(test, not(ratecell_loom)))]
mod tests {
    use super::*;
    use crate::platform::sync::AtomicU64;

    /// A key has spent one of four in a slot whose last key left the rest. Then the clock stepped back.
    #[test]
    fn a_ring_out_of_order_gives_no_denial_without_a_wait() {
        const SECOND: Ticks = 8_000_000_000;
        let log = Log::new(4, 10 * SECOND);
        let entries = [30, 20, 10, 20].map(|expiry| AtomicU64::new(expiry * SECOND));
        let word = log.pack(Head { time: 20 * SECOND, hint: 1, position: 1, unwritten: 0 });
        let state = State { word, ring: Ring(&entries), now: 15 * SECOND };
        assert!(log.charge(state, 2).is_some());
        for cost in (1..=4).filter(|&cost| log.charge(state, cost).is_none()) {
            assert!(log.balance(state, cost).retry_after(cost) > 0, "cost {cost}");
        }
    }
}
