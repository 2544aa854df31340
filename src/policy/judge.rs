//! The three steps of a check: resolve the request to its limits, charge them, conclude.
//!
//! A shared store takes the middle step in its own way, and awaits it.

use std::sync::Arc;

use arc_swap::Guard;

use super::ban::Bans;
use super::charge::Billing;
use super::compiled::Compiled;
use super::layout::Access;
use super::verdict::{AppliedLimit, Findings};
use super::{Bill, Client, Mode, Request, Status, Verdict};
use crate::adjust::joint::MAX_LIMITS;
use crate::adjust::ranking;
use crate::engine::lengthened;
use crate::observe::{Counter, Observer};
use crate::time::{self, Ticks};
use crate::{Decision, Outcome};

/// A request on its way to a verdict.
///
/// It is about a kilobyte, so each step works in place.
pub(crate) struct Pending(pub(crate) Verdict);

impl Pending {
    #[inline(always)]
    pub(super) fn new(policy: Guard<Arc<Compiled>>) -> Self {
        Self(Verdict {
            policy,
            findings: Findings {
                status: Status::Allowed,
                tier: 0,
                rule: None,
                cost: 1,
                applied: [AppliedLimit::default(); MAX_LIMITS],
                applied_count: 0,
                binding: None,
                new_ban: None,
                lacks_address: false,
            },
            permits: None,
        })
    }

    /// All three steps.
    #[inline]
    pub(crate) fn judge_locally(&mut self, request: &Request<'_>, billing: Billing) -> Bill {
        let (client, mut bill) = (request.client, Bill::default());
        self.select_limits(request);
        self.meet_ban(client);
        match self.0.findings.status {
            Status::Allowed if self.needs_receipts(request, billing) => {
                bill = self.charge_with_receipts(request, billing);
            }
            Status::Allowed => self.0.findings.charge(&self.0.policy, client),
            _ => {}
        }
        self.bind();
        if self.0.findings.status != Status::Allowed {
            (bill, self.0.permits) = (Bill::default(), None);
            if let Some(ban) = self.bans_to_strike().and_then(|bans| bans.strike(client)) {
                self.note_ban(client, ban);
            }
        }
        self.report(client);
        bill
    }

    /// The same, with nothing charged, counted or reported.
    pub(super) fn peek_locally(&mut self, request: &Request<'_>) {
        self.select_limits(request);
        let (policy, findings) = (&**self.0.policy, &mut self.0.findings);
        let tables = findings.tables(policy, true).chain(findings.tables(policy, false));
        for (index, table, cost) in Vec::from_iter(tables) {
            let limiter = table.limiter.billed_on(request.billing_day);
            findings.applied[index].decision = Some(limiter.peek_n(request.client, cost));
        }
        self.meet_ban(request.client);
        self.bind();
    }

    pub(crate) fn select_limits(&mut self, request: &Request<'_>) {
        let (policy, findings) = (&**self.0.policy, &mut self.0.findings);
        findings.tier = policy.tier_for(request);
        findings.lacks_address = request.address.is_none() && !policy.lists.is_empty();
        let access = request.address.and_then(|address| policy.access(address));
        let tier = &policy.layout.tiers[findings.tier];
        // Before the path is read, so that a blocked client cannot make work with a long one.
        if access == Some(Access::Deny) || tier.blocked {
            findings.status = Status::Blocked;
            return;
        }
        let (rules, cost) = policy.rules_for(request);
        (findings.rule, findings.cost) = (rules[0], request.cost.unwrap_or(cost));
        let strictest = findings.rule.map(|index| &policy.layout.rules[index]);
        if access.is_none() && strictest.is_some_and(|rule| rule.blocked) {
            findings.status = Status::Blocked;
            return;
        }

        let is_unlimited = tier.limits.is_empty();
        let rules = rules.iter().flatten().map(|&index| &policy.layout.rules[index]);
        let rules = rules.filter(|rule| !is_unlimited || rule.every_tier);
        if access.is_some()
            || request.exempt
            || strictest.is_some_and(|rule| rule.exempt)
            || (is_unlimited && rules.clone().next().is_none())
        {
            findings.status = Status::Exempt;
            return;
        }
        tier.limits.clone().for_each(|limit| findings.apply(policy, limit, false, request.client));
        for (nth, rule) in rules.enumerate() {
            // Any one rule was validated with the tier. Those of other readings join if they can.
            let so_far = findings.applied().iter().map(|applied| applied.limit as usize);
            if nth == 0 || policy.layout.check_together(so_far.chain(rule.limits.clone())).is_ok() {
                rule.limits.clone().for_each(|it| findings.apply(policy, it, true, request.client));
            }
        }
    }

