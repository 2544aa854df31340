//! Charges that can be put right afterwards.

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;

use super::keys::Digest;
use super::limit::Limit;
use super::parts::Part;
use super::wire::{Operation, Voucher};
use super::{Outage, RedisLimiter};
use crate::adjust::ranking::combined;
use crate::{Decision, Error, Key, Outcome, Receipt, Settlement};

/// Charges with a receipt, and forced charges. They always go to Redis, never to a lease.
///
/// ```no_run
/// # async fn run(limiter: ratecell::redis::RedisLimiter) -> Result<(), ratecell::Error> {
/// if let Ok(receipt) = limiter.ledger()?.charge("tenant", 4_000).await {
///     let tokens_used = 1_000;
///     receipt.settle(tokens_used).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RedisLedger(pub(super) RedisLimiter);

impl RedisLedger {
    /// Spends `cost` and returns a receipt for it, or returns the denial.
    pub async fn charge(&self, key: impl Key, cost: u64) -> Result<RedisReceipt, Decision> {
        let (RedisLimiter { limit, scope, .. }, key) = (&self.0, Digest::of(key));
        let mut part = Part::new(limit, scope.unwrap_or(key), key, Operation::Charge, cost);
        let decision = part.check_alone().await;
        part.receipt().ok_or(decision)
    }

    /// Spends `cost` whatever the balance, even into debt.
    ///
    /// In an outage it goes to the local limiter, if there is one, and is lost to Redis.
    pub async fn force(&self, key: impl Key, cost: u64) -> Decision {
        let (limit, key) = (&self.0.limit, self.0.redis_key(key));
        if let Ok(report) = limit.ask(&key, Operation::Force, cost).await {
            return limit.conclude(&key, &report);
        }
        limit.redis.link.count_degraded();
        match limit.fallback.limiter().map(|local| local.ledger()) {
            Some(Ok(ledger)) => ledger.force(&key, cost).degraded(),
            _ if limit.fallback.outage == Outage::Allow => limit.without_state(Outcome::Untracked),
            _ => limit.without_state(Outcome::Unavailable),
        }
    }
}

/// Where a charge went, and so where its refund goes.
pub(super) enum Payee {
    Redis(Arc<Limit>, Voucher),
    Local(Box<Receipt>),
    Nobody,
}

/// Proof of a charge, good for one refund or settlement. Dropping it keeps the charge.
pub struct RedisReceipt {
    pub(super) decision: Decision,
    pub(super) cost: u64,
    pub(super) key: String,
    pub(super) payee: Payee,
}

impl RedisReceipt {
    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// What was charged.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Gives the cost back, and returns how many whole units that was. The key ends no better off
    /// than if it had never been charged: what has been refilled since, or belongs to an earlier
    /// window, stays. A receipt from before a reset gives nothing.
    ///
    /// After an error the refund was made once or not at all.
    pub async fn refund(self) -> Result<u64, Error> {
        Ok(match self.settle(0).await? {
            Settlement::Refunded(units) => units,
            _ => 0,
        })
    }

    /// Refunds or force-charges the difference from the true `cost`.
    ///
    /// After an error the difference was moved once or not at all.
    pub async fn settle(self, cost: u64) -> Result<Settlement, Error> {
        let settlement = if cost > self.cost { Settlement::Charged } else { Settlement::Refunded };
        match self.payee {
            Payee::Redis(limit, voucher) if cost != self.cost => {
                let operation = if cost > self.cost {
                    Operation::Surcharge
                } else {
                    Operation::Refund(voucher)
                };
                let report = limit.ask(&self.key, operation, cost.abs_diff(self.cost)).await;
                limit.forget_denial(&self.key);
                Ok(settlement(report?.moved))
            }
            Payee::Local(receipt) => Ok(receipt.settle(cost)),
            _ => Ok(settlement(0)),
        }
    }
}

/// Proof of a charge to several [`RedisLimits`](super::RedisLimits), good for one refund or
/// settlement. Dropping it keeps the charges, and a log's stays in any case.
#[derive(Debug)]
pub struct RedisJointReceipt<const N: usize>(pub(super) [RedisReceipt; N]);

impl<const N: usize> RedisJointReceipt<N> {
    /// The decision that admitted the request.
    pub fn decision(&self) -> Decision {
        combined(self.0.iter().map(RedisReceipt::decision))
    }

    /// [Refunds](RedisReceipt::refund) every limit, and returns how many units each got back.
    pub async fn refund(self) -> Result<[u64; N], Error> {
        all_of(self.0.map(RedisReceipt::refund)).await
    }

    /// [Settles](RedisReceipt::settle) each limit to the true cost at its index. After an error,
    /// each was settled once or not at all.
    pub async fn settle(self, true_costs: [u64; N]) -> Result<[Settlement; N], Error> {
        let calls = self.0.into_iter().zip(true_costs).map(|(it, cost)| it.settle(cost));
        all_of(Vec::from_iter(calls)).await
    }
}

/// One call's failure does not cancel the others.
async fn all_of<T: Copy, const N: usize>(
    calls: impl IntoIterator<Item: Future<Output = Result<T, Error>>>,
) -> Result<[T; N], Error> {
    let results = join_all(calls).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| results[index]))
}

impl fmt::Debug for RedisReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisReceipt").field("cost", &self.cost).finish_non_exhaustive()
    }
}
