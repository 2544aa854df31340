//! The second stage of a check: one attempt for a key that is new or away from home.
//!
//! A new key with a free slot at home goes straight through. The other cases leave by a tail call, so
//! that the straight path has few registers to save.

use super::algorithm::{Bucket, Meter, Rule, with_meter};
use super::displace::Need;
use super::early::Early;
use super::table::{Found, Lookup, NotClaimed, Places};
use super::{Engine, Host};
use crate::Decision;
use crate::time::Ticks;

impl<H: Host> Engine<'_, H> {
    /// A check comes here if its key is not at home, or if its first attempt decided nothing.
    #[inline(always)]
    pub(super) fn find_and_check(self, tag: u64, cost: u64, early: impl Early) -> Decision {
        let cached = self.0.cached_rule();
        if cached.words_are_times && cached.is_whole_bucket() {
            return self.find_and_check_by_default_bucket(tag, cost, early);
        }
        with_meter!(&cached.rule, |meter| self.find_and_check_by(meter, tag, cost, early))
    }

    /// A copy for the commonest rule, a whole bucket that is not adjustable. `words_are_times` is always
    /// true here. Testing it again tells the compiler so, which makes a new key about 5% quicker.
    #[inline(never)]
    fn find_and_check_by_default_bucket(self, tag: u64, cost: u64, early: impl Early) -> Decision {
        let cached = self.0.cached_rule();
        match cached.words_are_times {
            true => self.claim_or_hand_on(
                &cached.whole_bucket,
                Bucket::in_whole_ticks,
                tag,
                cost,
                early,
            ),
            false => self.check_from_scratch(tag, cost, early()),
        }
    }

    #[inline(never)]
    fn find_and_check_by<M: Meter + Copy>(
        self,
        meter: &M,
        tag: u64,
        cost: u64,
        early: impl Early,
    ) -> Decision {
        if M::GIVES_PERMITS {
            // A check returns nothing that could give a permit back, so it only says whether one is free.
            let peek = || self.counting_denials(tag, || self.peek_quota(tag, cost));
            return self.locked_out(tag, cost).unwrap_or_else(peek);
        }
        self.claim_or_hand_on(meter, |&it| it, tag, cost, early)
    }

    /// Charges a new key at home, and hands any other on. `simplified` is as for `try_known_key`.
    #[inline(always)]
    fn claim_or_hand_on<M: Meter>(
        self,
        meter: &M,
        simplified: impl FnOnce(&M) -> M,
        tag: u64,
        cost: u64,
        early: impl Early,
    ) -> Decision {
        if !meter.can_hold(cost) || !self.cached_rule_suffices() {
            return self.check_from_scratch(tag, cost, early());
        }
        match self.0.region().table.claim_at_home(tag, self, early()) {
            Ok((found, now)) => {
                if let Some(decision) = self.charge_new_key(&simplified(meter), cost, found, now) {
                    return decision;
                }
            }
            Err(NotClaimed::MayHaveASlot(places)) => {
                return self.check_among(meter, tag, cost, early, places);
            }
            Err(NotClaimed::HomeIsFull { free_at, now }) => {
                return self.check_in_groups(tag, cost, early, (free_at, now));
            }
            Err(NotClaimed::LostARace) => {}
        }
        self.check_from_scratch(tag, cost, early())
    }

    /// For a key that may have a slot in one of `places`.
    #[inline(never)]
    fn check_among(
        self,
        meter: &impl Meter,
        tag: u64,
        cost: u64,
        early: impl Early,
        places: Places,
    ) -> Decision {
        match self.0.region().table.search(places, tag) {
            // `epoch()` of a pending or veiled cell is no rule's, so this also shows the cell to be plain.
            Some(Found { slot, seen, .. })
                if seen.epoch() == self.0.cached_rule().epoch && self.cached_rule_suffices() =>
            {
                self.check_known_key(meter, tag, cost, early, (slot, seen))
            }
            _ => self.check_from_scratch(tag, cost, early()),
        }
    }

    /// For a new key whose home line is full. `times` are those of [`NotClaimed::HomeIsFull`].
    #[inline(never)]
    fn check_in_groups(
        self,
        tag: u64,
        cost: u64,
        early: impl Early,
        times: (Ticks, Ticks),
    ) -> Decision {
        let (table, early) = (&self.0.region().table, early());
        let decision = match table.claim_in_groups(tag, times, self) {
            Some(Lookup::New(found, now)) => with_meter!(&self.0.cached_rule().rule, |meter| {
                self.charge_new_key(meter, cost, found, now)
            }),
            Some(Lookup::Full(wait)) if early.is_none() && !table.reclaim_window(tag, self) => {
                let why = self.make_room(tag, Need::Request, wait);
                why.and_then(|why| self.fall_back(why, cost, true))
            }
            _ => None,
        };
        decision.unwrap_or_else(|| self.check_from_scratch(tag, cost, early))
    }

    /// The first charge of a pending key, if it starts without debt at `now`.
    #[inline(always)]
    fn charge_new_key(
        self,
        meter: &impl Meter,
        cost: u64,
        found: Found<'_>,
        now: Ticks,
    ) -> Option<Decision> {
        let starts_clean = self.no_absent_key_owes(now) && self.cached_rule_suffices();
        if starts_clean { self.charge(meter, cost, found, (0, now)).ok() } else { None }
    }

    /// Whether a key without a slot surely owes nothing at `now`. At an earlier time it might owe
    /// what it had in a slot that it has lost since, or its floor.
    #[inline(always)]
    fn no_absent_key_owes(self, now: Ticks) -> bool {
        now >= self.0.region().table.horizon() && !self.has_unpaid_floors(now)
    }
}
