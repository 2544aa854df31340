//! A whole check, from a key's tag to the decision.
//!
//! Every decision is made the same way: read the key's cell, then its rule, then the time; work out
//! the next word; and compare-and-swap it in. A denial stops before the swap.
//!
//! The usual path tries that once. It is inlined for a key in its home line, and takes one call for
//! a key that is elsewhere or new. Whatever that leaves open goes to the cold loop, [`Engine::update`].

use core::hint::spin_loop;
use core::mem::take;

use super::algorithm::{Bucket, Meter, Rule, State, with_meter};
use super::full::NoSlot;
use super::table::{Cell, Epoch, Found, Lookup, Ring, Slot};
use super::{Engine, Host, Snapshot, Timing};
use crate::platform::hint::unlikely;
use crate::time::{MAX_WORD, Ticks};
use crate::{Decision, Outcome};

/// After a lost race, standing back lets the winner make several checks while the line is in its
/// cache. On a hot key 31 pauses were a fifth faster than 15; more add microseconds to the loser.
const PAUSES_AFTER_A_RACE: u32 = 31;

impl<'a, H: Host> Engine<'a, H> {
    /// `early` is a reading of the clock that the caller has already.
    #[inline(always)]
    pub(crate) fn check(self, tag: u64, cost: u64, mut early: Option<Ticks>) -> Decision {
        let (region, cached) = (self.0.region(), self.0.cached_rule());
        if let Some(found) = region.table.likely_at_home(tag) {
            // After the cell: the cached rule is right for a word only if no change came before it.
            let changes = region.header.rules.changes();
            let early = &mut early;
            if changes < cached.whole_bucket_until {
                let (bucket, simplified) = (&cached.whole_bucket, Bucket::in_whole_ticks);
                if let Some(decision) =
                    self.usual_path(bucket, simplified, (tag, cost), found, early)
                {
                    return decision;
                }
            } else if changes < cached.usual_until {
                unlikely();
                with_meter!(&cached.rule, |meter| {
                    if let Some(decision) =
                        self.usual_path(meter, |&it| it, (tag, cost), found, early)
                    {
                        return decision;
                    }
                });
            }
        }
        unlikely();
        let by_call = with_meter!(&cached.rule, |meter| {
            match meter.can_hold(cost) {
                true => self.usual_path_by_call(meter, tag, cost, early),
                false => self.cold_path(tag, cost, early),
            }
        });
        by_call.rebuilt(cost)
    }

    /// `simplified` gives the same meter, with what the caller knows of it as constants. This takes
    /// `early` if it tries that time.
    #[inline(always)]
    pub(super) fn usual_path<M: Meter>(
        self,
        meter: &M,
        simplified: impl FnOnce(&M) -> M,
        (tag, cost): (u64, u64),
        found: Found<'_>,
        early: &mut Option<Ticks>,
    ) -> Option<Decision> {
        let word = found.seen.unchecked_word_in(self.0.cached_rule().epoch);
        let is_word = M::REFUSES_NON_WORDS || word <= MAX_WORD;
        if !is_word || !meter.can_hold(cost) {
            return None;
        }
        if !M::IS_INLINED {
            // Passing `found` itself would keep it in memory on the inlined path too.
            let read = (found.slot, found.seen);
            return Some(self.long_usual_path(meter, tag, cost, *early, read).rebuilt(cost));
        }
        let now = early.unwrap_or_else(|| self.0.loose_now());
        self.try_once(&simplified(meter), cost, found, (word, now), early.take().is_none())
    }

    /// The same attempt by a call: for a key away from home, or an algorithm too long to inline.
    #[inline(never)]
    fn long_usual_path(
        self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
        (slot, seen): (Slot, Cell),
    ) -> Decision {
        let found = Found { slot, cell: self.0.region().table.cell(slot), seen };
        let word = seen.unchecked_word_in(self.0.cached_rule().epoch);
        if !meter.is_unfinished(word)
            && let now = early.unwrap_or_else(|| self.0.loose_now())
            && let Some(decision) = self.try_once(meter, cost, found, (word, now), early.is_none())
        {
            return decision;
        }
        self.cold_path(tag, cost, None)
    }

    /// For keys away from home, new keys, and the second attempt after a lost race.
    #[inline(never)]
    fn usual_path_by_call(
        self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
    ) -> Decision {
        let table = &self.0.region().table;
        if !self.may_take_usual_path() {
            return self.cold_path(tag, cost, early);
        }
        match table.find_or_claim(tag, self) {
            Some(Lookup::Live(Found { slot, seen, .. }))
                if seen.epoch() == self.0.cached_rule().epoch && self.may_take_usual_path() =>
            {
                return self.long_usual_path(meter, tag, cost, early, (slot, seen));
            }
            Some(Lookup::New(found, now)) => {
                if self.no_absent_key_owes(now)
                    && self.may_take_usual_path()
                    && let Some(decision) = self.try_once(meter, cost, found, (0, now), false)
                {
                    return decision;
                }
            }
            Some(Lookup::Full(wait)) => {
                if !table.reclaim_window(tag, self)
                    && let Some(decision) = self.check_without_slot(NoSlot::Full(wait), tag, cost)
                {
                    return decision;
                }
            }
            _ => {}
        }
        self.cold_path(tag, cost, None)
    }

