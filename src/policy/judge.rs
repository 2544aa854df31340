//! The three steps of a check: resolve the request to its limits, charge them, conclude.
//!
//! A shared store takes the middle step in its own way, and awaits it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;

use super::compiled::Compiled;
use super::layout::Access;
use super::verdict::{Entry, Findings};
use super::{Client, Mode, Request, Status, Verdict};
use crate::decision::Figures;
use crate::limiter::joint::{self, MAX_LIMITS, Part};
use crate::observe::{Counter, Observer};
use crate::{Decision, Outcome};

/// A request whose limits are known and not yet charged.
///
/// It is about a kilobyte, so each step works in place.
pub(crate) struct Pending(pub(super) Verdict);

/// One limit to charge in a shared store.
#[cfg(feature = "redis")]
pub(crate) struct Charge<'a> {
    pub(crate) index: usize,
    pub(crate) handle: &'a super::store::Handle,
    pub(crate) cost: u64,
    /// Enforced limits are charged all or nothing, and each of the others on its own.
    pub(crate) enforced: bool,
}

impl Pending {
    #[inline(always)]
    pub(super) fn new(policy: Guard<Arc<Compiled>>, request: &Request<'_>) -> Self {
        let (rule, other_rule, cost) = policy.rules_for(request);
        let findings = Findings {
            status: Status::Allowed,
            tier: policy.tier_for(request),
            rule,
            other_rule,
            cost: request.cost.unwrap_or(cost),
            entries: [Entry::default(); MAX_LIMITS],
            entry_count: 0,
            binding: None,
            new_ban: None,
            lacks_address: request.address.is_none() && !policy.lists.is_empty(),
        };
        Self(Verdict { policy, findings })
    }

    pub(super) fn select_limits(&mut self, request: &Request<'_>) {
        let Verdict { policy, findings } = &mut self.0;
        let tier_limits = policy.layout.tiers[findings.tier].limits.clone();
        let rule = findings.rule.map(|index| &policy.layout.rules[index]);
        findings.status = match request.address.and_then(|address| policy.access(address)) {
            Some(Access::Deny) => Status::Blocked,
            Some(Access::Allow) => Status::Exempt,
            None if request.exempt || tier_limits.is_empty() => Status::Exempt,
            None if rule.is_some_and(|rule| rule.exempt) => Status::Exempt,
            None => Status::Allowed,
        };
        if findings.status != Status::Allowed {
            return;
        }
        let rule_limits = rule.map_or(0..0, |rule| rule.limits.clone());
        // Nobody knows which reading of an ambiguous path the server takes, so it meets both.
        let other_limits = (findings.other_rule)
            .map(|index| policy.layout.rules[index].limits.clone())
            .filter(|other| {
                let all = tier_limits.clone().chain(rule_limits.clone()).chain(other.clone());
                policy.layout.check_together(all).is_ok()
            });
        for (limits, of_rule) in
            [(tier_limits, false), (rule_limits, true), (other_limits.unwrap_or(0..0), true)]
        {
            for limit in limits {
                let enforced = match policy.limits[limit].mode.get() {
                    Mode::Off => continue,
                    Mode::Enforce => true,
                    Mode::Shadow => false,
                    Mode::EnforcePercent(percent) => request.client.percentile() < percent,
                };
                findings.entries[findings.entry_count] =
                    Entry { limit: limit as u32, enforced, of_rule, decision: None };
                findings.entry_count += 1;
            }
        }
        // A ban acts through the enforced limits, so switching those off suspends it at once.
        if let Some(bans) = &policy.bans
            && findings.entries().iter().any(|entry| entry.enforced)
            && let Some(time_left) = bans.time_left(request.client)
        {
            findings.status = Status::Banned;
            for entry in findings.entries.iter_mut().filter(|entry| entry.enforced) {
                let quota = policy.layout.limits[entry.limit as usize].settings.quota;
                entry.decision = Some(locked_out(quota.burst_size(), time_left));
            }
        }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn charges(&self) -> impl Iterator<Item = Charge<'_>> {
        let Verdict { policy, findings } = &self.0;
        let open =
            findings.entries().iter().enumerate().filter(|_| findings.status == Status::Allowed);
        open.filter_map(|(index, entry)| {
            let handle = policy.limits[entry.limit as usize].handle()?;
            Some(Charge { index, handle, cost: findings.cost_of(entry), enforced: entry.enforced })
        })
    }

