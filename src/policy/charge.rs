//! The middle step of a check, for limits whose tables are in this process.
//!
//! The enforced limits are charged all or nothing. A shadow limit is charged whatever they say, so
//! that it shows what it would do in their place.

use super::bill::{Confirmation, Item, Settle};
use super::compiled::Compiled;
use super::judge::Pending;
use super::layout::LimitLayout;
use super::permits::Permits;
use super::succession::Generation;
use super::verdict::Findings;
use super::{Bill, Client, Request, Verdict};
use crate::adjust::joint::{self, MAX_LIMITS, Part};
use crate::adjust::joint_receipt::charge_with_receipts;
use crate::{Receipt, Settlement};

/// When a request gets a [`Bill`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Billing {
    Never,
    /// If one of its limits holds requests, or counts only some outcomes.
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    AsNeeded,
    Always,
}

/// A limit's index among those that apply, its table, and the cost.
type Open<'a> = (usize, &'a Generation, u64);

impl Pending {
    #[inline]
    pub(crate) fn needs_bill(&self, billing: Billing) -> bool {
        match billing {
            Billing::Never => false,
            Billing::AsNeeded => self.0.policy.has_bills && self.any_limit(LimitLayout::needs_bill),
            Billing::Always => true,
        }
    }

    /// Whether the plain [`charge`](Findings::charge) will not do.
    #[inline]
    pub(super) fn needs_receipts(&self, request: &Request<'_>, billing: Billing) -> bool {
        self.needs_bill(billing)
            || self.0.policy.has_permits && self.any_limit(LimitLayout::is_in_flight)
            || request.billing_day.is_some()
                && self.any_limit(|limit| limit.table.settings.quota.is_monthly())
    }

    #[inline]
    fn any_limit(&self, holds: impl Fn(&LimitLayout) -> bool) -> bool {
        let Verdict { policy, findings, .. } = &self.0;
        findings.applied().iter().any(|it| holds(&policy.layout.limits[it.limit as usize]))
    }

    pub(crate) fn item(&self, index: usize, receipt: impl Settle) -> Item {
        let applied = &self.0.findings.applied[index];
        let outcomes = self.0.policy.layout.limits[applied.limit as usize].outcomes.clone();
        Item { receipt: Box::new(receipt), outcomes, takes_cost: !applied.counts_requests }
    }

    #[inline(never)]
    pub(super) fn charge_with_receipts(&mut self, request: &Request<'_>, billing: Billing) -> Bill {
        let Request { client, billing_day, .. } = *request;
        let (policy, needs_bill) = (&**self.0.policy, self.needs_bill(billing));
        let [enforced, shadows] =
            [true, false].map(|it| Vec::from_iter(self.0.findings.tables(policy, it)));
        let (mut items, mut permits) = (Vec::new(), Vec::new());
        for group in enforced.chunks(MAX_LIMITS).chain(shadows.chunks(1)) {
            let limiters =
                Vec::from_iter(group.iter().map(|it| it.1.limiter.billed_on(billing_day)));
            let parts = (group.iter().zip(&limiters)).map(|(&(.., cost), limiter)| Part {
                limiter,
                key: &client,
                cost,
            });
            let mut receipts = [const { None }; MAX_LIMITS];
            let _ = charge_with_receipts(
                &Vec::from_iter(parts),
                |part, decision| self.0.findings.applied[group[part].0].decision = Some(decision),
                |part, receipt| receipts[part] = Some(receipt),
            );
            for (&(index, table, cost), receipt) in group.iter().zip(&mut receipts) {
                let Some(receipt) = receipt.take() else { break };
                let decision = self.0.findings.applied[index].decision.insert(receipt.decision());
                table.pass_on_billed(&client, cost, billing_day, decision);
                if receipt.is_permit() {
                    permits.push(receipt);
                } else if needs_bill {
                    items.push(self.item(index, LocalReceipt(receipt, table.clone(), billing_day)));
                }
            }
        }
        self.0.permits = Permits::of(permits);
        Bill::of(items)
    }
}

impl Findings {
    #[inline]
    pub(super) fn charge(&mut self, policy: &Compiled, client: Client<'_>) {
        if self.applied_count > 1 && self.tables(policy, true).nth(1).is_some() {
            self.charge_together(policy, client);
        }
        for index in 0..self.applied_count {
            let applied = &self.applied[index];
            if applied.decision.is_none()
                && let Some(table) = policy.limits[applied.limit as usize].state.table()
            {
                let cost = self.cost_of(applied);
                self.applied[index].decision = Some(table.generation.check(&client, cost));
            }
        }
    }

    /// The local limits that are enforced, or those that are not.
    pub(super) fn tables<'a>(
        &self,
        policy: &'a Compiled,
        enforced: bool,
    ) -> impl Iterator<Item = Open<'a>> {
        self.applied().iter().enumerate().filter_map(move |(index, applied)| {
            let table = policy.limits[applied.limit as usize].state.table()?;
            let is_wanted = applied.enforced == enforced;
            is_wanted.then(|| (index, &table.generation, self.cost_of(applied)))
        })
    }

    /// There is at least one limit to charge.
    #[inline(never)]
    fn charge_together(&mut self, policy: &Compiled, client: Client<'_>) {
        let mut enforced = self.tables(policy, true);
        let first = enforced.next().expect("there are several limits");
        let (mut open, mut count) = ([first; MAX_LIMITS], 1);
        for limit in enforced {
            (open[count], count) = (limit, count + 1);
        }
        let parts =
            open.map(|(_, table, cost)| Part { limiter: &table.limiter, key: &client, cost });
        let together = joint::check_all(&parts[..count], |part, decision| {
            self.applied[open[part].0].decision = Some(decision);
        });
        for &(index, table, cost) in open[..count].iter().filter(|_| together.is_allowed()) {
            let decision = self.applied[index].decision.as_mut();
            decision.into_iter().for_each(|decision| table.pass_on(&client, cost, decision));
        }
    }
}

/// A reload may replace the table before the bill is settled. A refund then stays behind, which errs
/// on the side of the limit.
struct LocalReceipt(Receipt, Generation, Option<u8>);

impl Settle for LocalReceipt {
    fn settle(self: Box<Self>, true_cost: u64) -> Option<Confirmation> {
        let Self(receipt, table, billing_day) = *self;
        let tag = receipt.tag;
        if let Settlement::Charged(more) = receipt.settle(true_cost) {
            table.heirs().for_each(|heir| _ = heir.billed_on(billing_day).force(tag, more));
        }
        None
    }
}
