//! Asking about several keys for one request: in one run of the script, or in turn if they lie apart.

use std::sync::Arc;

use futures_util::future::join_all;

use super::RedisReceipt;
use super::keys::Digest;
use super::ledger::Payee;
use super::limit::Limit;
use super::link::Call;
use super::report::Report;
use super::wire::{Operation, Reply, Request, Voucher};
use crate::adjust::joint::{self, MAX_LIMITS};
use crate::adjust::joint_receipt::charge_with_receipts;
use crate::{Algorithm, Decision};

/// One limit's share of a request.
pub(super) struct Part<'a> {
    pub limit: &'a Arc<Limit>,
    scope: Digest,
    pub key: String,
    /// A peek, a check or a charge.
    operation: Operation,
    pub cost: u64,
    /// Stays `None` if another limit refused before this one was asked.
    pub decision: Option<Decision>,
    /// What a refund needs, if Redis or the outage policy's limiter answered a charge.
    payee: Payee,
}

impl<'a> Part<'a> {
    pub fn new(
        limit: &'a Arc<Limit>,
        scope: Digest,
        key: Digest,
        operation: Operation,
        cost: u64,
    ) -> Self {
        let key = limit.prefix.key(Some(scope), key);
        Self { limit, scope, key, operation, cost, decision: None, payee: Payee::Nobody }
    }

    /// [`check_parts`] for a lone check or charge, which needs no list of parts.
    pub async fn check_alone(&mut self) -> Decision {
        self.decision = self.limit.recall_denial(&self.key, self.cost);
        if self.decision.is_none() {
            self.ask(self.operation).await;
        }
        if self.decision.is_none() {
            check_locally(&mut [self]);
            self.limit.redis.link.count_degraded();
        }
        self.decision.expect("no other limit can have refused first")
    }

    /// For a charge, once its whole group has been admitted.
    pub fn receipt(self) -> Option<RedisReceipt> {
        let is_charged = self.operation == Operation::Charge && self.is_allowed();
        let decision = self.decision.filter(|_| is_charged)?;
        Some(RedisReceipt { decision, cost: self.cost, key: self.key, payee: self.payee })
    }

    fn is_allowed(&self) -> bool {
        self.decision.is_some_and(|decision| decision.is_allowed())
    }

    fn is_log(&self) -> bool {
        self.limit.rule.settings.algorithm == Algorithm::SlidingWindowLog
    }

    fn request(&self, operation: Operation) -> Request<'_> {
        // A log gives no voucher.
        let is_unfit = operation == Operation::Charge && self.is_log();
        let operation = if is_unfit { Operation::CHECK } else { operation };
        self.limit.request(&self.key, operation, self.cost)
    }

    /// Sets the decision and the payee to Redis's, or to none.
    fn hear(&mut self, operation: Operation, report: Option<Report>) {
        self.decision = report.as_ref().map(|report| self.limit.conclude(&self.key, report));
        let voucher = report.as_ref().filter(|_| operation == Operation::Charge).map(Voucher::of);
        self.payee = voucher.map_or(Payee::Nobody, |it| Payee::Redis(Arc::clone(self.limit), it));
    }

    async fn ask(&mut self, operation: Operation) {
        let Request { key, operation, cost, .. } = self.request(operation);
        let report = self.limit.ask(key, operation, cost).await;
        self.hear(operation, report.ok());
    }
}

