//! The first attempt of a check, in straight-line code. Whatever it leaves open goes to the loop.
//!
//! Each path builds its `Decision` where it returns it. Passing one up through layers of `Option`
//! took twice as long as the rest of a check.

use super::site::{Reading, Site};
use super::visit::Unplaced;
use super::{Limiter, Shared};
use crate::algorithm::{Bucket, Meter, Rule, State, with_meter};
use crate::clock::Timeline;
use crate::hint::unlikely;
use crate::sync::Backoff;
use crate::table::{AtomicCell, Cell, Entry, Epoch, Expiry, Ring, Slot, Table};
use crate::time::Ticks;
use crate::{Decision, Outcome};

/// Each step pauses twice as long as the last, 31 `PAUSE`s in all. On a hot key that was a fifth
/// faster than four steps; more would add microseconds to the loser's latency.
const RACE_BACKOFF_STEPS: u32 = 5;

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

/// A time that was read before the cell, if there is one. It fits a register, as `Option` does not.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Given(pub(super) Ticks);

impl Given {
    pub(super) const NONE: Self = Self(Ticks::MAX);
}

/// A key's cell as it was read.
#[derive(Clone, Copy)]
struct Found<'a> {
    slot: Slot,
    cell: &'a AtomicCell,
    seen: Cell,
    epoch: Epoch,
    word: u64,
    /// Whether the rule was read after the cell.
    rule_has_changed: bool,
}

impl Limiter {
    /// Inlines the usual check: a state of one word, whose key is at home and meets no other thread.
    #[inline(always)]
    pub(super) fn check_tag(&self, tag: u64, cost: u64, given: Given) -> Decision {
        if let Rule::Bucket(bucket) = &self.rule {
            if let Some(found) = self.find_at_home(tag, cost) {
                return self.attempt(bucket, found, tag, cost, given);
            }
            unlikely();
            return self.check_bucket_away(bucket, tag, cost, given);
        }
        // Keeps the other algorithms out of the default one's way.
        unlikely();
        match &self.rule {
            Rule::Bucket(meter) => self.check_bucket_away(meter, tag, cost, given),
            Rule::Batches(meter) => self.check_with(meter, tag, cost, given),
            Rule::Fixed(meter) => self.check_with(meter, tag, cost, given),
            Rule::Counter(meter) => self.check_with(meter, tag, cost, given),
            Rule::SubBuckets(meter) => self.check_with_ring(meter, tag, cost, given),
            Rule::Log(meter) => self.check_with_ring(meter, tag, cost, given),
        }
    }

    #[inline(never)]
    fn check_with_ring(&self, meter: &impl Meter, tag: u64, cost: u64, given: Given) -> Decision {
        self.check_with(meter, tag, cost, given)
    }

    #[inline(always)]
    fn check_with(&self, meter: &impl Meter, tag: u64, cost: u64, given: Given) -> Decision {
        match self.find_at_home(tag, cost) {
            Some(found) => self.attempt(meter, found, tag, cost, given),
            None => self.check_any_away(meter, tag, cost, given),
        }
    }

