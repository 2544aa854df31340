//! The layer over a limiter or a policy on Redis.

use super::BoxFuture;
use super::backend::{Backend, Judgement, Remote};
use crate::policy::Request;
use crate::redis::{RedisLimiter, RedisPolicy};

impl Remote for RedisLimiter {
    fn judge<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Judgement> {
        Box::pin(async move {
            let decision = self.check_n(request.client, request.cost.unwrap_or(1)).await;
            Judgement::Single { quota: self.quota(), decision }
        })
    }
}

impl Remote for RedisPolicy {
    fn judge<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Judgement> {
        Box::pin(async move { Judgement::Policy(self.check(request).await) })
    }
}

impl From<RedisLimiter> for Backend {
    fn from(limiter: RedisLimiter) -> Self {
        let clock = limiter.redis().clock.clone();
        Self::remote_limiter(limiter, clock)
    }
}

impl From<RedisPolicy> for Backend {
    fn from(policy: RedisPolicy) -> Self {
        let clock = policy.redis().clock.clone();
        Self::remote_policy(policy, clock)
    }
}
