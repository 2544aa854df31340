//! A policy whose limits live in Redis.

use std::fmt;
use std::sync::Arc;

use super::denials::Denials;
use super::joint::{Part, check_parts};
use super::keys::{Digest, Prefix};
use super::limit::Limit;
use super::outage::Fallback;
use super::rule::{Rule, Terms};
use super::{Outage, Redis};
use crate::Error;
use crate::policy::store::{Handle, Settings, Store};
use crate::policy::{Client, Mode, Policy, PolicyBuilder, PolicyConfig, Request, Verdict};

impl Redis {
    /// Starts a policy whose limits every process that uses the same `name` shares.
    ///
    /// `policy` is a [`PolicyConfig`], or a [`PolicyBuilder`] if there is to be an observer. Its
    /// clock is the connection's.
    pub fn policy(&self, name: &str, policy: impl Into<PolicyBuilder>) -> RedisPolicyBuilder {
        RedisPolicyBuilder {
            redis: self.clone(),
            name: name.to_owned(),
            policy: policy.into(),
            outage: Outage::default(),
            caches_denials: false,
        }
    }
}

impl From<PolicyConfig> for PolicyBuilder {
    fn from(config: PolicyConfig) -> Self {
        Policy::builder(config)
    }
}

/// A [`Policy`] whose limits live in Redis. A request costs one round trip, however many apply.
///
/// Bans and modes belong to each process. A limit's `capacity` and `when_full` apply to its tables
/// in this process, not to Redis.
///
/// ```no_run
/// use ratecell::Quota;
/// use ratecell::policy::{Client, Limit, PolicyConfig, Request, Tier};
///
/// # async fn run(redis: ratecell::redis::Redis) -> Result<(), ratecell::Error> {
/// let config = PolicyConfig::new().tier(Tier::new("free").limit(Limit::new(Quota::per_hour(100))));
/// let policy = redis.policy("api", config).build()?;
/// let verdict = policy.check(Request::new(Client::name("alice"))).await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RedisPolicy {
    policy: Policy,
    redis: Redis,
}

impl RedisPolicy {
    /// Judges a request and charges it if it passes.
    pub async fn check(&self, request: Request<'_>) -> Verdict {
        let mut pending = self.policy.resolve(&request);
        let mut charges: Vec<_> = pending.charges().collect();
        if !charges.is_empty() {
            charges.sort_by_key(|charge| !charge.enforced);
            let client = Digest::of(request.client);
            let mut parts: Vec<Part<'_>> = (charges.iter())
                .map(|charge| {
                    let limit = &Prepared::of(charge.handle).limit;
                    Part::new(limit, limit.prefix.key(None, client), charge.cost)
                })
                .collect();
            check_parts(&mut parts, charges.partition_point(|charge| charge.enforced)).await;
            let decided = charges
                .iter()
                .zip(parts)
                .filter_map(|(charge, part)| Some((charge.index, part.decision?)));
            for (index, decision) in decided.collect::<Vec<_>>() {
                pending.record(index, decision);
            }
        }
        self.policy.conclude(pending, &request)
    }

    /// Replaces the policy in this process. On an error the old one stays in force.
    ///
    /// A limit that keeps its name keeps each client's used units, up to its new burst. The call
    /// may scan local tables, so keep it off an async runtime's worker threads.
    pub fn reload(&self, config: PolicyConfig) -> Result<(), Error> {
        self.policy.reload(config)
    }

    /// Reloads from the file at `path` whenever it changes, as [`Policy::watch`] does.
    #[cfg(feature = "config")]
    pub fn watch(
        &self,
        path: impl Into<std::path::PathBuf>,
        interval: std::time::Duration,
        report: impl FnMut(Result<(), Error>) + Send + 'static,
    ) -> Result<crate::policy::Watcher, Error> {
        self.policy.watch(path, interval, report)
    }

    /// Switches a limit in this process, as [`Policy::set_mode`] does.
    pub fn set_mode(&self, limit: &str, mode: Mode) -> Result<(), Error> {
        self.policy.set_mode(limit, mode)
    }

    /// The present mode of the limit of this full name.
    pub fn mode(&self, limit: &str) -> Option<Mode> {
        self.policy.mode(limit)
    }

    /// Ends a client's ban in this process. Its debts stay.
    pub fn unban(&self, client: Client<'_>) {
        self.policy.unban(client);
    }

    /// The connection.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }
}

/// Builds a [`RedisPolicy`]. [`Redis::policy`] starts one.
#[must_use]
pub struct RedisPolicyBuilder {
    redis: Redis,
    name: String,
    policy: PolicyBuilder,
    outage: Outage,
    caches_denials: bool,
}

impl RedisPolicyBuilder {
    /// What decides when Redis does not. The default is local limiters with half of each quota.
    pub fn on_outage(mut self, outage: Outage) -> Self {
        self.outage = outage;
        self
    }

    /// Denies a client that Redis has denied until its wait is over, with no round trip.
    pub fn cache_denials(mut self) -> Self {
        self.caches_denials = true;
        self
    }

    /// Validates the policy and allocates its local tables. It does not call Redis.
    pub fn build(self) -> Result<RedisPolicy, Error> {
        let Self { redis, name, policy, outage, caches_denials } = self;
        let store = RedisStore {
            redis: redis.clone(),
            prefix: Prefix::new(&name)?,
            outage,
            caches_denials,
        };
        let policy = policy.clock(redis.clock.clone()).build_on(Arc::new(store))?;
        Ok(RedisPolicy { policy, redis })
    }
}

impl fmt::Debug for RedisPolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisPolicyBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

struct RedisStore {
    redis: Redis,
    prefix: Prefix,
    outage: Outage,
    caches_denials: bool,
}

struct Prepared {
    limit: Limit,
    settings: Settings,
}

impl Prepared {
    fn of(handle: &Handle) -> &Self {
        handle.downcast_ref().expect("a policy's handles all come from its own store")
    }
}

impl Store for RedisStore {
    fn prepare(
        &self,
        name: &str,
        settings: &Settings,
        previous: Option<&Handle>,
    ) -> Result<Handle, Error> {
        // The keys follow the name alone, since a process that has just started knows no other.
        let prefix = self.prefix.limit(name);
        let is_same = |old: &Prepared| old.limit.prefix == prefix && old.settings == *settings;
        if let Some(unchanged) = previous.filter(|previous| is_same(Prepared::of(previous))) {
            return Ok(Arc::clone(unchanged));
        }
        let Settings { quota, algorithm, capacity, when_full, refill_every, sub_buckets } =
            *settings;
        let terms = Terms { quota, algorithm, refill_every, sub_buckets };
        let rule = Rule::new(terms)?;
        let old = previous.and_then(|previous| Prepared::of(previous).limit.fallback.local());
        let fallback = Fallback::new(self.outage, terms, capacity, |local| {
            let local = local.clock(self.redis.clock.clone()).when_full(when_full);
            match old {
                Some(old) => local.succeeding(old),
                None => local,
            }
        })?;
        if let (Some(new), Some(old)) = (fallback.local(), old) {
            // So that a reload refills nobody during an outage either.
            new.inherit_debts(old);
        }
        let limit = Limit {
            redis: self.redis.clone(),
            prefix,
            rule,
            fallback,
            denials: self.caches_denials.then(|| Arc::new(Denials::new(capacity))),
            built_at: self.redis.now(),
        };
        Ok(Arc::new(Prepared { limit, settings: *settings }))
    }
}