    #[cfg(feature = "redis")]
    pub(crate) fn record(&mut self, index: usize, decision: Decision) {
        self.0.findings.entries[index].decision = Some(decision);
    }

    /// A shadow limit is charged whatever the others say, so that it shows what it would do in
    /// their place.
    pub(super) fn charge_local_tables(&mut self, client: Client<'_>) {
        let Verdict { policy, findings } = &mut self.0;
        if findings.status != Status::Allowed {
            return;
        }
        let is_joint = findings.entries().iter().filter(|entry| entry.enforced).count() > 1;
        let mut parts: Option<[Part<'_>; MAX_LIMITS]> = None;
        let (mut entry_of_part, mut part_count) = ([0; MAX_LIMITS], 0);
        for index in 0..findings.entry_count {
            let entry = &findings.entries[index];
            let Some(table) = policy.limits[entry.limit as usize].table() else { continue };
            let cost = findings.cost_of(entry);
            if entry.enforced && is_joint {
                let part = Part { limiter: &table.limiter, key: &client, cost };
                parts.get_or_insert([part; MAX_LIMITS])[part_count] = part;
                entry_of_part[part_count] = index;
                part_count += 1;
            } else {
                findings.entries[index].decision = Some(table.check(client, cost));
            }
        }
        if let Some(parts) = &parts {
            let together = joint::check_all(&parts[..part_count], |part, decision| {
                findings.entries[entry_of_part[part]].decision = Some(decision);
            });
            if !together.is_allowed() {
                return;
            }
            for (part, &index) in parts[..part_count].iter().zip(&entry_of_part) {
                let entry = &mut findings.entries[index];
                let table = policy.limits[entry.limit as usize].table();
                entry.decision = (table.zip(entry.decision))
                    .map(|(table, decision)| table.pass_on(client, part.cost, decision));
            }
        }
    }

    pub(super) fn conclude(&mut self, client: Client<'_>, observer: Option<&Observer>) {
        let Verdict { policy, findings } = &mut self.0;
        if let Some((index, decision)) = binding(&findings.entries[..findings.entry_count]) {
            findings.binding = Some(index);
            findings.status = Status::of(decision);
            if decision.outcome() == Outcome::Limited && !decision.is_degraded() {
                findings.new_ban = policy.bans.as_ref().and_then(|bans| bans.strike(client));
            }
        }
        if let Some(observer) = observer {
            report(&self.0, client, observer);
        }
    }
}

fn locked_out(limit: u64, time_left: Duration) -> Decision {
    Decision::known(Figures {
        outcome: Outcome::LockedOut,
        limit,
        remaining: 0,
        retry_after: Some(time_left),
        reset_after: time_left,
        next_unit_after: time_left,
        delay: Duration::ZERO,
    })
}

/// The enforced entry that is worst for the client.
fn binding(entries: &[Entry]) -> Option<(usize, &Decision)> {
    let severity = |decision: &Decision| {
        let rank = match decision.outcome() {
            _ if decision.is_allowed() => 0,
            Outcome::CostTooLarge => 3,
            Outcome::Limited => 2,
            _ => 1,
        };
        (rank, decision.retry_after(), Reverse(decision.remaining()))
    };
    let enforced = entries.iter().enumerate().filter(|(_, entry)| entry.enforced);
    // `reduce`, because a lone limit then needs none of the divisions behind `severity`.
    enforced
        .filter_map(|(index, entry)| Some((index, entry.decision.as_ref()?)))
        .reduce(|worst, next| if severity(next.1) > severity(worst.1) { next } else { worst })
}

fn report(verdict: &Verdict, client: Client<'_>, observer: &Observer) {
    let Verdict { policy, findings } = verdict;
    for entry in findings.entries() {
        let counter = &policy.limits[entry.limit as usize].counter;
        match (counter, &entry.decision) {
            (Some(counter), Some(decision)) if entry.enforced => counter.record(decision),
            (Some(counter), Some(decision)) => counter.record_shadow(decision),
            _ => {}
        }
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
