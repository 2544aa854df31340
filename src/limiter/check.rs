//! Checks and peeks.

use super::quick::Given;
use super::site::{denial, untouched};
use super::visit::{FirstTime, Unplaced, Visit};
use super::{Limiter, Shared};
use crate::algorithm::{Rule, State, with_meter};
use crate::table::Ring;
use crate::time::Ticks;
use crate::{Decision, Key, Moment};

/// A decision, and the time of the charge if one went to the key's own budget.
pub(super) type Spent = (Decision, Option<Ticks>);

impl Limiter {
    /// Spends one unit of the key's budget, if it has one.
    #[inline(always)]
    pub fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1)
    }

    /// Spends `cost` units, or none. A cost of zero always passes and stores nothing.
    #[inline(always)]
    pub fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.check_tag(self.hasher.hash(&key), cost, Given::NONE)
    }

    /// Reads the clock, for [`check_at`](Self::check_at).
    #[inline]
    pub fn now(&self) -> Moment {
        self.shared.timeline.moment()
    }

    /// [`check_n`](Self::check_n) with a time already read, so that many checks share one reading.
    ///
    /// A known key is admitted at that time, and its figures count from it. A denial or a new key
    /// reads the clock again, so an old reading never denies wrongly. It does date the charge
    /// early: in real time, a key can run ahead of its quota by the refill of the reading's age.
    ///
    /// ```
    /// # let limiter = ratecell::Limiter::new(ratecell::Quota::per_second(10), 100)?;
    /// let now = limiter.now();
    /// for sender in [7, 8, 7] {
    ///     assert!(limiter.check_at(sender, 1, now).is_allowed());
    /// }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    #[inline(always)]
    pub fn check_at(&self, key: impl Key, cost: u64, now: Moment) -> Decision {
        self.check_tag(self.hasher.hash(&key), cost, Given(self.shared.timeline.time_of(now)))
    }

    /// What [`check`](Self::check) would answer. Nothing is spent, so `remaining` is the balance now.
    #[inline]
    pub fn peek(&self, key: impl Key) -> Decision {
        self.peek_n(key, 1)
    }

    /// What [`check_n`](Self::check_n) would answer.
    #[inline]
    pub fn peek_n(&self, key: impl Key, cost: u64) -> Decision {
        self.peek_tag(self.hasher.hash(&key), cost)
    }

    #[inline(never)]
    pub(super) fn spend_unless_locked_out(&self, tag: u64, cost: u64) -> Spent {
        if let Some(refusal) = self.locked_out(tag, cost) {
            return (refusal, None);
        }
        let (decision, charged_at) = self.spend(tag, cost, FirstTime::Loose);
        (self.count_if_denied(tag, decision), charged_at)
    }

    #[inline(always)]
    pub(super) fn spend(&self, tag: u64, cost: u64, time: FirstTime) -> Spent {
        if cost.wrapping_sub(1) >= self.current_limit()
            && let Some(decision) = self.decide_without_slot(tag, cost)
        {
            return (decision, None);
        }
        let result = self.visit(
            tag,
            time,
            #[inline(always)]
            |Visit { site, rule, .. }| {
                let decision = with_meter!(rule, |meter| site.charge(meter, cost))?;
                Some((decision, decision.is_allowed().then_some(site.state.now)))
            },
        );
        result.unwrap_or_else(|why| (self.decide_unplaced(why, cost, true), None))
    }

    /// Answers a cost of zero or one too large, which must not give a key a slot.
    #[cold]
    pub(super) fn decide_without_slot(&self, tag: u64, cost: u64) -> Option<Decision> {
        // A first attempt may have claimed a slot under a larger burst. Only a visit frees it.
        if cost > 0 && self.shared.table.is_pending(tag) {
            return None;
        }
        // A racing quota change may have made room for the cost.
        Some(self.look(tag, cost)).filter(|decision| cost == 0 || !decision.is_allowed())
    }

    pub(super) fn peek_tag(&self, tag: u64, cost: u64) -> Decision {
        self.locked_out(tag, cost).unwrap_or_else(|| self.look(tag, cost))
    }

    /// A peek at the quota alone.
    pub(super) fn look(&self, tag: u64, cost: u64) -> Decision {
        let peek =
            |Visit { site, rule, .. }: Visit<'_>| with_meter!(rule, |meter| site.peek(meter, cost));
        self.visit_if_present(tag, FirstTime::Loose, peek)
            .unwrap_or_else(|| self.look_at_new(tag, cost))
    }

    fn look_at_new(&self, tag: u64, cost: u64) -> Decision {
        let shared @ Shared { table, timeline, .. } = &*self.shared;
        let (rule, horizon) = (self.current_rule(), table.horizon());
        let state = State { word: 0, ring: Ring::EMPTY, now: timeline.loose_now() };
        if cost > rule.limit() {
            return with_meter!(&rule, |meter| denial(meter, state, cost));
        }
        let why = match table.wait_for_room(tag, shared) {
            Some(wait) => Some(Unplaced::TableFull(wait)),
            None => (state.now < horizon && timeline.can_step_back())
                .then(|| Unplaced::ClockBehind(horizon - state.now)),
        };
        match why {
            Some(why) if cost > 0 => self.decide_unplaced(why, cost, false),
            _ => with_meter!(&rule, |meter| untouched(meter, state, cost)),
        }
    }
}
