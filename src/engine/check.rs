//! A whole check, from a key's tag to the decision.
//!
//! Every decision is made the same way: read the key's cell, then its rule, then the time; work out
//! the next word; and compare-and-swap it in. A denial stops before the swap.
//!
//! [`Engine::check`] goes through three stages, and nearly every check ends in the first:
//!
//! 1. `try_known_key` makes one attempt on a key in its home line. It is inlined into the caller.
//! 2. `find_and_check` searches all of the key's slots, gives a new key one, and makes one attempt.
//! 3. `check_from_scratch` repeats attempts until one counts. Only this stage knows of lockouts,
//!    changed quotas and veils, and starts a key from its floor.

use core::hint::spin_loop;
use core::mem::take;

use super::algorithm::{Bucket, Meter, Rule, State, with_meter};
use super::displace::Need;
use super::table::{Cell, Epoch, Found, Lookup, Ring, Slot};
use super::{Engine, Host, Snapshot, Timing};
use crate::platform::hint::unlikely;
use crate::time::{MAX_WORD, Ticks};
use crate::{Decision, Outcome};

/// After a lost race, standing back lets the winner make several checks while the line is in its
/// cache. On a hot key 31 pauses were a fifth faster than 15; more add microseconds to the loser.
const PAUSES_AFTER_A_RACE: u32 = 31;

/// Gives a request's own time, if it has one. It is a closure so that a function which takes it is
/// compiled twice, and the copy for plain checks has no code for such a time.
trait Early: Copy + Fn() -> Option<Ticks> {}
impl<F: Copy + Fn() -> Option<Ticks>> Early for F {}

impl<'a, H: Host> Engine<'a, H> {
    /// Spends `cost` units of the key with this tag, or none. `early` is the request's own time, which
    /// is not after the present. `early.rs` says how it dates the charge. Only the present can deny.
    #[inline(always)]
    pub(crate) fn check(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.check_from_home(self.0.region().table.predicted_at_home(tag), tag, cost, early)
    }

    /// [`check`](Self::check) for a key whose home line is in the cache already.
    #[inline(always)]
    pub(crate) fn check_prefetched(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.check_from_home(self.0.region().table.likely_at_home(tag), tag, cost, early)
    }

    #[inline(always)]
    fn check_from_home(
        self,
        at_home: Option<Found<'_>>,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
    ) -> Decision {
        let (region, cached) = (self.0.region(), self.0.cached_rule());
        if let Some(found) = at_home {
            // Read after the cell: the cached rule is right for a word only if no quota change came
            // before that word.
            let changes = region.header.rules.changes();
            if changes < cached.whole_bucket_until {
                let (bucket, simplified) = (&cached.whole_bucket, Bucket::in_whole_ticks);
                if let Some(decision) =
                    self.try_known_key(bucket, simplified, (tag, cost), found, early)
                {
                    return decision;
                }
            } else if changes < cached.suffices_until {
                unlikely();
                with_meter!(&cached.rule, |meter| {
                    if let Some(decision) =
                        self.try_known_key(meter, |&it| it, (tag, cost), found, early)
                    {
                        return decision;
                    }
                });
            }
        }
        unlikely();
        let decision = with_meter!(&cached.rule, |meter| {
            match meter.can_hold(cost) {
                _ if gives_permits(meter) => self.look_for_a_permit(tag, cost),
                true if early.is_none() => self.find_and_check(meter, tag, cost, || None),
                true => self.find_and_check(meter, tag, cost, move || early),
                false => self.check_from_scratch(tag, cost, early),
            }
        });
        decision.rebuilt(cost)
    }

    /// A check returns nothing that could give a permit back, so it only says whether one is free.
    #[inline(never)]
    fn look_for_a_permit(self, tag: u64, cost: u64) -> Decision {
        self.locked_out(tag, cost)
            .unwrap_or_else(|| self.counting_denials(tag, || self.peek_quota(tag, cost)))
    }

    /// One attempt on a cell that the caller has read. `None` if that attempt decides nothing.
    ///
    /// `simplified` copies the meter with what the caller knows of it as constants, so that the
    /// compiler drops the other cases.
    #[inline(always)]
    fn try_known_key<M: Meter>(
        self,
        meter: &M,
        simplified: impl FnOnce(&M) -> M,
        (tag, cost): (u64, u64),
        found: Found<'_>,
        early: Option<Ticks>,
    ) -> Option<Decision> {
        let word = found.seen.unchecked_word_in(self.0.cached_rule().epoch);
        let is_word = M::REFUSES_NON_WORDS || word <= MAX_WORD;
        if M::GIVES_PERMITS || !is_word || !meter.can_hold(cost) {
            return None;
        }
        if !M::IS_INLINED {
            // Passing `found` itself would keep it in memory on the inlined path too.
            let read = (found.slot, found.seen);
            let decision = match early {
                None => self.check_known_key(meter, tag, cost, || None, read),
                Some(_) => self.check_known_key(meter, tag, cost, move || early, read),
            };
            return Some(decision.rebuilt(cost));
        }
        self.charge_or_deny(&simplified(meter), cost, (found, word), early)
    }

