//! The layer over a limiter or a policy on Redis.

use super::BoxFuture;
use super::backend::{Backend, Judge, Judgement, Remote};
use crate::policy::charge::Billing;
use crate::policy::{Bill, Request};
use crate::redis::{RedisLimiter, RedisPolicy};
use crate::{Algorithm, Error};

impl Remote for RedisLimiter {
    fn judge<'a>(
        &'a self,
        request: Request<'a>,
        billing: Billing,
    ) -> BoxFuture<'a, (Judgement, Bill)> {
        Box::pin(async move {
            let (client, cost) = (request.client, request.cost.unwrap_or(1));
            let needs_bill =
                billing == Billing::Always || self.algorithm() == Algorithm::LeakyBucket;
            let (decision, bill) = match needs_bill.then(|| self.ledger()) {
                Some(Ok(ledger)) => match ledger.charge(client, cost).await {
                    Ok(receipt) => (receipt.decision(), Bill::single(receipt)),
                    Err(denial) => (denial, Bill::default()),
                },
                _ => (self.check_n(client, cost).await, Bill::default()),
            };
            (Judgement::Single { quota: self.quota(), decision }, bill)
        })
    }

    fn require_receipts(&self, _: bool) -> Result<(), Error> {
        self.ledger().map(drop)
    }
}

impl Remote for RedisPolicy {
    fn judge<'a>(
        &'a self,
        request: Request<'a>,
        billing: Billing,
    ) -> BoxFuture<'a, (Judgement, Bill)> {
        Box::pin(async move {
            let (verdict, bill) = Self::judge(self, request, billing).await;
            (Judgement::Policy(verdict), bill)
        })
    }

    fn require_receipts(&self, of_rules_too: bool) -> Result<(), Error> {
        self.policy.require_receipts(of_rules_too)
    }
}

impl From<RedisLimiter> for Backend {
    fn from(limiter: RedisLimiter) -> Self {
        let clock = limiter.redis().clock.clone();
        Self { judge: Judge::Remote(Box::new(limiter)), clock, is_policy: false }
    }
}

impl From<RedisPolicy> for Backend {
    fn from(policy: RedisPolicy) -> Self {
        let clock = policy.redis().clock.clone();
        Self { judge: Judge::Remote(Box::new(policy)), clock, is_policy: true }
    }
}
