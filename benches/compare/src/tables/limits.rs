//! Several limits on one request, beside peers that check one limit after another.
//!
//! A peer stops at its first denial, and leaves the limits before that one charged.

use std::num::NonZeroU32;

use ratecell::{GlobalLimiter, Limits, Quota};

use crate::contenders::current::ours::adjustable;
use crate::contenders::peers::{
    self, GOVERNOR_AHASH, QUOTA, fast_governor, governor_quota, quota_pool,
};
use crate::contenders::{Boxed, Contender, Entrant, OURS, Size, call, ours_beside};
use crate::harness::load::Regime;
use crate::harness::rounds::{Race, Schedule};
use crate::markdown::Comparison;
use crate::{Options, Result};

/// The 1,000 addresses lie in this many networks.
const NETWORKS: u64 = 64;

type Measure = fn(Schedule) -> Race;

/// The peers only check two buckets in the rows with the remainder and the window.
#[rustfmt::skip]
const ROWS: &[(&str, Measure)] = {
    use Regime::{Denied, InDebt};
    &[
        ("Two limits, 1,000 keys",            |s| s.known_keys(&two(), 1_000, InDebt, 1)),
        ("The same, 2 threads",               |s| s.known_keys(&two(), 1_000, InDebt, 2)),
        ("Two limits, 100,000 keys",          |s| s.known_keys(&two(), 100_000, InDebt, 1)),
        ("Two limits, denied by the first",   |s| s.known_keys(&two(), 1_000, Denied, 1)),
        ("Two limits, reading the remainder", |s| s.known_keys(&ours_beside!(two_limits_reading_remainder, peers::two_limits()), 1_000, InDebt, 1)),
        ("A bucket and a fixed window",       |s| s.known_keys(&ours_beside!(bucket_and_window, peers::two_limits()), 1_000, InDebt, 1)),
        ("Address, network and global, with costs", |s| s.known_keys(&three(), 1_000, InDebt, 1)),
        #[cfg(feature = "policy")]
        ("A policy of one limit, 1,000 strings", |s| s.known_keys(&ours_beside!(policy, peers::only(&[GOVERNOR_AHASH])), 1_000, InDebt, 1)),
    ]
};

pub fn print(options: &Options) -> Result {
    let rows = options.select(ROWS, |row| row.0.into())?;
    let (schedule, table) = (Schedule::new(options), Comparison::new(&[GOVERNOR_AHASH, QUOTA]));
    println!("Nanoseconds a request on each thread, {schedule}.\n");
    table.print_head(&["Workload"]);
    for (name, measure) in rows {
        table.print_row(name, &measure(schedule));
    }
    Ok(())
}

fn two() -> Vec<Entrant> {
    ours_beside!(two_limits, peers::two_limits())
}

/// Each takes the quota of the first limit. The other limits always have room.
fn three() -> [Entrant; 3] {
    [
        Entrant::new(OURS, three_limits),
        Entrant::new(GOVERNOR_AHASH, three_governors),
        Entrant::new(QUOTA, three_pools),
    ]
}

fn roomy() -> Quota {
    Regime::InDebt.quota()
}

/// A packet's network, and its cost from 1 to 8. The two keys of `assert_enforces` cost 1.
#[inline]
fn packet(address: u64, factor: u32) -> (u64, u32) {
    (address % NETWORKS, (1 + (address >> 5) as u32 % 8) * factor)
}

fn three_limits(first: Quota, size: Size) -> Boxed {
    let everybody = GlobalLimiter::new(roomy()).expect("a valid quota");
    let limits = Limits::new((adjustable(first, size), adjustable(roomy(), size), everybody));
    let limits = limits.expect("three limits");
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        let cost = cost.into();
        limits.check_each([(&address, cost), (&network, cost), (&(), cost)]).is_allowed()
    })
}

fn three_governors(first: Quota, size: Size) -> Boxed {
    let [addresses, networks] = [first, roomy()].map(|quota| fast_governor::<u64>(quota, size));
    let everybody = governor::RateLimiter::direct(governor_quota(roomy()));
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        addresses.charge(address, cost)
            && networks.charge(network, cost)
            && matches!(everybody.check_n(NonZeroU32::new(cost).expect("a cost")), Ok(Ok(())))
    })
}

/// Only its pools refill by themselves, so the global limit is a pool with one key.
fn three_pools(first: Quota, size: Size) -> Boxed {
    let [addresses, networks, everybody] =
        [first, roomy(), roomy()].map(|quota| quota_pool::<u64>(quota, size));
    call(move |address, factor| {
        let (network, cost) = packet(address, factor);
        addresses.charge(address, cost)
            && networks.charge(network, cost)
            && everybody.charge(0, cost)
    })
}