    #[inline(always)]
    fn find_at_home(&self, tag: u64, cost: u64) -> Option<Found<'_>> {
        let (slot, cell, seen) = self.shared.table.at_home(tag)?;
        let (epoch, word) = (self.epoch, seen.word_in(self.epoch)?);
        self.is_quick(cost).then_some(Found {
            slot,
            cell,
            seen,
            epoch,
            word,
            rule_has_changed: false,
        })
    }

    #[inline(never)]
    fn check_bucket_away(&self, bucket: &Bucket, tag: u64, cost: u64, given: Given) -> Decision {
        self.check_away(bucket, Steady(bucket, &self.shared.timeline), tag, cost, given)
    }

    #[inline(never)]
    fn check_any_away(&self, meter: &impl Meter, tag: u64, cost: u64, given: Given) -> Decision {
        self.check_away(meter, &*self.shared, tag, cost, given)
    }

    /// For a key in an overflow group, or a new one.
    #[inline(always)]
    fn check_away(
        &self,
        meter: &impl Meter,
        expiry: impl Expiry,
        tag: u64,
        cost: u64,
        given: Given,
    ) -> Decision {
        let Shared { table, .. } = &*self.shared;
        if !self.is_quick(cost) {
            return self.check_under_changed_rule(tag, cost, given);
        }
        let (slot, seen, word, given) = match table.try_entry(tag, expiry) {
            Some(Entry::Live(slot, seen)) => (slot, seen, seen.word(), given),
            Some(Entry::New(slot, seen, now)) if now >= table.horizon() => {
                (slot, seen, 0, Given(now))
            }
            Some(Entry::Full(wait)) => {
                return self.decide_unplaced(Unplaced::TableFull(wait), cost, true);
            }
            _ => return self.check_until_decided(tag, cost),
        };
        if !self.keeps_its_rule() {
            return self.check_until_decided(tag, cost);
        }
        let (cell, epoch) = (table.cell(slot), self.epoch);
        self.attempt(
            meter,
            Found { slot, cell, seen, epoch, word, rule_has_changed: false },
            tag,
            cost,
            given,
        )
    }

    #[inline(never)]
    fn check_under_changed_rule(&self, tag: u64, cost: u64, given: Given) -> Decision {
        let Shared { table, rules, lockouts, .. } = &*self.shared;
        if lockouts.is_none()
            && !self.keeps_its_rule()
            && let Some((slot, cell, seen)) = table.at_home(tag).filter(|(.., seen)| seen.is_live())
            && let Some(rule) = rules.rule_of(seen.epoch())
            && (1..=rule.limit()).contains(&cost)
        {
            let (epoch, word) = (seen.epoch(), seen.word());
            let found = Found { slot, cell, seen, epoch, word, rule_has_changed: true };
            return with_meter!(&rule, |meter| self.attempt(meter, found, tag, cost, given));
        }
        self.check_until_decided(tag, cost)
    }

    #[inline(always)]
    fn is_quick(&self, cost: u64) -> bool {
        cost.wrapping_sub(1) < self.quick_limit && self.keeps_its_rule()
    }

    #[inline(always)]
    fn attempt<M: Meter>(
        &self,
        meter: &M,
        found: Found<'_>,
        tag: u64,
        cost: u64,
        given: Given,
    ) -> Decision {
        let Found { slot, cell, seen, epoch, word, rule_has_changed } = found;
        let Shared { table, timeline, .. } = &*self.shared;
        let ring = if M::HAS_RING { table.ring(slot) } else { Ring::EMPTY };
        let now = if given == Given::NONE { timeline.loose_now() } else { given.0 };
        let state = State { word, ring, now };
        if !meter.is_unfinished(word) {
            if let Some((next, balance)) = meter.charge(state, cost) {
                let site = Site { cell, seen, epoch, state, reading: Reading::Stale };
                if site.commit(meter, next, || ()).is_none() {
                    return self.check_after_race(tag, cost);
                }
                return Decision::new(Outcome::Allowed, cost, balance)
                    .with_delay(meter.delay(state));
            }
            if given == Given::NONE && meter.denies_for_long(state, cost) {
                let balance = meter.balance(state, cost);
                // What was read after the cell belongs to it only if it has not moved on.
                if !(M::HAS_RING || rule_has_changed) || cell.load() == seen {
                    return Decision::new(Outcome::Limited, cost, balance);
                }
            }
        }
        unlikely();
        self.check_again(tag, cost, given != Given::NONE && seen.is_live())
    }

    #[inline(never)]
    fn check_again(&self, tag: u64, cost: u64, time_was_given: bool) -> Decision {
        if time_was_given {
            self.check_tag(tag, cost, Given::NONE)
        } else {
            self.check_until_decided(tag, cost)
        }
    }

    #[cold]
    #[inline(never)]
    fn check_after_race(&self, tag: u64, cost: u64) -> Decision {
        // Standing back lets the winner make several checks while the line is in its cache.
        let backoff = Backoff::new();
        (0..RACE_BACKOFF_STEPS).for_each(|_| backoff.spin());
        self.check_until_decided(tag, cost)
    }

    #[inline(never)]
    fn check_until_decided(&self, tag: u64, cost: u64) -> Decision {
        self.spend_unless_locked_out(tag, cost).0
    }
}
