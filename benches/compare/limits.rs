//! Several limits on one request, beside peers that check one limit after another.
//!
//! A peer stops at its first denial, and leaves the limits before that one charged.

use std::num::NonZeroU32;

use ratecell::{GlobalLimiter, Limiter, Limits, Quota};

use crate::common::contenders::{Contender, Size, governor, governor_quota, quota_pool};
use crate::common::keys::{BenchKey, Popularity, Traffic};
use crate::common::load::{Load, Regime};
use crate::report::{bold, nanos, print_head, print_machine, print_row};
use crate::rounds::{Rounds, Schedule, lead};
use crate::variants::call;
use crate::{Options, Result};

const COLUMNS: [&str; 3] = ["ratecell", "governor-ahash", "quota"];
/// The 1,000 addresses lie in this many networks.
const NETWORKS: u64 = 64;

/// Takes the quota of the first limit. The others always have room.
type Build<K> = fn(Quota, Size) -> Box<dyn Contender<K>>;
type Measure = fn(Schedule) -> Vec<Rounds>;

const TWO: &[Build<u64>] = &[two_limits, two_governors, two_pools];
const THREE: &[Build<u64>] = &[three_limits, three_governors, three_pools];

#[rustfmt::skip]
const ROWS: &[(&str, Measure)] = {
    use Regime::{Denied, InDebt};
    &[
        ("Two limits, 1,000 keys",          |s| race(s, TWO, 1_000, InDebt, 1)),
        ("The same, 2 threads",             |s| race(s, TWO, 1_000, InDebt, 2)),
        ("Two limits, 100,000 keys",        |s| race(s, TWO, 100_000, InDebt, 1)),
        ("Two limits, denied by the first", |s| race(s, TWO, 1_000, Denied, 1)),
        ("Two limits, reading the remainder", |s| race(s, &[remainder_of_two, two_governors, two_pools], 1_000, InDebt, 1)),
        ("A bucket and a fixed window",     |s| race(s, &[bucket_and_window, two_governors, two_pools], 1_000, InDebt, 1)),
        ("Address, network and global, with costs", |s| race(s, THREE, 1_000, InDebt, 1)),
        #[cfg(feature = "policy")]
        ("A policy of one limit, 1,000 strings", |s| race(s, &[policy, one_governor], 1_000, InDebt, 1)),
    ]
};

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.0.into())?;
    let schedule = Schedule::new(options);
    print_machine(format!("Nanoseconds a request on each thread, {schedule}"));
    print_head([&["Workload"], &COLUMNS[..], &["Ratio"]].concat());
    for (name, measure) in rows {
        let times = measure(schedule);
        let cells =
            (0..COLUMNS.len()).map(|column| times.get(column).map(nanos).unwrap_or_default());
        print_row(name, cells.chain([bold(&lead(&times))]));
    }
    Ok(())
}

fn race<K: BenchKey>(
    schedule: Schedule,
    builds: &[Build<K>],
    keys: usize,
    regime: Regime,
    threads: usize,
) -> Vec<Rounds> {
    let traffic = Traffic::new(keys, Popularity::Uniform);
    let load = |(column, build): (_, &Build<K>)| {
        // The first key costs 1 in every row.
        let passed = build(Quota::per_day(6), Size::Holds(2)).check_each(&[K::nth(0); 10]);
        assert_eq!(passed, 6, "{column} should allow 6 of 10 requests at 6/day");
        Load::known_keys(column, build(regime.quota(), Size::Holds(keys)), &traffic, regime)
    };
    schedule.race(&Vec::from_iter(COLUMNS.into_iter().zip(builds).map(load)), threads)
}

fn roomy() -> Quota {
    Regime::InDebt.quota()
}

fn adjustable(quota: Quota, size: Size) -> Limiter {
    Limiter::builder(quota, size.keys()).adjustable().build().expect("valid settings")
}

fn pair(first: Quota, size: Size) -> Limits<2> {
    Limits::new([first, roomy()].map(|quota| adjustable(quota, size))).expect("two limiters")
}

