//! The limiter whose budgets live in Redis.

use std::fmt;
use std::sync::Arc;

use super::keys::Digest;
use super::lease::Lessee;
use super::limit::Limit;
use super::rule::{Rule, Terms};
use super::wire::Operation;
use super::{Redis, RedisLedger};
use crate::{Algorithm, Decision, Error, Key, Quota};

/// A limiter that many processes share. It decides as a local [`Limiter`](crate::Limiter) does,
/// on the server's clock and to the microsecond. Clones are cheap.
///
/// A check never fails: when Redis does, the [`Outage`](super::Outage) policy decides. A call that
/// is dropped or misses its deadline is charged once or not at all.
///
/// ```no_run
/// use ratecell::Quota;
/// use ratecell::redis::Redis;
///
/// # async fn run() -> Result<(), ratecell::Error> {
/// let redis = Redis::connect("redis://127.0.0.1").await?;
/// let limiter = redis.limiter("api", Quota::per_minute(100)).build()?;
/// let decision = limiter.check("alice").await;
/// if let Some(wait) = decision.retry_after() {
///     println!("try again in {wait:?}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisLimiter {
    pub(super) limit: Arc<Limit>,
    pub(super) scope: Option<Digest>,
    pub(super) lessee: Option<Lessee>,
}

impl RedisLimiter {
    /// Spends one unit of `key`'s budget if it has one.
    pub async fn check(&self, key: impl Key) -> Decision {
        self.check_n(key, 1).await
    }

    /// Spends `cost` units, or none.
    pub async fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        let Some(lessee) = self.lessee.as_ref().filter(|lessee| lessee.can_hold(cost)) else {
            let key = self.redis_key(key);
            return self.limit.decide(&key, Operation::CHECK, cost, None).await;
        };
        let hash = lessee.hash(&key);
        if let Some(decision) = lessee.decide_at_once(&self.limit, hash, cost) {
            return decision;
        }
        let key = self.redis_key(key);
        lessee.fetch_and_decide(&self.limit, hash, &key, cost).await
    }

    /// What [`check`](Self::check) would answer. Nothing is spent.
    pub async fn peek(&self, key: impl Key) -> Decision {
        self.peek_n(key, 1).await
    }

    /// What [`check_n`](Self::check_n) would answer. Nothing is spent.
    pub async fn peek_n(&self, key: impl Key, cost: u64) -> Decision {
        let lessee = self.lessee.as_ref().filter(|lessee| lessee.can_hold(cost));
        if let Some(decision) =
            lessee.and_then(|lessee| lessee.peek(&self.limit, lessee.hash(&key), cost))
        {
            return decision;
        }
        let key = self.redis_key(key);
        self.limit.decide(&key, Operation::Peek, cost, None).await
    }

    /// Gives `key` its full budget back. Fails if Redis did not confirm it, and is safe to repeat.
    pub async fn reset(&self, key: impl Key) -> Result<(), Error> {
        if let Some(lessee) = &self.lessee {
            lessee.forfeit(lessee.hash(&key));
        }
        let key = self.redis_key(key);
        if let Some(local) = self.limit.fallback.local() {
            local.control()?.reset(&key);
        }
        let confirmation = self.limit.ask(&key, Operation::Reset, 0, None).await;
        self.limit.forget_denial(&key);
        confirmation.map(drop)
    }

    /// The handle for receipts and forced charges, which every algorithm has but the log.
    pub fn ledger(&self) -> Result<RedisLedger, Error> {
        RedisLedger::new(self.clone())
    }

    /// A limiter for another quota that shares this one's settings and local tables.
    ///
    /// The quota is part of each key's identity, so a client moved to another plan starts fresh.
    /// Under [`Outage::Local`](super::Outage::Local), a window's plans must keep its period.
    pub fn plan(&self, quota: Quota) -> Result<Self, Error> {
        let Limit { redis, prefix, rule, fallback, denials, built_at } = &*self.limit;
        let terms = Terms { quota, ..rule.terms };
        let limit = Limit {
            redis: redis.clone(),
            prefix: prefix.plan(quota),
            rule: Rule::new(terms)?,
            fallback: fallback.plan(terms)?,
            denials: denials.clone(),
            built_at: *built_at,
        };
        Ok(self.view(Arc::new(limit), self.scope))
    }

    /// This limiter's budgets within `scope`: those that
    /// [`RedisLimits::check_each`](super::RedisLimits::check_each) charges.
    ///
    /// The scope is part of each key's identity. A key without a scope is its own scope.
    pub fn scoped(&self, scope: impl Key) -> Self {
        self.view(Arc::clone(&self.limit), Some(Digest::of(scope)))
    }

    /// The name under which Redis keeps `key`'s state.
    pub fn redis_key(&self, key: impl Key) -> String {
        self.limit.prefix.key(self.scope, Digest::of(key))
    }

    /// The quota that all processes share.
    pub fn quota(&self) -> Quota {
        self.limit.rule.terms.quota
    }

    /// The algorithm that Redis runs.
    pub fn algorithm(&self) -> Algorithm {
        self.limit.rule.terms.algorithm
    }

    /// The connection.
    pub fn redis(&self) -> &Redis {
        &self.limit.redis
    }

    fn view(&self, limit: Arc<Limit>, scope: Option<Digest>) -> Self {
        let lessee = self.lessee.as_ref().map(|lessee| lessee.for_view(&limit, scope));
        Self { limit, scope, lessee }
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisLimiter")
            .field("prefix", &self.limit.prefix.as_str())
            .field("quota", &self.quota())
            .field("algorithm", &self.algorithm())
            .finish_non_exhaustive()
    }
}
