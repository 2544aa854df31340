//! This crate and its peers behind one trait, each set up the way that suits it best.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;

use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use ratecell::{Limiter, Quota};

use super::keys::BenchKey;

/// A keyed limiter under test. Every method answers whether the request was allowed.
pub trait Contender<K: Copy>: Send + Sync {
    fn check(&self, key: K) -> bool;

    /// Checks a cost above one. Used in set-up only.
    fn charge(&self, key: K, cost: u32) -> bool;

    /// Counts the allowed keys. This is the timed loop: it is compiled for each contender, so
    /// nobody pays for a virtual call per check.
    fn check_each(&self, keys: &[K]) -> usize {
        keys.iter().filter(|&&key| self.check(key)).count()
    }

    /// Forgets idle keys, where the limiter has a call for that.
    fn clean_up(&self) {}

    /// Returns spare memory, where the limiter has a call for that.
    fn shrink(&self) {}
}

/// What a contender is told about the number of keys.
#[derive(Clone, Copy)]
pub enum Size {
    /// This many keys will come, and all must be kept.
    Holds(usize),
    /// The same, but only `ratecell`, which has to, is told in advance.
    GrowsTo(usize),
    /// More keys will come; those that can should keep no more than this many.
    Bounded(usize),
}

impl Size {
    pub fn keys(self) -> usize {
        let (Self::Holds(keys) | Self::GrowsTo(keys) | Self::Bounded(keys)) = self;
        keys
    }

    fn reserved(self) -> usize {
        match self {
            Self::GrowsTo(_) => 0,
            _ => self.keys(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Library {
    Ratecell,
    Governor,
    GovernorAhash,
    Quota,
    RateNet,
}

impl Library {
    /// This crate first, then its peers.
    pub const ALL: [Self; 5] =
        [Self::Ratecell, Self::Governor, Self::GovernorAhash, Self::Quota, Self::RateNet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ratecell => "ratecell",
            Self::Governor => "governor",
            Self::GovernorAhash => "governor-ahash",
            Self::Quota => "quota",
            Self::RateNet => "rate-net",
        }
    }

    /// Call this on a thread that is not pinned: the peers take their shard counts from the
    /// number of cores that the calling thread may use.
    pub fn build<K: BenchKey>(self, quota: Quota, size: Size) -> Box<dyn Contender<K>> {
        match self {
            Self::Ratecell => Box::new(ratecell(quota, size)),
            Self::Governor => Box::new(governor::<K, _>(quota, size, RandomState::new())),
            Self::GovernorAhash => {
                Box::new(governor::<K, _>(quota, size, ahash::RandomState::new()))
            }
            Self::Quota => Box::new(quota_pool::<K>(quota, size)),
            Self::RateNet => Box::new(rate_net(rate_net::Algorithm::default(), quota, size)),
        }
    }
}

/// Panics unless a limiter made by `build` enforces its quota on each key apart. A workload in
/// which everything is allowed cannot show that.
pub fn assert_enforces<K: BenchKey>(name: &str, build: impl Fn(Quota) -> Box<dyn Contender<K>>) {
    let limiter = build(Quota::per_day(6));
    for key in [K::nth(0), K::nth(1)] {
        let allowed = limiter.check_each(&[key; 10]);
        assert_eq!(allowed, 6, "{name} should allow 6 of 10 requests at 6/day");
    }
}

fn narrow(units: u64) -> u32 {
    u32::try_from(units).expect("the peers count in 32 bits")
}

pub fn ratecell(quota: Quota, size: Size) -> Limiter {
    Limiter::new(quota, size.keys()).expect("a valid quota and capacity")
}

impl<K: BenchKey> Contender<K> for Limiter {
    #[inline]
    fn check(&self, key: K) -> bool {
        Limiter::check(self, key.owned()).is_allowed()
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        self.check_n(key.owned(), cost.into()).is_allowed()
    }
}

pub type Governor<K, S> = governor::RateLimiter<K, DashMapStateStore<K, S>, DefaultClock>;

pub fn governor_quota(quota: Quota) -> governor::Quota {
    let burst = NonZeroU32::new(narrow(quota.burst_size())).expect("a burst above zero");
    governor::Quota::with_period(quota.period() / narrow(quota.count()))
        .expect("an interval above zero")
        .allow_burst(burst)
}

pub fn governor<K: BenchKey, S>(quota: Quota, size: Size, hasher: S) -> Governor<K::Owned, S>
where
    S: BuildHasher + Clone,
{
    let store = DashMapStateStore::with_capacity_and_hasher(size.reserved(), hasher);
    governor::RateLimiter::new(governor_quota(quota), store, DefaultClock::default())
}

impl<K: BenchKey, S> Contender<K> for Governor<K::Owned, S>
where
    S: BuildHasher + Clone + Send + Sync,
{
    #[inline]
    fn check(&self, key: K) -> bool {
        self.check_key(key.owned()).is_ok()
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        let cost = NonZeroU32::new(cost).expect("a cost above zero");
        matches!(self.check_key_n(key.owned(), cost), Ok(Ok(())))
    }

    fn clean_up(&self) {
        self.retain_recent();
    }

    fn shrink(&self) {
        self.shrink_to_fit();
    }
}

pub fn quota_pool<K: BenchKey>(quota: Quota, size: Size) -> quota::QuotaPool<K::Owned> {
    let per_second = quota.count() as f64 / quota.period().as_secs_f64();
    let policy = quota::QuotaPolicy::new()
        .set_capacity(quota.burst_size() as f64)
        .set_refill_rate(quota::RefillRate::per_sec(per_second));
    quota::QuotaPool::with_capacity(policy, quota.burst_size(), size.reserved())
}

/// `check` is the pool's fast form, which answers with a `bool` and nothing else.
impl<K: BenchKey> Contender<K> for quota::QuotaPool<K::Owned> {
    #[inline]
    fn check(&self, key: K) -> bool {
        quota::QuotaPool::check(self, key.owned(), 1)
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        quota::QuotaPool::check(self, key.owned(), cost.into())
    }
}

pub fn rate_net(algorithm: rate_net::Algorithm, quota: Quota, size: Size) -> rate_net::RateLimiter {
    // Its cap reserves nothing and is split evenly between shards, so a cap of exactly the key
    // count would make the fuller shards evict. Room to spare costs it nothing.
    let cap = match size {
        Size::Bounded(keys) => keys,
        _ => (2 * size.keys()).max(rate_net::DEFAULT_MAX_KEYS),
    };
    rate_net::RateLimiter::builder()
        .algorithm(algorithm)
        .quota(narrow(quota.count()), quota.period())
        .burst(narrow(quota.burst_size()))
        .eviction(rate_net::Eviction::capacity(cap))
        .try_build()
        .expect("a quota that rate-net can hold")
}

impl<K: BenchKey> Contender<K> for rate_net::RateLimiter {
    #[inline]
    fn check(&self, key: K) -> bool {
        key.ask_rate_net(self, 1).is_allow()
    }

    fn charge(&self, key: K, cost: u32) -> bool {
        key.ask_rate_net(self, cost).is_allow()
    }

    fn clean_up(&self) {
        self.retain_recent();
    }

    fn shrink(&self) {
        self.shrink_to_fit();
    }
}
