//! Reading a key's budget without giving it a slot.

use super::algorithm::{Debt, Rule, State, with_meter};
use super::full::NoSlot;
use super::snapshot::{denial, unspent};
use super::table::{Found, Ring};
use super::{Engine, Host, Snapshot};
use crate::{Decision, Outcome};

impl<'a, H: Host> Engine<'a, H> {
    pub(crate) fn peek(self, tag: u64, cost: u64) -> Decision {
        self.locked_out(tag, cost)
            .unwrap_or_else(|| self.blaming_the_clock(self.peek_quota(tag, cost)))
    }

    /// While the time stands still nothing refills, so a denial says that, and promises no end.
    #[inline(always)]
    pub(super) fn blaming_the_clock(self, decision: Decision) -> Decision {
        let needs_time = matches!(decision.outcome(), Outcome::Limited | Outcome::TableFull);
        if needs_time && self.0.stands_still() { decision.by_a_stopped_clock() } else { decision }
    }

    /// A known key's cell, if the cached rule judges it and nothing else has a say. `None` proves
    /// nothing.
    #[inline(always)]
    pub(crate) fn find_under_cached_rule(self, tag: u64) -> Option<Found<'a>> {
        let table = &self.0.region().table;
        let found = table.likely_at_home(tag).or_else(|| table.find_anywhere(tag))?;
        // The rule is tested after the cell is read, as in `check`.
        found.seen.word_in(self.0.cached_rule().epoch).filter(|_| self.cached_rule_suffices())?;
        Some(found)
    }

    /// As [`find_under_cached_rule`](Self::find_under_cached_rule), for a key at home in a
    /// [whole bucket](super::CachedRule::whole_bucket). The cell may be in any state, since a bucket
    /// neither charges nor denies what is not a word.
    #[inline(always)]
    pub(crate) fn find_in_whole_bucket(self, tag: u64) -> Option<Found<'a>> {
        let (region, cached) = (self.0.region(), self.0.cached_rule());
        let found = region.table.likely_at_home(tag)?;
        (region.header.rules.changes() < cached.whole_bucket_until).then_some(found)
    }

    /// A peek that ignores lockouts.
    pub(crate) fn peek_quota(self, tag: u64, cost: u64) -> Decision {
        loop {
            let known = self.repeat_if_present(tag, true, |snapshot, rule| {
                with_meter!(rule, |meter| snapshot.peek(meter, cost))
            });
            if let Some(decision) = known.or_else(|| self.peek_absent(tag, cost)) {
                return decision;
            }
        }
    }

    fn peek_absent(self, tag: u64, cost: u64) -> Option<Decision> {
        let table = &self.0.region().table;
        let (rule, horizon) = (self.current_rule(), table.horizon());
        let state = State { word: 0, ring: Ring::EMPTY, now: self.0.loose_now() };
        if cost > rule.limit() {
            return Some(with_meter!(&rule, |meter| denial(meter, state, cost)));
        }
        let changes = self.own_changes();
        // A cost of zero needs no slot, so the key's 20 are not surveyed.
        let room = match (cost > 0).then(|| table.wait_for_room(tag, self)).flatten() {
            Some(until_free) if self.bends() => self.peek_at_displacing(tag, until_free)?,
            Some(until_free) => Err(until_free),
            None => Ok(Debt::NONE),
        };
        let why = room.err().map(NoSlot::Full).or_else(|| self.clock_behind(state.now, horizon));
        if let Some(why) = why.filter(|_| cost > 0) {
            return self.fall_back(why, cost, false);
        }
        let displaced = room.unwrap_or(Debt::NONE);
        if displaced == Debt::NONE && !self.has_unpaid_floors(state.now) {
            return Some(with_meter!(&rule, |meter| unspent(meter, state, cost)));
        }
        let start = self.start_of(tag, displaced)?;
        if self.own_changes() != changes || cost > start.rule.limit() {
            return None;
        }
        match start.wait {
            wait @ 1.. if cost > 0 => self.fall_back(NoSlot::Full(wait), cost, false),
            _ => Some(start.peek(cost)),
        }
    }

    /// Answers a key that is locked out, a cost of zero and one too large. None may take a slot.
    #[inline]
    pub(super) fn decide_before_lookup(self, tag: u64, cost: u64) -> Option<Decision> {
        if let Some(refusal) = self.locked_out(tag, cost) {
            return Some(refusal);
        }
        // An earlier attempt may have left the key pending under a larger burst. Only `update` ends that.
        if (1..=self.current_limit()).contains(&cost) || cost > 0 && self.0.region().table.has(tag)
        {
            return None;
        }
        // A racing quota change may have made room for the cost.
        Some(self.peek_quota(tag, cost)).filter(|decision| cost == 0 || !decision.is_allowed())
    }

    /// Repeats `attempt` on the key's cell until one counts. `None` if the key has no slot.
    pub(crate) fn update_if_present<T>(
        self,
        tag: u64,
        attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<T>,
    ) -> Option<T> {
        self.repeat_if_present(tag, false, attempt)
    }

    #[inline]
    fn repeat_if_present<T>(
        self,
        tag: u64,
        mut may_read_loosely: bool,
        mut attempt: impl FnMut(Snapshot<'_>, &Rule) -> Option<T>,
    ) -> Option<T> {
        loop {
            let found = self.0.region().table.find(tag)?;
            let time = self.time(None, may_read_loosely);
            if let Some(result) = self.with_snapshot(found, time, &mut attempt) {
                return Some(result);
            }
            may_read_loosely = false;
        }
    }
}
