//! A policy's check, with its limits and its bans in Redis.
//!
//! The client's ban is one more key of the all-or-nothing group, so it costs no round trip of its
//! own. A denial takes a second one, to count towards a ban. What Redis says of a ban is kept in the
//! policy's own table, which decides while Redis does not.

use std::time::Duration;

use super::RedisPolicy;
use super::store::{limit_of, locate};
use crate::policy::ban::Bans;
use crate::policy::bill::{Confirmation, Settle};
use crate::policy::charge::Billing;
use crate::policy::judge::Pending;
use crate::policy::{Bill, Client, Request, Verdict};
use crate::redis::RedisReceipt;
use crate::redis::keys::Digest;
use crate::redis::ledger::Payee;
use crate::redis::parts::{Part, check_parts};
use crate::redis::wire::Operation;
use crate::time::{self, Ticks};

/// A policy that caches denials believes a ban for this long before it asks again.
const BAN_BELIEVED_FOR: Duration = Duration::from_secs(1);

impl RedisPolicy {
    pub(crate) async fn judge(&self, request: Request<'_>, billing: Billing) -> (Verdict, Bill) {
        let (client, mut pending) = (request.client, self.policy.begin());
        pending.select_limits(&request);
        let operation =
            if pending.needs_bill(billing) { Operation::Charge } else { Operation::CHECK };
        let receipts = self.ask(&mut pending, client, operation).await;
        let mut bill = Bill::default();
        if pending.0.is_allowed() {
            let items = receipts.into_iter().map(|(index, receipt)| pending.item(index, receipt));
            bill = Bill::of(items.collect());
        } else if let Some(bans) = pending.bans_to_strike().cloned()
            && let Some(ban) = strike(&bans, client).await
        {
            pending.note_ban(client, ban);
        }
        pending.report(client);
        (pending.0, bill)
    }

    /// Leaves the verdict in `pending`. If it admits, each receipt comes with its limit's index.
    pub(super) async fn ask(
        &self,
        pending: &mut Pending,
        client: Client<'_>,
        operation: Operation,
    ) -> Vec<(usize, RedisReceipt)> {
        let bans = pending.bans().map(|bans| &**bans);
        let mut ban = bans.and_then(|bans| bans.time_left(client));
        let is_believed = |bans: &Bans| {
            let may_believe = self.caches_denials && operation != Operation::Peek;
            may_believe && !bans.is_due_for_news(client, BAN_BELIEVED_FOR)
        };
        // Enforced limits are charged all or nothing, and each of the others on its own.
        let mut charges = Vec::from_iter(pending.handles(true));
        let enforced = charges.len();
        charges.extend(pending.handles(false));
        let mut answers = Vec::new();
        let is_known = charges.is_empty() || ban.is_some() && bans.is_some_and(is_believed);
        if !is_known {
            let digest = Digest::of(client);
            let part = |limit, operation, cost| Part::new(limit, digest, digest, operation, cost);
            let ban_part =
                bans.map(|bans| part(limit_of(bans.handle.as_ref()), Operation::Peek, 1));
            let limits =
                charges.iter().map(|&(_, it, cost)| part(limit_of(Some(it)), operation, cost));
            let mut parts: Vec<_> = ban_part.into_iter().chain(limits).collect();
            let first_limit = parts.len() - charges.len();
            let together = if operation == Operation::Peek { 0 } else { first_limit + enforced };
            check_parts(&mut parts, together).await;

            if let (Some(bans), Some(news)) =
                (bans, parts[0].decision.filter(|it| !it.is_degraded()))
            {
                let left = news.retry_after().map(time::ticks);
                if left.is_some() || ban.is_some() {
                    bans.set(client, left.unwrap_or(0));
                }
                ban = left;
            }
            let answer = |(index, part): (usize, Part<'_>)| (index, part.decision, part.receipt());
            let indices = charges.iter().map(|&(index, ..)| index);
            answers.extend(indices.zip(parts.drain(first_limit..)).map(answer));
        }
        answers.iter().for_each(|(index, decision, _)| pending.record(*index, *decision));
        if let Some(left) = ban {
            pending.refuse_as_banned(client, left);
        }
        pending.bind();
        answers.into_iter().filter_map(|(index, _, receipt)| Some((index, receipt?))).collect()
    }
}

/// Counts a denial. If the client is then banned, says for how long and whether this began it.
async fn strike(bans: &Bans, client: Client<'_>) -> Option<(Ticks, bool)> {
    let (limit, key) = locate(bans.handle.as_ref(), client);
    let report = limit.ask(&key, Operation::Force, 1).await.ok()?;
    let left = Some(time::ticks(report.figures(&limit.rule).reset_after)).filter(|&it| it > 0)?;
    bans.set(client, left);
    Some((left, report.moved > 0))
}

impl Settle for RedisReceipt {
    fn settle(self: Box<Self>, true_cost: u64) -> Option<Confirmation> {
        match self.payee {
            Payee::Redis(ref limit, _) => {
                // A failure is in `Redis::last_error`.
                let task = limit.redis.link.clone().start(Self::settle(*self, true_cost))?;
                Some(Box::pin(async move { _ = task.await }))
            }
            Payee::Local(receipt) => Settle::settle(receipt, true_cost),
            Payee::Nobody => None,
        }
    }
}
