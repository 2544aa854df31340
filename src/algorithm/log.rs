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
//! the period. The position cannot go round within one grain, so no word recurs.

use std::hint::select_unpredictable;

use super::meter::{Charged, Meter, State};
use super::windows::low_bits;
use crate::decision::{Balance, Known};
use crate::table::Ring;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub(super) limit: u64,
    pub(super) period: Ticks,
    /// Entries in a ring: at least the limit.
    pub(super) length: u64,
    /// Of the position, and of the unwritten count.
    pub(super) field_bits: u32,
}

#[derive(Clone, Copy)]
struct Head {
    /// The start of the grain.
    time: Ticks,
    position: u64,
    unwritten: u64,
}

impl Log {
    #[inline(always)]
    fn last_tick_of_grain(&self) -> Ticks {
        low_bits(2 * self.field_bits)
    }

    #[inline(always)]
    fn pack(&self, head: Head) -> u64 {
        head.time & !self.last_tick_of_grain() | head.position << self.field_bits | head.unwritten
    }

    #[inline(always)]
    fn unpack(&self, word: u64) -> Head {
        let mask = low_bits(self.field_bits);
        Head {
            time: word & !self.last_tick_of_grain(),
            position: word >> self.field_bits & mask,
            unwritten: word & mask,
        }
    }

    /// `age` is from 1, the newest unit, to the ring's length.
    #[inline(always)]
    fn index_of(&self, head: Head, age: u64) -> usize {
        let wrapped = if head.position < age { self.length } else { 0 };
        (head.position + wrapped - age) as usize
    }

    #[inline(always)]
    fn latest_expiry(&self, head: Head) -> Ticks {
        head.time + self.last_tick_of_grain() + self.period
    }

    /// No earlier than the entry before them, so that the ring stays in order whatever the clock does.
    #[inline(always)]
    fn expiry_of_unwritten(&self, head: Head, state: State<'_>) -> Ticks {
        let before = state.ring.get(self.index_of(head, (head.unwritten + 1).min(self.length)));
        (state.now.max(head.time) + self.period).max(before).min(self.latest_expiry(head))
    }

    #[inline(always)]
    fn expiry(&self, head: Head, state: State<'_>, age: u64) -> Ticks {
        if age <= head.unwritten {
            return self.expiry_of_unwritten(head, state);
        }
        state.ring.get(self.index_of(head, age))
    }

    #[inline(always)]
    fn write(&self, head: Head, ring: Ring<'_>, expiry: Ticks) {
        for age in 0..head.unwritten {
            ring.raise(self.index_of(head, age + 1), expiry);
        }
    }

    /// How many units still count, and when the oldest of those expires. The
    /// search starts from the newest, so a key with few in use reads few cache lines.
    #[inline(always)]
    fn in_use(&self, head: Head, state: State<'_>) -> (u64, Ticks) {
        let (mut used, mut oldest, mut stride) = (0, 0, 16);
        while used + stride <= self.limit
            && let expiry = self.expiry(head, state, used + stride)
            && expiry > state.now
        {
            (used, oldest, stride) = (used + stride, expiry, stride * 16);
        }
        while stride > 1 {
            stride /= 2;
            let age = self.limit.min(used + stride);
            let expiry = self.expiry(head, state, age);
            (used, oldest) =
                select_unpredictable(expiry > state.now, (age, expiry), (used, oldest));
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

    #[inline(always)]
    fn charge(&self, state: State<'_>, cost: u64) -> Option<Charged> {
        let head = self.unpack(state.word);
        if self.expiry(head, state, self.limit - cost + 1) > state.now {
            return None;
        }
        let (used, oldest) = self.in_use(head, state);
        let position = head.position + cost;
        let position = if position < self.length { position } else { position - self.length };
        let word = self.pack(Head { time: state.now.max(head.time), position, unwritten: cost });
        let newest = self.expiry_of_unwritten(self.unpack(word), state);
        let known = Known {
            limit: self.limit,
            remaining: self.limit.saturating_sub(used + cost),
            retry_after: 0,
            next_unit_after: if used > 0 { oldest } else { newest } - state.now,
            reset_after: newest - state.now,
        };
        Some((word, Balance::Known(known)))
    }

    #[inline(always)]
    fn balance(&self, state: State<'_>, lacking: u64) -> Balance {
        let head = self.unpack(state.word);
        let (used, oldest) = self.in_use(head, state);
        let wait_for = |age| self.expiry(head, state, age).saturating_sub(state.now);
        Balance::Known(Known {
            limit: self.limit,
            remaining: self.limit - used,
            retry_after: if lacking > 0 { wait_for(self.limit - lacking + 1) } else { 0 },
            next_unit_after: oldest.saturating_sub(state.now),
            reset_after: if used > 0 { wait_for(1) } else { 0 },
        })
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
            state.ring.clear_if_below(self.index_of(head, age), self.latest_expiry(head) + 1);
        }
        state.word
    }

    /// A lower limit reads fewer entries, which is the cap.
    fn carry_over(&self, _: &Self, state: State<'_>) -> u64 {
        self.pack(Head { unwritten: 0, ..self.unpack(state.word) })
    }

    #[inline(always)]
    fn is_unfinished(&self, word: u64) -> bool {
        self.unpack(word).unwritten > 0
    }

    #[inline(always)]
    fn prepare(&self, state: State<'_>, next: u64) -> u64 {
        let head = self.unpack(state.word);
        if head.unwritten > 0 {
            self.write(head, state.ring, self.expiry_of_unwritten(head, state));
        }
        self.expiry_of_unwritten(self.unpack(next), state)
    }

    #[inline(always)]
    fn finish(&self, word: u64, ring: Ring<'_>, expiry: Ticks) -> u64 {
        let head = self.unpack(word);
        self.write(head, ring, expiry);
        self.pack(Head { unwritten: 0, ..head })
    }
}