    /// A ban acts through the enforced limits, so switching those off suspends it at once.
    #[inline]
    pub(crate) fn bans(&self) -> Option<&Arc<Bans>> {
        let is_enforced = || self.0.findings.applied().iter().any(|applied| applied.enforced);
        self.0.policy.bans.get().filter(|_| is_enforced())
    }

    #[inline]
    fn meet_ban(&mut self, client: Client<'_>) {
        if let Some(left) = self.bans().and_then(|bans| bans.time_left(client)) {
            self.refuse_as_banned(client, left);
        }
    }

    /// Each limit tells the later of the ban's end and its own wait.
    #[cold]
    pub(crate) fn refuse_as_banned(&mut self, client: Client<'_>, left: Ticks) {
        let (policy, findings) = (&**self.0.policy, &mut self.0.findings);
        let Some(bans) = policy.bans.get() else { return };
        findings.status = Status::Banned;
        for index in 0..findings.applied_count {
            let applied = findings.applied[index];
            let limit = &policy.layout.limits[applied.limit as usize];
            let own = match policy.limits[applied.limit as usize].state.table() {
                _ if !applied.enforced => None,
                Some(table) => {
                    Some(table.generation.limiter.peek_n(client, findings.cost_of(&applied)))
                }
                None => applied.decision.filter(|it| !it.is_degraded()).or_else(|| {
                    let burst = limit.table.settings.quota.burst_size();
                    let wait = bans.noted_wait(client, &limit.name);
                    Some(Decision::barred(Outcome::Limited, burst, wait))
                }),
            };
            findings.applied[index].decision =
                own.map(|own| lengthened(own, Outcome::LockedOut, left));
        }
    }

    /// Finds the decision that stands for the request.
    #[inline]
    pub(crate) fn bind(&mut self) {
        let findings = &mut self.0.findings;
        if let Some((index, decision)) = ranking::binding(findings.enforced_decisions()) {
            (findings.binding, findings.status) = (Some(index), Status::of(decision));
        }
        if self.0.policy.has_permits && findings.status == Status::Allowed {
            findings.bind_to_a_rate(&self.0.policy);
        }
    }

    /// Only a denial by a quota counts: a full table or an outage is no evidence against a client.
    pub(crate) fn bans_to_strike(&self) -> Option<&Arc<Bans>> {
        let counts = |it: &Decision| it.outcome() == Outcome::Limited && !it.is_degraded();
        let is_over = || self.0.findings.enforced_decisions().any(|(_, decision)| counts(decision));
        self.0.policy.bans.get().filter(|bans| bans.layout.is_automatic && is_over())
    }

    /// The denial has left the client banned for `left`.
    pub(crate) fn note_ban(&mut self, client: Client<'_>, (left, began): (Ticks, bool)) {
        let (policy, findings) = (&**self.0.policy, &mut self.0.findings);
        let Some(bans) = policy.bans.get() else { return };
        findings.new_ban = began.then(|| time::duration(left));
        for applied in findings.applied.iter_mut().filter(|applied| applied.enforced) {
            let limit = applied.limit as usize;
            let Some(decision) = &mut applied.decision else { continue };
            let Some(wait) = decision.retry_after() else { continue };
            if policy.limits[limit].state.handle().is_some() {
                bans.note_wait(client, &policy.layout.limits[limit].name, wait);
            }
            *decision = lengthened(*decision, decision.outcome(), left);
        }
    }