/// Charges the first `together` parts all or nothing, and each of the rest on its own.
///
/// The keys differ, and the limits share a connection. Scopes may differ only if all go together, or
/// all are peeks.
pub(super) async fn check_parts(parts: &mut [Part<'_>], together: usize) {
    for part in &mut *parts {
        part.decision = part.limit.recall_denial(&part.key, part.cost);
    }
    let (group, loners) = parts.split_at_mut(together);
    let group = if group.iter().any(|part| part.decision.is_some()) { &mut [] } else { group };
    let group_size = group.len();
    let loners = loners.iter_mut().filter(|part| part.decision.is_none());
    let mut open: Vec<&mut Part<'_>> = group.iter_mut().chain(loners).collect();
    let Some(link) = open.first().map(|part| &part.limit.redis.link) else { return };

    let lie_apart = open.iter().any(|part| part.scope != open[0].scope);
    if !(lie_apart && link.is_sharded()) {
        ask_at_once(&mut open, group_size).await;
    }
    // A server may have only now said that it is sharded, by refusing to run the call.
    if lie_apart && link.is_sharded() && open.iter().all(|part| part.decision.is_none()) {
        ask_in_turn(&mut open).await;
    }

    let (group, loners) = open.split_at_mut(group_size);
    let is_refused = group.iter().any(|part| part.decision.is_some() && !part.is_allowed());
    if !is_refused && group.iter().any(|part| part.decision.is_none()) {
        check_locally(group);
    }
    for part in loners.iter_mut().filter(|part| part.decision.is_none()) {
        if part.operation == Operation::Peek {
            part.decision = Some(part.limit.fall_back(&part.key, part.operation, part.cost));
        } else {
            check_locally(std::slice::from_mut(part));
        }
    }
    if open.iter().filter_map(|part| part.decision).any(|decision| decision.is_degraded()) {
        link.count_degraded();
    }
}

async fn ask_at_once(parts: &mut [&mut Part<'_>], together: usize) {
    let mut call = Call::default();
    for (index, part) in parts.iter().enumerate() {
        let group = if index == 0 { together.max(1) } else { 1 };
        part.request(part.operation).add_to(&mut call, group as u8);
    }
    let Ok(reply) = parts[0].limit.redis.link.run(call).await else { return };
    let mut reply = Reply::new(&reply);
    for part in parts {
        let request = part.request(part.operation);
        part.hear(request.operation, part.limit.read(&mut reply, &request).ok());
    }
}

/// Looks first, so that an ordinary denial writes nothing. Every process then charges in the same
/// order, so two racing requests meet at one key, and only one of them gives way.
async fn ask_in_turn(parts: &mut [&mut Part<'_>]) {
    join_all(parts.iter_mut().map(|part| part.ask(Operation::Peek))).await;
    if !parts.iter().all(|part| part.is_allowed() && part.operation != Operation::Peek) {
        return;
    }
    let mut order: Vec<&mut Part<'_>> = parts.iter_mut().map(|part| &mut **part).collect();
    // A log cannot refund, so it goes last.
    order.sort_by(|a, b| (a.is_log(), &a.key).cmp(&(b.is_log(), &b.key)));
    let mut charged: Vec<(&Part<'_>, Voucher)> = Vec::new();
    for part in order {
        part.ask(Operation::Charge).await;
        if !part.is_allowed() {
            for (Part { limit, key, cost, .. }, voucher) in charged {
                // If this fails too, the charge stays, which admits less and never more.
                let _ = limit.ask(key, Operation::Refund(voucher), *cost).await;
            }
            return;
        }
        if let Payee::Redis(_, voucher) = part.payee {
            charged.push((part, voucher));
        }
    }
}

/// All or nothing, by each limit's outage policy.
fn check_locally(group: &mut [&mut Part<'_>]) {
    // A policy's bans come on top of its limits.
    let (mut decisions, mut receipts) = ([None; MAX_LIMITS + 1], Vec::new());
    let (mut locals, mut indices) = (Vec::new(), Vec::new());
    for (index, part) in group.iter().enumerate() {
        match part.limit.local_judge(part.cost) {
            Ok(limiter) => {
                locals.push(joint::Part { limiter, key: &part.key, cost: part.cost });
                indices.push(index);
            }
            Err(decision) => decisions[index] = Some(decision),
        }
    }
    if !locals.is_empty() && decisions.iter().flatten().all(|decision| decision.is_allowed()) {
        let _ = charge_with_receipts(
            &locals,
            |local, decision| decisions[indices[local]] = Some(decision.degraded()),
            |local, receipt| receipts.push((indices[local], receipt)),
        );
    }
    for (part, decision) in group.iter_mut().zip(decisions) {
        // Whatever Redis took before it failed has been given back, or is lost.
        (part.decision, part.payee) = (decision, Payee::Nobody);
    }
    for (index, receipt) in receipts {
        group[index].payee = Payee::Local(Box::new(receipt));
    }
}
