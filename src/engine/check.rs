//! A whole check, from a key's tag to the decision.
//!
//! Every decision is made the same way: read the key's cell, then its rule, then the time; work out
//! the next word; and compare-and-swap it in. A denial stops before the swap.
//!
//! [`Engine::check`] goes through three stages, and nearly every check ends in the first:
//!
//! 1. `try_known_key` makes one attempt on a key in its home line. It is inlined into the caller.
//! 2. `find.rs` searches all of the key's slots, gives a new key one, and makes one attempt.
//! 3. `update.rs` repeats attempts until one counts.

use super::algorithm::{Bucket, Meter, Rule, State, with_meter};
use super::early::Early;
use super::table::{Cell, Found, Ring, Slot};
use super::update::stand_back;
use super::{Engine, Host, Snapshot, Timing};
use crate::platform::hint::unlikely;
use crate::time::{MAX_WORD, Ticks};
use crate::{Decision, Outcome};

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
        let decision = match early {
            None => self.find_and_check(tag, cost, || None),
            Some(_) => self.find_and_check(tag, cost, move || early),
        };
        decision.rebuilt(cost)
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
    pub(super) fn check_known_key(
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
}
