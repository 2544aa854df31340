//! Leases: units are bought from Redis in blocks and spent in this process.
//!
//! A key has at most one [`Lease`] here, and only its balance ever changes. Whoever claims it may
//! top it up, once, by replacing it with a successor. So one call to Redis is in flight for a key,
//! and a unit enters a balance only after Redis has charged it.

mod block;

use std::sync::Arc;
use std::time::Duration;

use self::block::{Lease, Renewal};
use super::keys::Digest;
use super::limit::Limit;
use super::slots::Slots;
use super::wire::Operation;
use crate::setup::Capability;
use crate::{Decision, Error, Key};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(1);
const SHORTEST_LIFETIME: Duration = Duration::from_millis(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(3600);
/// By default an instance holds at most this fraction of a key's burst.
const DEFAULT_SHARE: u64 = 8;

/// How a limiter takes units from Redis ahead of need.
///
/// A block is sized to what the key has lately asked of this process, so a quiet key gets none.
/// The next is fetched in the background when a quarter is left. Units are paid for before they are
/// spent, so all instances together never admit more than Redis granted. With `M` for
/// [`max_units`](Self::max_units), exactness is given up in two ways, for each key and instance:
///
/// - **Stranded units.** Up to `M` are held where other instances cannot spend them, and they are
///   lost if they expire: at most `M` each [`lifetime`](Self::lifetime).
/// - **Extra burst.** Units can be spent later than Redis counted them, so any span of time may
///   see up to `M` more than the quota allows.
///
/// When Redis has no more for a key, it is asked again after a fiftieth of the lifetime at the
/// earliest, and `retry_after()` includes that. A decision made from a lease reports Redis's
/// balance as last seen, plus the lease's.
///
/// ```no_run
/// use ratecell::Quota;
/// use ratecell::redis::Leases;
///
/// # fn run(redis: ratecell::redis::Redis) -> Result<(), ratecell::Error> {
/// let leases = Leases::new().max_units(500);
/// let limiter = redis.limiter("api", Quota::per_second(50_000)).leases(leases).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Leases {
    max_units: Option<u64>,
    lifetime: Duration,
}

impl Leases {
    /// Leases of up to an eighth of the burst, which last a second.
    pub const fn new() -> Self {
        Self { max_units: None, lifetime: DEFAULT_LIFETIME }
    }

    /// The most units that this process holds for one key. A larger cost goes straight to Redis.
    pub const fn max_units(mut self, units: u64) -> Self {
        self.max_units = Some(units);
        self
    }

    /// How long a lease can be spent after it was last topped up.
    pub const fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }
}

impl Default for Leases {
    fn default() -> Self {
        Self::new()
    }
}

/// One plan's and scope's part of a limiter's table of leases.
#[derive(Clone)]
pub(super) struct LeasedKeys {
    table: Arc<Slots<Lease>>,
    settings: Leases,
    /// Tells this plan and scope from the others in the table.
    salt: u64,
    max_units: u64,
}

impl LeasedKeys {
    pub fn new(settings: Leases, limit: &Limit, capacity: usize) -> Result<Self, Error> {
        let Leases { max_units, lifetime } = settings;
        limit
            .rule
            .settings
            .algorithm
            .require(Capability::Leases)
            .map_err(|it| it.within("leases"))?;
        if max_units == Some(0) {
            return Err(Error::new("the leases' max_units is 0; it must be at least 1"));
        }
        if !(SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&lifetime) {
            return Err(Error::new(format!(
                "the leases' lifetime is {lifetime:?}; it must be 1 ms to an hour"
            )));
        }
        Ok(Self::within(Arc::new(Slots::new(capacity)?), settings, limit, None))
    }

    pub fn for_view(&self, limit: &Limit, scope: Option<Digest>) -> Self {
        Self::within(Arc::clone(&self.table), self.settings, limit, scope)
    }

    fn within(
        table: Arc<Slots<Lease>>,
        settings: Leases,
        limit: &Limit,
        scope: Option<Digest>,
    ) -> Self {
        let burst = limit.rule.limit;
        Self {
            salt: table.hash(&(limit.prefix.as_str(), scope.map_or(0, Digest::bits))),
            max_units: settings.max_units.unwrap_or(burst.div_ceil(DEFAULT_SHARE)).min(burst),
            table,
            settings,
        }
    }

    #[inline]
    pub fn can_hold(&self, cost: u64) -> bool {
        (1..=self.max_units).contains(&cost)
    }

    #[inline]
    pub fn hash(&self, key: &impl Key) -> u64 {
        self.table.hash(&(self.salt, key))
    }

    /// Admits from the key's lease, or repeats Redis's denial.
    #[inline]
    pub fn decide_at_once(&self, limit: &Arc<Limit>, hash: u64, cost: u64) -> Option<Decision> {
        let now = limit.redis.now();
        self.table.read(hash, now, |lease| {
            let Some(left) = lease.spend(cost, now) else {
                return lease.denial(limit, cost, now);
            };
            if lease.runs_low(left) {
                self.top_up_in_background(limit, lease, now);
            }
            Some(lease.admission(left, now))
        })
    }

    /// What the key's lease would answer.
    pub fn peek(&self, limit: &Limit, hash: u64, cost: u64) -> Option<Decision> {
        let now = limit.redis.now();
        self.table.read(hash, now, |lease| {
            let left = lease.balance(now);
            if cost <= left {
                Some(lease.admission(left, now))
            } else {
                lease.denial(limit, cost, now)
            }
        })
    }

    /// For a request that the lease does not cover. It waits for another's top-up at most once.
    pub async fn fetch_and_decide(
        &self,
        limit: &Arc<Limit>,
        hash: u64,
        key: &str,
        cost: u64,
    ) -> Decision {
        let mut has_waited = false;
        while limit.redis.link.reaches(key) && limit.recall_denial(key, cost).is_none() {
            let now = limit.redis.now();
            let empty = || Lease::empty(hash, key, now, self.settings.lifetime);
            let Some(lease) = self.table.get_or_insert(hash, now, empty) else { break };
            if let Some(renewal) = self.claim(limit, &lease, now) {
                // In a task, so that the block is not lost if this caller goes away.
                let task = limit.redis.link.runtime.spawn(renewal.run(cost));
                let decision = task.await.ok().flatten();
                return decision
                    .unwrap_or_else(|| limit.decide_locally(key, Operation::CHECK, cost));
            }
            if lease.is_claimed() && !has_waited {
                has_waited = true;
                lease.replaced().await;
            } else if lease.balance(now) < cost {
                lease.note_demand(cost);
                break;
            }
            if let Some(decision) = self.decide_at_once(limit, hash, cost) {
                return decision;
            }
        }
        limit.decide(key, Operation::CHECK, cost).await
    }

    pub fn forfeit(&self, hash: u64) {
        self.table.remove(hash);
    }

    #[cold]
    fn top_up_in_background(&self, limit: &Arc<Limit>, lease: &Arc<Lease>, now: u64) {
        if let Some(renewal) = self.claim(limit, lease, now) {
            limit.redis.link.runtime.spawn(renewal.run(0));
        }
    }

    /// The right to top up, if the key's demand calls for it and nobody else has it.
    fn claim(&self, limit: &Arc<Limit>, lease: &Arc<Lease>, now: u64) -> Option<Renewal> {
        let demand = lease.demand(now);
        let extra = demand.min(self.max_units).saturating_sub(lease.balance(now));
        (extra > 0).then(|| Renewal::claim(&self.table, limit, lease, demand, extra))?
    }
}