fn two_limits(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    Box::new(pair(first, size))
}

impl Contender<u64> for Limits<2> {
    #[inline]
    fn check(&self, key: u64) -> bool {
        Limits::check(self, key).is_allowed()
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.check_n(key, cost.into()).is_allowed()
    }
}

/// The peers do not read theirs.
fn remainder_of_two(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    let limits = pair(first, size);
    call(move |key, cost| {
        let decision = limits.check_n(key, cost.into());
        std::hint::black_box(decision.remaining());
        decision.is_allowed()
    })
}

/// The peers have no window, and check two buckets.
fn bucket_and_window(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    let window = Limiter::builder(Quota::per_day(2_000_000_000), size.keys());
    let window = window.algorithm(ratecell::Algorithm::FixedWindow).adjustable().build();
    let limits = Limits::new([adjustable(first, size), window.expect("valid settings")]);
    Box::new(limits.expect("two limiters"))
}

struct InTurn<C>([C; 2]);

impl<C: Contender<u64>> Contender<u64> for InTurn<C> {
    #[inline]
    fn check(&self, key: u64) -> bool {
        self.0[0].check(key) && self.0[1].check(key)
    }

    fn charge(&self, key: u64, cost: u32) -> bool {
        self.0[0].charge(key, cost) && self.0[1].charge(key, cost)
    }
}

fn in_turn<C: Contender<u64> + 'static>(limiters: [C; 2]) -> Box<dyn Contender<u64>> {
    Box::new(InTurn(limiters))
}

fn two_governors(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    in_turn(
        [first, roomy()].map(|quota| governor::<u64, _>(quota, size, ahash::RandomState::new())),
    )
}

fn two_pools(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    in_turn([first, roomy()].map(|quota| quota_pool::<u64>(quota, size)))
}

/// A packet's network, and its cost from 1 to 8.
#[inline]
fn packet(address: u64, factor: u32) -> (u64, u32) {
    (address % NETWORKS, (1 + (address >> 61) as u32) * factor)
}

fn three_limits(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    let everybody = GlobalLimiter::new(roomy()).expect("a valid quota");
    let limits = Limits::new((adjustable(first, size), adjustable(roomy(), size), everybody));
    let limits = limits.expect("three limits");
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        let cost = cost.into();
        limits.check_each([(&address, cost), (&network, cost), (&(), cost)]).is_allowed()
    })
}

fn three_governors(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    let [addresses, networks] =
        [first, roomy()].map(|quota| governor::<u64, _>(quota, size, ahash::RandomState::new()));
    let everybody = governor::RateLimiter::direct(governor_quota(roomy()));
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        addresses.charge(address, cost)
            && networks.charge(network, cost)
            && matches!(everybody.check_n(NonZeroU32::new(cost).expect("a cost")), Ok(Ok(())))
    })
}

/// Only its pools refill by themselves, so the global limit is a pool with one key.
fn three_pools(first: Quota, size: Size) -> Box<dyn Contender<u64>> {
    let [addresses, networks, everybody] =
        [first, roomy(), roomy()].map(|quota| quota_pool::<u64>(quota, size));
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        addresses.charge(address, cost)
            && networks.charge(network, cost)
            && everybody.charge(0, cost)
    })
}

#[cfg(feature = "policy")]
fn policy(quota: Quota, size: Size) -> Box<dyn Contender<&'static String>> {
    use ratecell::policy::{Client, Limit, Policy, PolicyConfig, Request, Tier};

    let tier = Tier::new("free").limit(Limit::new(quota));
    let policy = Policy::new(PolicyConfig::new().capacity(size.keys()).tier(tier));
    let policy = policy.expect("a valid policy");
    call(move |key, cost| {
        policy.check(Request::new(Client::name(key)).cost(cost.into())).is_allowed()
    })
}

#[cfg(feature = "policy")]
fn one_governor(quota: Quota, size: Size) -> Box<dyn Contender<&'static String>> {
    crate::common::contenders::Library::GovernorAhash.build(quota, size)
}
