//! The other libraries, as contenders.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;

use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use ratecell::Quota;

use super::{Boxed, Contender, Entrant, Size};
use crate::harness::keys::BenchKey;
use crate::harness::load::Regime;

pub const GOVERNOR: &str = "governor";
pub const GOVERNOR_AHASH: &str = "governor-ahash";
pub const QUOTA: &str = "quota";
pub const RATE_NET: &str = "rate-net";
pub const NAMES: [&str; 4] = [GOVERNOR, GOVERNOR_AHASH, QUOTA, RATE_NET];

/// The plain check of each.
pub fn all<K: BenchKey>() -> [Entrant<K>; 4] {
    [
        Entrant::new(GOVERNOR, |quota, size| {
            Box::new(governor::<K, _>(quota, size, RandomState::new()))
        }),
        Entrant::new(GOVERNOR_AHASH, |quota, size| Box::new(fast_governor::<K>(quota, size))),
        Entrant::new(QUOTA, |quota, size| Box::new(quota_pool::<K>(quota, size))),
        Entrant::new(RATE_NET, |quota, size| {
            Box::new(rate_net(rate_net::Algorithm::default(), quota, size))
        }),
    ]
}

/// The plain checks of the named peers.
pub fn only<K: BenchKey>(names: &[&str]) -> impl Iterator<Item = Entrant<K>> {
    all().into_iter().filter(|entrant| names.contains(&entrant.name))
}

/// For a row in which ratecell has a handle on one key and looks nothing up. `governor` then needs
/// no map either, and runs as its limiter without keys.
pub fn for_one_key() -> impl Iterator<Item = Entrant> {
    let direct = Entrant::new(GOVERNOR, |quota, _| {
        Box::new(Direct([0, 1].map(|_| governor::RateLimiter::direct(governor_quota(quota)))))
    });
    [direct].into_iter().chain(only(&[GOVERNOR_AHASH, QUOTA, RATE_NET]))
}

/// The two fastest peers, checking one limit after another. The first limit has the quota, and the
/// second always has room.
pub fn two_limits() -> [Entrant; 2] {
    fn in_turn<C: Contender<u64> + 'static>(first: Quota, build: impl Fn(Quota) -> C) -> Boxed {
        Box::new(InTurn([first, Regime::InDebt.quota()].map(build)))
    }
    [
        Entrant::new(GOVERNOR_AHASH, |first, size| {
            in_turn(first, |it| fast_governor::<u64>(it, size))
        }),
        Entrant::new(QUOTA, |first, size| in_turn(first, |it| quota_pool::<u64>(it, size))),
    ]
}

/// Stops at the first denial, and leaves the limit before that one charged.
struct InTurn<C>([C; 2]);

impl<C: Contender<u64>> Contender<u64> for InTurn<C> {
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        self.0[0].check(key) && self.0[1].check(key)
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0[0].charge(key, cost) && self.0[1].charge(key, cost)
    }
}

/// A limiter for the key 0, and one for any other.
struct Direct([governor::DefaultDirectRateLimiter; 2]);

impl Contender<u64> for Direct {
    #[inline(always)]
    fn check(&self, key: u64) -> bool {
        self.0[usize::from(key != 0)].check().is_ok()
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        let cost = NonZeroU32::new(cost).expect("a cost above zero");
        matches!(self.0[usize::from(key != 0)].check_n(cost), Ok(Ok(())))
    }
}

/// The keys that a map makes room for when it is built.
fn reserved(size: Size) -> usize {
    match size {
        Size::GrowsTo(_) => 0,
        _ => size.keys(),
    }
}

fn narrow(units: u64) -> u32 {
    u32::try_from(units).expect("the peers count in 32 bits")
}

pub type Governor<K, S> = governor::RateLimiter<K, DashMapStateStore<K, S>, DefaultClock>;

pub fn governor_quota(quota: Quota) -> governor::Quota {
    let burst = NonZeroU32::new(narrow(quota.burst_size())).expect("a burst above zero");
    governor::Quota::with_period(quota.period() / narrow(quota.count()))
        .expect("an interval above zero")
        .allow_burst(burst)
}

pub fn fast_governor<K: BenchKey>(
    quota: Quota,
    size: Size,
) -> Governor<K::Owned, ahash::RandomState> {
    governor::<K, _>(quota, size, ahash::RandomState::new())
}

fn governor<K: BenchKey, S>(quota: Quota, size: Size, hasher: S) -> Governor<K::Owned, S>
where
    S: BuildHasher + Clone,
{
    let store = DashMapStateStore::with_capacity_and_hasher(reserved(size), hasher);
    governor::RateLimiter::new(governor_quota(quota), store, DefaultClock::default())
}

impl<K: BenchKey, S> Contender<K> for Governor<K::Owned, S>
where
    S: BuildHasher + Clone + Send + Sync,
{
    #[inline(always)]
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
    quota::QuotaPool::with_capacity(policy, quota.burst_size(), reserved(size))
}

/// `check` is the pool's fast form, which answers with a `bool` and nothing else.
impl<K: BenchKey> Contender<K> for quota::QuotaPool<K::Owned> {
    #[inline(always)]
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
    #[inline(always)]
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
