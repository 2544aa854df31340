//! Charges that can be put right afterwards.

use std::fmt;
use std::sync::Arc;

use super::RedisLimiter;
use super::limit::Limit;
use super::outage::Fallback;
use super::wire::Operation;
use crate::{Algorithm, Decision, Error, Key, Outcome, Receipt, Settlement};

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
pub struct RedisLedger(RedisLimiter);

impl RedisLedger {
    pub(super) fn new(limiter: RedisLimiter) -> Result<Self, Error> {
        if limiter.algorithm() == Algorithm::SlidingWindowLog {
            return Err(Error::new(
                "a sliding window log has no refunds or forced charges; sliding-window-counter and gcra do",
            ));
        }
        Ok(Self(limiter))
    }

    /// Spends `cost` and returns a receipt for it, or returns the denial.
    pub async fn charge(&self, key: impl Key, cost: u64) -> Result<RedisReceipt, Decision> {
        let (limit, key) = (&self.0.limit, self.0.redis_key(key));
        if let Some(denial) = limit.recall_denial(&key, cost) {
            return Err(denial);
        }
        let (decision, payee) = match limit.ask(&key, Operation::CHECK, cost, None).await {
            Ok(report) => {
                let decision = limit.conclude(&key, &report);
                (decision, Payee::Redis { limit: Arc::clone(limit), key, charged_at: report.time })
            }
            Err(_) => charge_locally(limit, &key, cost),
        };
        if decision.is_allowed() {
            Ok(RedisReceipt { decision, cost, payee })
        } else {
            Err(decision)
        }
    }

    /// Spends `cost` whatever the balance, even into debt.
    ///
    /// In an outage it goes to the local limiter, if there is one, and is lost to Redis.
    pub async fn force(&self, key: impl Key, cost: u64) -> Decision {
        let (limit, key) = (&self.0.limit, self.0.redis_key(key));
        if let Ok(report) = limit.ask(&key, Operation::Force, cost, None).await {
            return limit.conclude(&key, &report);
        }
        match (&limit.fallback, limit.fallback.local().map(|local| local.ledger())) {
            (_, Some(Ok(ledger))) => ledger.force(&key, cost).degraded(),
            (Fallback::Allow, _) => limit.fallback.blind(limit.rule.limit, Outcome::Untracked),
            _ => limit.fallback.blind(limit.rule.limit, Outcome::Unavailable),
        }
    }
}

fn charge_locally(limit: &Limit, key: &str, cost: u64) -> (Decision, Payee) {
    let charge = match limit.fallback.judge(limit.rule.limit, cost).map(|local| local.ledger()) {
        Ok(Ok(ledger)) => ledger.charge(key, cost),
        Ok(Err(_)) => Err(limit.fallback.blind(limit.rule.limit, Outcome::Unavailable)),
        Err(decision) => Err(decision),
    };
    match charge {
        Ok(receipt) => (receipt.decision().degraded(), Payee::Local(Box::new(receipt))),
        Err(decision) => (decision.degraded(), Payee::Nobody),
    }
}

/// Where a charge went, and so where its refund goes.
enum Payee {
    Redis { limit: Arc<Limit>, key: String, charged_at: u64 },
    Local(Box<Receipt>),
    Nobody,
}

/// Proof of a charge, good for one refund or settlement. Dropping it keeps the charge.
pub struct RedisReceipt {
    decision: Decision,
    cost: u64,
    payee: Payee,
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

    /// Gives the cost back, up to a full bucket and nothing from an earlier window, and returns
    /// how many units that was.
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
            Payee::Redis { limit, key, charged_at } if cost != self.cost => {
                let operation = if cost > self.cost {
                    Operation::Force
                } else {
                    Operation::Refund { charged_at }
                };
                let report = limit.ask(&key, operation, cost.abs_diff(self.cost), None).await;
                limit.forget_denial(&key);
                Ok(settlement(report?.moved))
            }
            Payee::Local(receipt) => Ok(receipt.settle(cost)),
            _ => Ok(settlement(0)),
        }
    }
}

impl fmt::Debug for RedisReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisReceipt").field("cost", &self.cost).finish_non_exhaustive()
    }
}