    /// `None` after a lost race, or for a denial that an exact reading of the clock must confirm.
    #[inline(always)]
    fn try_once<M: Meter>(
        self,
        meter: &M,
        cost: u64,
        Found { slot, cell, seen }: Found<'_>,
        (word, now): (u64, Ticks),
        may_deny: bool,
    ) -> Option<Decision> {
        let ring = if M::HAS_RING { self.0.region().table.ring(slot) } else { Ring::EMPTY };
        let (state, epoch) = (State { word, ring, now }, self.0.cached_rule().epoch);
        if let Some((next, balance)) = meter.charge(state, cost) {
            let snapshot = Snapshot { slot, cell, seen, epoch, state, timing: Timing::Early };
            if let Some(decision) = snapshot.admit_with(meter, cost, next, || balance) {
                return Some(decision);
            }
            stand_back();
        } else if may_deny && meter.denies_despite_clock_slack(state, cost) {
            let balance = meter.balance(state, cost);
            // The ring belongs to the word only if the cell has not moved on.
            if !M::HAS_RING || cell.load() == seen {
                return Some(Decision::new(Outcome::Limited, cost, balance));
            }
        }
        None
    }

    /// Whether the handle's rule is right for cells read before the call, and nobody is locked out.
    #[inline(always)]
    pub(super) fn may_take_usual_path(self) -> bool {
        self.0.region().header.rules.changes() < self.0.cached_rule().usual_until
    }

    #[inline(never)]
    pub(super) fn cold_path(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.decide(tag, cost, early, |snapshot, rule| {
            with_meter!(rule, |meter| snapshot.charge(meter, cost))
        })
    }

    /// Answers what needs no slot, and leaves the rest to `attempt`.
    #[inline(always)]
    pub(crate) fn decide(
        self,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
        attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Decision {
        if let Some(decision) = self.decide_before_lookup(tag, cost) {
            return decision;
        }
        let mut decision = self.update(tag, cost, early, attempt);
        self.count_if_denied(tag, &mut decision);
        decision
    }

    /// Gives the key a slot if it has none, and repeats `attempt` on it until one counts. If there
    /// is no slot for it, the table's fallback answers for `cost`.
    #[inline(always)]
    pub(crate) fn update(
        self,
        tag: u64,
        cost: u64,
        mut early: Option<Ticks>,
        mut attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Decision {
        let (table, mut is_first, mut may_reclaim) = (&self.0.region().table, true, true);
        loop {
            let place = match table.find_or_claim(tag, self) {
                Some(Lookup::Live(found)) => Ok((found, self.time(early, is_first))),
                Some(Lookup::New(found, _)) => match self.start_new_key(tag, found) {
                    Some(start) => start.map(|now| (found, (now, Timing::After))),
                    None => continue,
                },
                Some(Lookup::Full(_))
                    if take(&mut may_reclaim) && table.reclaim_window(tag, self) =>
                {
                    continue;
                }
                Some(Lookup::Full(wait)) => Err(NoSlot::Full(wait)),
                None => continue,
            };
            let decision = match place {
                Ok((found, time)) => self.attempt_once(found, time, &mut attempt),
                Err(why) => self.check_without_slot(why, tag, cost),
            };
            if let Some(decision) = decision {
                return decision;
            }
            if !is_first {
                stand_back();
            }
            (early, is_first) = (None, false);
        }
    }

    /// The cheapest reading for a first attempt, and one that settles any doubt for later ones.
    #[inline(always)]
    pub(super) fn time(self, early: Option<Ticks>, is_first: bool) -> (Ticks, Timing) {
        match early {
            Some(now) => (now, Timing::Early),
            None if is_first => (self.0.loose_now(), Timing::Loose),
            None => (self.0.now(), Timing::After),
        }
    }

    /// Whether no absent key can be in debt at `now`, for a slot that it lost or a cell it spilled to.
    #[inline(always)]
    fn no_absent_key_owes(self, now: Ticks) -> bool {
        now >= self.0.region().table.horizon() && now >= self.spills_paid_at()
    }

    /// Runs `attempt` on a cell that is live, or pending for a new key, under that cell's rule.
    #[inline(always)]
    pub(super) fn attempt_once<T>(
        self,
        Found { slot, cell, seen }: Found<'_>,
        (now, timing): (Ticks, Timing),
        attempt: impl FnOnce(Snapshot<'_>, &Rule) -> Option<T>,
    ) -> Option<T> {
        let (region, cached, changed) = (self.0.region(), self.0.cached_rule(), &mut None);
        let changes = region.header.rules.changes();
        let is_current = changes < cached.outdated_at;
        // A key that a quota change has not reached yet is still under the old rule.
        let (epoch, word) = match seen.is_live() {
            true => (seen.epoch(), seen.word()),
            false => (if is_current { cached.epoch } else { Epoch::after(changes) }, 0),
        };
        let rule = match is_current && epoch == cached.epoch {
            true => &cached.rule,
            false => changed.insert(self.rule_of_cell(cell, seen, epoch)?),
        };
        let state = State { word, ring: region.table.ring(slot), now };
        attempt(Snapshot { slot, cell, seen, epoch, state, timing }, rule)
    }
}

#[cold]
#[inline(never)]
pub(super) fn stand_back() {
    (0..PAUSES_AFTER_A_RACE).for_each(|_| spin_loop());
}
