//! The first attempt of a check, in straight-line code. Whatever it leaves open goes to the loop.
//!
//! Each path builds its `Decision` where it returns it. Passing one up through layers of `Option`
//! took twice as long as the rest of a check.

use super::site::{Reading, Site, is_denied_for_long};
use super::visit::Unplaced;
use super::{Limiter, Shared};
use crate::algorithm::{Bucket, Meter, Rule, State, with_meter};
use crate::clock::Timeline;
use crate::hint::unlikely;
use crate::sync::Backoff;
use crate::table::{AtomicCell, Cell, Entry, Expiry, Ring, Slot, Table};
use crate::time::Ticks;
use crate::{Decision, Outcome};

/// A steady bucket's expiry, which no plan or quota change alters.
#[derive(Clone, Copy)]
struct Steady<'a>(&'a Bucket, &'a Timeline);

impl Expiry for Steady<'_> {
    #[inline(always)]
    fn now(&self) -> Ticks {
        self.1.loose_now()
    }

    #[inline(always)]
    fn idle_at(&self, cell: Cell, _: &Table, _: Slot) -> Ticks {
        self.0.idle_at(cell.word(), Ring::EMPTY)
    }
}

/// A key's cell as it was read, and the time if there is one already.
#[derive(Clone, Copy)]
struct Found<'a> {
    slot: Slot,
    cell: &'a AtomicCell,
    seen: Cell,
    word: u64,
    given: Option<Ticks>,
}

impl Limiter {
    /// Inlines the usual check: a steady bucket, whose key is at home and meets no other thread.
    #[inline(always)]
    pub(super) fn check_tag(&self, tag: u64, cost: u64, given: Option<Ticks>) -> Decision {
        if let Rule::Bucket(bucket) = &self.rule
            && let Some(found) = self.find_at_home(tag, cost, given)
        {
            return self.attempt(bucket, found, tag, cost);
        }
        unlikely();
        self.check_out_of_line(tag, cost, given)
    }

    #[inline(never)]
    fn check_out_of_line(&self, tag: u64, cost: u64, given: Option<Ticks>) -> Decision {
        match &self.rule {
            Rule::Bucket(bucket) => {
                self.check_away(bucket, Steady(bucket, &self.shared.timeline), tag, cost, given)
            }
            other => with_meter!(other, |meter| self.check_with(meter, tag, cost, given)),
        }
    }

    #[inline(never)]
    fn check_with(
        &self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        given: Option<Ticks>,
    ) -> Decision {
        match self.find_at_home(tag, cost, given) {
            Some(found) => self.attempt(meter, found, tag, cost),
            None => self.check_away(meter, &*self.shared, tag, cost, given),
        }
    }

    #[inline(always)]
    fn find_at_home(&self, tag: u64, cost: u64, given: Option<Ticks>) -> Option<Found<'_>> {
        let (slot, cell, seen) = self.shared.table.at_home(tag)?;
        let word = seen.word_in(self.epoch)?;
        self.is_quick(cost).then_some(Found { slot, cell, seen, word, given })
    }

    /// For a key in an overflow group, or a new one.
    #[inline(never)]
    fn check_away(
        &self,
        meter: &impl Meter,
        expiry: impl Expiry,
        tag: u64,
        cost: u64,
        given: Option<Ticks>,
    ) -> Decision {
        let Shared { table, .. } = &*self.shared;
        if !self.is_quick(cost) {
            return self.check_until_decided(tag, cost);
        }
        let (slot, seen, word, given) = match table.try_entry(tag, expiry) {
            Some(Entry::Live(slot, seen)) => (slot, seen, seen.word(), given),
            Some(Entry::New(slot, seen, now)) if now >= table.horizon() => {
                (slot, seen, 0, Some(now))
            }
            Some(Entry::Full(wait)) => {
                return self.decide_unplaced(Unplaced::TableFull(wait), cost, true);
            }
            _ => return self.check_until_decided(tag, cost),
        };
        if !self.keeps_its_rule() {
            return self.check_until_decided(tag, cost);
        }
        self.attempt(meter, Found { slot, cell: table.cell(slot), seen, word, given }, tag, cost)
    }

    #[inline(always)]
    fn is_quick(&self, cost: u64) -> bool {
        cost.wrapping_sub(1) < self.quick_limit && self.keeps_its_rule()
    }

    #[inline(always)]
    fn attempt<M: Meter>(&self, meter: &M, found: Found<'_>, tag: u64, cost: u64) -> Decision {
        let Found { slot, cell, seen, word, given } = found;
        let Shared { table, timeline, .. } = &*self.shared;
        let ring = if M::HAS_RING { table.ring(slot) } else { Ring::EMPTY };
        let state = State { word, ring, now: given.unwrap_or_else(|| timeline.loose_now()) };
        if !meter.is_unfinished(word) {
            if let Some((next, balance)) = meter.charge(state, cost) {
                let site = Site { cell, seen, epoch: self.epoch, state, reading: Reading::Stale };
                if site.commit(meter, next, || ()).is_none() {
                    return self.check_after_race(tag, cost);
                }
                return Decision::new(Outcome::Allowed, cost, balance)
                    .with_delay(meter.delay(state));
            }
            if given.is_none() && is_denied_for_long(meter, state, cost) {
                let balance = meter.balance(state, cost);
                if !M::HAS_RING || cell.load() == seen {
                    return Decision::new(Outcome::Limited, cost, balance);
                }
            }
        }
        unlikely();
        self.check_again(tag, cost, given.is_some() && seen.is_live())
    }

    #[inline(never)]
    fn check_again(&self, tag: u64, cost: u64, time_was_given: bool) -> Decision {
        if time_was_given {
            self.check_tag(tag, cost, None)
        } else {
            self.check_until_decided(tag, cost)
        }
    }

    #[cold]
    #[inline(never)]
    fn check_after_race(&self, tag: u64, cost: u64) -> Decision {
        Backoff::new().spin();
        self.check_until_decided(tag, cost)
    }

    #[inline(never)]
    fn check_until_decided(&self, tag: u64, cost: u64) -> Decision {
        self.spend_unless_locked_out(tag, cost).0
    }
}
