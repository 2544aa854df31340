//! One attempt on one cell: decide from what was read, then swap or confirm it.
//!
//! Each method returns `None` when the attempt does not count, and the caller reads again.

use crate::algorithm::{Charged, Meter, State};
use crate::table::{AtomicCell, Cell, Epoch};
use crate::{Decision, Outcome};

/// How the time relates to the read of the cell. An early time may admit, since that is only
/// stricter, but it must not deny.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// From any time before.
    Stale,
    /// At most `CLOCK_SLACK` before.
    Loose,
    After,
}

#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) cell: &'a AtomicCell,
    /// Live, or pending for a new key.
    pub(super) seen: Cell,
    pub(super) epoch: Epoch,
    pub(super) state: State<'a>,
    pub(super) reading: Reading,
}

impl Site<'_> {
    #[inline(always)]
    pub(super) fn charge(&self, meter: &impl Meter, cost: u64) -> Option<Decision> {
        let Some((next, balance)) = self.try_charge(meter, cost)? else {
            return self.deny(meter, cost);
        };
        self.commit(meter, next, || ())?;
        Some(Decision::new(Outcome::Allowed, cost, balance).with_delay(meter.delay(self.state)))
    }

    pub(super) fn peek(&self, meter: &impl Meter, cost: u64) -> Option<Decision> {
        match self.try_charge(meter, cost.max(1))? {
            None if cost > 0 => self.deny(meter, cost),
            _ => self.leave(untouched(meter, self.state, cost)),
        }
    }

    #[inline(always)]
    fn try_charge(&self, meter: &impl Meter, cost: u64) -> Option<Option<Charged>> {
        // Unwritten units are dated by this reading, which must not be earlier than their writer's.
        if meter.is_unfinished(self.state.word) && self.reading != Reading::After {
            return None;
        }
        Some(if cost <= meter.limit() { meter.charge(self.state, cost) } else { None })
    }

    /// Stores a word that the caller has worked out.
    pub(super) fn admit(&self, meter: &impl Meter, cost: u64, next: u64) -> Option<Decision> {
        // Read before the swap, which then vouches for the ring.
        let balance =
            self.commit(meter, next, || meter.balance(State { word: next, ..self.state }, 0))?;
        Some(Decision::new(Outcome::Allowed, cost, balance).with_delay(meter.delay(self.state)))
    }

    #[inline(always)]
    pub(super) fn deny(&self, meter: &impl Meter, cost: u64) -> Option<Decision> {
        let is_final = match self.reading {
            Reading::Stale => false,
            Reading::Loose if cost <= meter.limit() => meter.denies_for_long(self.state, cost),
            _ => true,
        };
        if is_final { self.leave(denial(meter, self.state, cost)) } else { None }
    }

    /// Stores `next`, having run `read` with the ring ready for it.
    #[inline(always)]
    pub(super) fn commit<T>(
        &self,
        meter: &impl Meter,
        next: u64,
        read: impl FnOnce() -> T,
    ) -> Option<T> {
        // Unwritten units may be dated by this reading only if their writer was still at work.
        if meter.is_unfinished(self.state.word) && self.cell.load() != self.seen {
            return None;
        }
        let prepared = meter.prepare(self.state, next);
        let (result, stored) = (read(), Cell::live(self.epoch, next));
        if !self.cell.replace(self.seen, stored) {
            return None;
        }
        if meter.is_unfinished(next) {
            let finished = meter.finish(next, self.state.ring, prepared);
            // If this fails, another thread has finished the word and moved on.
            self.cell.replace(stored, Cell::live(self.epoch, finished));
        }
        Some(result)
    }

    /// Ends an attempt that charges nothing. The rule and the ring were read after the cell, so
    /// they belong to it only if it is still the same.
    #[inline(always)]
    pub(super) fn leave<T>(&self, result: T) -> Option<T> {
        let is_current = match self.seen.is_live() {
            true => self.cell.load() == self.seen,
            false => self.cell.replace(self.seen, Cell::VACANT),
        };
        is_current.then_some(result)
    }
}

#[inline(always)]
pub(super) fn denial(meter: &impl Meter, state: State<'_>, cost: u64) -> Decision {
    if cost > meter.limit() {
        return Decision::new(Outcome::CostTooLarge, cost, meter.balance(state, 0));
    }
    Decision::new(Outcome::Limited, cost, meter.balance(state, cost))
}

/// An admission that spends nothing.
pub(super) fn untouched(meter: &impl Meter, state: State<'_>, cost: u64) -> Decision {
    Decision::new(Outcome::Allowed, cost, meter.balance(state, 0)).with_delay(meter.delay(state))
}