    /// Decides for a key whose cell the caller has read: one attempt, and then as many as it takes.
    /// It serves keys away from home, and the algorithms that are too long to inline.
    #[inline(never)]
    fn check_known_key(
        self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        early: impl Early,
        (slot, seen): (Slot, Cell),
    ) -> Decision {
        let early = early();
        let found = Found { slot, cell: self.0.region().table.cell(slot), seen };
        let word = seen.unchecked_word_in(self.0.cached_rule().epoch);
        if !meter.is_unfinished(word)
            && let Some(decision) = self.charge_or_deny(meter, cost, (found, word), early)
        {
            return decision;
        }
        self.check_from_scratch(tag, cost, early)
    }

    /// Looks for the key in all of its slots, and gives it one if it is new. A check comes here if
    /// its key is not at home, or if its first attempt decided nothing.
    #[inline(never)]
    fn find_and_check(
        self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        get_early: impl Early,
    ) -> Decision {
        let (table, early) = (&self.0.region().table, get_early());
        if !self.cached_rule_suffices() {
            return self.check_from_scratch(tag, cost, early);
        }
        match table.find_or_claim_at(tag, self, early) {
            Some(Lookup::Live(Found { slot, seen, .. }))
                if seen.epoch() == self.0.cached_rule().epoch && self.cached_rule_suffices() =>
            {
                return self.check_known_key(meter, tag, cost, get_early, (slot, seen));
            }
            Some(Lookup::New(found, now)) => {
                if self.no_absent_key_owes(now)
                    && self.cached_rule_suffices()
                    && let Ok(decision) = self.charge(meter, cost, found, (0, now))
                {
                    return decision;
                }
            }
            Some(Lookup::Full(wait)) if early.is_none() => {
                if !table.reclaim_window(tag, self)
                    && let Some(why) = self.make_room(tag, Need::Request, wait)
                    && let Some(decision) = self.fall_back(why, cost, true)
                {
                    return decision;
                }
            }
            _ => {}
        }
        self.check_from_scratch(tag, cost, early)
    }

    /// Charges a key whose cell has `word`, or denies the request.
    ///
    /// `None` if another thread changed the cell first, or the clock is outside the limiter's life.
    /// Also `None` if the request fits after `early`, or might fit by a later reading of the clock.
    #[inline(always)]
    fn charge_or_deny<M: Meter>(
        self,
        meter: &M,
        cost: u64,
        (found, word): (Found<'_>, u64),
        early: Option<Ticks>,
    ) -> Option<Decision> {
        // Not `unwrap_or_else`, whose closure was not inlined and cost a window's check 8 instructions.
        let now = if let Some(now) = early { now } else { self.0.running_now()? };
        let mut state = match self.charge(meter, cost, found, (word, now)) {
            Ok(admission) => return Some(admission),
            Err(lacking) => lacking?,
        };
        if early.is_some() {
            state.now = self.0.running_now()?;
        }
        if !meter.denies_despite_clock_slack(state, cost) {
            return None;
        }
        let balance = meter.balance(state, cost);
        // The ring belongs to the word only if the cell has not moved on.
        (!M::HAS_RING || found.cell.load() == found.seen).then_some(Decision::new(
            Outcome::Limited,
            cost,
            balance,
        ))
    }

    /// Swaps in the word that has `cost` charged. The error is the state that lacks the cost, or `None`
    /// if another thread changed the cell first.
    #[inline(always)]
    pub(super) fn charge<M: Meter>(
        self,
        meter: &M,
        cost: u64,
        Found { slot, cell, seen }: Found<'_>,
        (word, now): (u64, Ticks),
    ) -> Result<Decision, Option<State<'a>>> {
        let ring = if M::HAS_RING { self.0.region().table.ring(slot) } else { Ring::EMPTY };
        let (state, epoch) = (State { word, ring, now }, self.0.cached_rule().epoch);
        let Some((next, balance)) = meter.charge(state, cost) else { return Err(Some(state)) };
        let (timing, veil) = (Timing::Early, None);
        let snapshot = Snapshot { slot, cell, seen, epoch, state, timing, veil };
        if let Some(admission) = snapshot.admit_with(meter, cost, next, || balance) {
            return Ok(admission);
        }
        stand_back();
        Err(None)
    }

    /// Whether the handle's cached rule alone decides for the cells that were read before this call.
    /// It does not once the quota has changed, or if the limiter has a lockout.
    #[inline(always)]
    pub(super) fn cached_rule_suffices(self) -> bool {
        self.0.region().header.rules.changes() < self.0.cached_rule().suffices_until
    }

    /// Reads everything again, and repeats the attempt until one counts.
    #[inline(never)]
    pub(super) fn check_from_scratch(self, tag: u64, cost: u64, early: Option<Ticks>) -> Decision {
        self.decide(tag, cost, early, |snapshot, rule| {
            with_meter!(rule, |meter| snapshot.charge(meter, cost))
        })
    }