    #[inline]
    pub(crate) fn report(&self, client: Client<'_>) {
        if let Some(observer) = &self.0.policy.observer {
            report(&self.0, client, observer);
        }
    }
}

#[cfg(feature = "redis")]
impl Pending {
    /// The limits in a shared store that are enforced, or those that are not: each one's index
    /// among those that apply, its handle, and the cost.
    pub(crate) fn handles(
        &self,
        enforced: bool,
    ) -> impl Iterator<Item = (usize, &super::store::Handle, u64)> {
        let Verdict { policy, findings, .. } = &self.0;
        findings.applied().iter().enumerate().filter_map(move |(index, applied)| {
            let handle = policy.limits[applied.limit as usize].state.handle()?;
            (applied.enforced == enforced).then(|| (index, handle, findings.cost_of(applied)))
        })
    }

    pub(crate) fn record(&mut self, index: usize, decision: Option<Decision>) {
        self.0.findings.applied[index].decision = decision;
    }
}

impl Findings {
    #[inline]
    fn apply(&mut self, policy: &Compiled, limit: usize, of_rule: bool, client: Client<'_>) {
        let enforced = match policy.limits[limit].mode.get() {
            Mode::Off => return,
            Mode::Enforce => true,
            Mode::Shadow => false,
            Mode::EnforcePercent(percent) => client.percentile() < percent,
        };
        let counts_requests =
            of_rule || policy.has_permits && policy.layout.limits[limit].is_in_flight();
        self.applied[self.applied_count] =
            AppliedLimit { limit: limit as u32, enforced, counts_requests, decision: None };
        self.applied_count += 1;
    }

    /// A client can plan by what is left of a rate, and not by the permits free at one instant.
    #[inline(never)]
    fn bind_to_a_rate(&mut self, policy: &Compiled) {
        let limit = |index: usize| &policy.layout.limits[self.applied[index].limit as usize];
        let rates = self.enforced_decisions().filter(|&(index, _)| !limit(index).is_in_flight());
        self.binding = ranking::binding(rates).map(|(index, _)| index).or(self.binding);
    }

    fn enforced_decisions(&self) -> impl Iterator<Item = (usize, &Decision)> {
        let enforced = self.applied().iter().enumerate().filter(|(_, applied)| applied.enforced);
        enforced.filter_map(|(index, applied)| Some((index, applied.decision.as_ref()?)))
    }
}

fn report(verdict: &Verdict, client: Client<'_>, observer: &Observer) {
    let Verdict { policy, findings, .. } = verdict;
    for applied in findings.applied() {
        let counter = &policy.limits[applied.limit as usize].counter;
        match (counter, &applied.decision) {
            (Some(counter), Some(decision)) if applied.enforced => counter.record(decision),
            (Some(counter), Some(decision)) => counter.record_shadow(decision),
            _ => {}
        }
        applied.decision.iter().for_each(|it| observer.note_if_full(client.observed(), it));
    }
    let decision = verdict.binding();
    let count = |counter: &Counter| match decision {
        Some(decision) => counter.record(decision),
        None if findings.status == Status::Blocked => counter.record_blocked(),
        None => counter.record_allowed(),
    };
    count(&policy.tier_counters[findings.tier]);
    if let Some(rule) = findings.rule {
        count(&policy.rule_counters[rule]);
    }
    if let Some(decision) = decision {
        observer.record_client(client.observed(), decision);
    }
    if let Some(duration) = findings.new_ban {
        observer.record_ban(client.observed(), duration);
    }
}