    /// Decides a request by repeating `attempt`, unless the key is locked out or the cost is zero or
    /// too large. A denial counts towards the key's lockout.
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
        self.counting_denials(tag, || self.update(tag, cost, early, attempt))
    }

    /// Gives the key a slot if it has none, and repeats `attempt` on it until one counts. If there
    /// is no slot for it, the table's fallback answers for `cost`. A cost of zero asks for a slot
    /// [to record something](Need::Record).
    #[inline(always)]
    pub(crate) fn update(
        self,
        tag: u64,
        cost: u64,
        early: Option<Ticks>,
        mut attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<Decision>,
    ) -> Decision {
        let (table, mut is_first, mut may_reclaim) = (&self.0.region().table, true, true);
        let need = if cost == 0 { Need::Record } else { Need::Request };
        let (mut date, mut free_by) = (early, early);
        loop {
            let place = match table.find_or_claim_at(tag, self, free_by) {
                Some(Lookup::Live(found)) => Ok((found, self.time(date, is_first))),
                Some(Lookup::New(found, _)) => match self.time_for_new_key(found) {
                    Some(Ok(now)) if self.has_unpaid_floors(now) => {
                        match self.start_from_floor((tag, cost), found, &mut attempt) {
                            Some(decision) => return decision,
                            None => continue,
                        }
                    }
                    Some(start) => start.map(|now| {
                        date = date.map(|date| self.date_for_new_key(date)).filter(|&it| it < now);
                        (found, date.map_or((now, Timing::After), |date| (date, Timing::Early)))
                    }),
                    None => continue,
                },
                // Only the present can find the table full.
                Some(Lookup::Full(_)) if free_by.take().is_some() => continue,
                Some(Lookup::Full(_))
                    if take(&mut may_reclaim) && table.reclaim_window(tag, self) =>
                {
                    continue;
                }
                Some(Lookup::Full(wait)) => match self.make_room(tag, need, wait) {
                    Some(why) => Err(why),
                    None => continue,
                },
                None => continue,
            };
            let decision = match place {
                Ok((found, time)) => self.with_snapshot(found, time, |snapshot, rule| {
                    if let Some(early) = early.filter(|_| date.is_some()) {
                        date = self.date_that_fits(early, (snapshot.state, rule), cost);
                        date.filter(|&date| date == snapshot.state.now)?;
                    }
                    attempt(snapshot, rule)
                }),
                Err(why) => self.fall_back(why, cost, cost > 0),
            };
            if let Some(decision) = decision {
                return decision;
            }
            if !is_first {
                stand_back();
            }
            is_first = false;
        }
    }

    /// The time for an attempt. The first takes the cheapest reading. Later ones take a reading that
    /// is ordered after the cell's load, so that they can deny however narrow the denial is.
    #[inline(always)]
    pub(super) fn time(self, early: Option<Ticks>, is_first: bool) -> (Ticks, Timing) {
        match early {
            Some(now) => (now, Timing::Early),
            None if is_first => (self.0.loose_now(), Timing::Loose),
            None => (self.0.now(), Timing::After),
        }
    }

    /// Whether a key without a slot surely owes nothing at `now`. At an earlier time it might owe
    /// what it had in a slot that it has lost since, or its floor.
    #[inline(always)]
    fn no_absent_key_owes(self, now: Ticks) -> bool {
        now >= self.0.region().table.horizon() && !self.has_unpaid_floors(now)
    }

    /// Runs `attempt` once on a cell that is live, or pending for a new key, and gives it the rule
    /// that the cell's word was written under.
    #[inline(always)]
    pub(super) fn with_snapshot<T>(
        self,
        Found { slot, cell, seen }: Found<'_>,
        (now, timing): (Ticks, Timing),
        attempt: impl FnOnce(Snapshot<'_>, &Rule) -> Option<T>,
    ) -> Option<T> {
        let (region, cached, changed) = (self.0.region(), self.0.cached_rule(), &mut None);
        let changes = region.header.rules.changes();
        let is_current = changes < cached.outdated_at;
        // A key that a quota change has not reached yet is still under the old rule.
        let (epoch, word) = match seen.is_pending() {
            false => self.plain(seen, slot).map(|plain| (plain.epoch(), plain.word()))?,
            true => (if is_current { cached.epoch } else { Epoch::after(changes) }, 0),
        };
        let rule = match is_current && epoch == cached.epoch {
            true => &cached.rule,
            false => changed.insert(self.rule_of_cell(cell, seen, epoch)?),
        };
        let state = State { word, ring: region.table.ring(slot), now };
        let veil = if seen.is_veiled() { self.next_veil(slot, rule, state) } else { None };
        attempt(Snapshot { slot, cell, seen, epoch, state, timing, veil }, rule)
    }
}

#[inline(always)]
fn gives_permits<M: Meter>(_: &M) -> bool {
    M::GIVES_PERMITS
}

#[cold]
#[inline(never)]
pub(super) fn stand_back() {
    (0..PAUSES_AFTER_A_RACE).for_each(|_| spin_loop());
}
