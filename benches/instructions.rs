//! Fixed sequences of checks whose instructions `.ci/instructions` counts under callgrind.
//!
//! With no argument this lists the cases. Given one, it runs it and prints the number of checks
//! made inside `counted`, or nothing if this host cannot run it. The seed is fixed, and no case's
//! path through the code depends on how fast it runs. It uses no crate but this one, so that the
//! script can build it without the other benchmarks' dependencies.

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ratecell::{
    Algorithm, Builder, Clock, ClockSource, Key, Limiter, Limits, ManualClock, Outcome, Quota,
    WhenFull,
};

const KEYS: u64 = 1_000;
const PASSES: usize = 20;

/// Returns the number of checks counted.
type Case = fn() -> Option<usize>;

#[rustfmt::skip]
const CASES: [(&str, Case); 26] = [
    ("gcra-default-clock", default_clock),
    ("gcra", || algorithm(Algorithm::Gcra)),
    ("gcra-string", || known(frozen(roomy()), |index| format!("api-key-{index:024}"))),
    ("gcra-ip-address", || known(frozen(roomy()), |index| IpAddr::from(Ipv4Addr::from(index as u32)))),
    ("gcra-denied", denied),
    ("gcra-remaining", remaining),
    ("gcra-timestamp", timestamp),
    ("gcra-two-limits", || two_limits(frozen, roomy())),
    ("gcra-two-limits-denied", || two_limits(frozen, Quota::per_day(1))),
    ("gcra-two-limits-default-clock", two_limits_on_the_default_clock),
    ("two-limits-with-a-window", || two_limits(window_if_hourly, roomy())),
    ("gcra-batch", batch),
    ("gcra-new-key", || new_key(|builder| builder)),
    ("gcra-adjustable-new-key", || new_key(Builder::adjustable)),
    ("fixed-window-new-key", || new_key(|builder| builder.algorithm(Algorithm::FixedWindow))),
    ("gcra-flood", flood),
    ("gcra-known-in-a-flood", known_in_a_flood),
    ("gcra-table-full", table_full),
    ("gcra-adjustable", || known(frozen(roomy()).adjustable(), |index| index)),
    ("token-bucket", || algorithm(Algorithm::TokenBucket)),
    ("token-bucket-in-batches", token_bucket_in_batches),
    ("leaky-bucket", || algorithm(Algorithm::LeakyBucket)),
    ("fixed-window", || algorithm(Algorithm::FixedWindow)),
    ("sliding-window-counter", || algorithm(Algorithm::SlidingWindowCounter)),
    ("sliding-window-sub-buckets", sub_buckets),
    ("sliding-window-log", || algorithm(Algorithm::SlidingWindowLog)),
];

/// Callgrind counts only while this function is on the stack.
#[inline(never)]
fn counted(work: &dyn Fn() -> usize) -> usize {
    black_box(black_box(work)())
}

/// Counts passes over `keys`, in each of which `pass` must find every answer right.
fn count_passes<K>(keys: &[K], pass: impl Fn(&[K]) -> usize) -> Option<usize> {
    let checks = PASSES * keys.len();
    let right = counted(&|| (0..PASSES).map(|_| pass(black_box(keys))).sum());
    assert_eq!(right, checks, "some answers were wrong");
    Some(checks)
}

fn allowed<K: Key>(limiter: &Limiter, keys: &[K]) -> usize {
    let is_allowed = |key: &&K| limiter.check(*key).is_allowed();
    keys.iter().filter(is_allowed).count()
}

/// Allows every pass, and keeps a key in debt for longer than any run.
fn roomy() -> Quota {
    Quota::per_day(120)
}

fn seeded(quota: Quota) -> Builder {
    Limiter::builder(quota, KEYS as usize).seed(42)
}

fn frozen(quota: Quota) -> Builder {
    seeded(quota).clock(ManualClock::new())
}

/// A limiter that has seen each key once, and those keys.
fn filled<K: Key>(builder: Builder, key: fn(u64) -> K) -> (Limiter, Vec<K>) {
    let limiter = builder.build().expect("valid settings");
    let keys: Vec<K> = (0..KEYS).map(key).collect();
    assert_eq!(allowed(&limiter, &keys), keys.len());
    (limiter, keys)
}

fn known<K: Key>(builder: Builder, key: fn(u64) -> K) -> Option<usize> {
    let (limiter, keys) = filled(builder, key);
    count_passes(&keys, |keys| allowed(&limiter, keys))
}

fn algorithm(algorithm: Algorithm) -> Option<usize> {
    known(frozen(roomy()).algorithm(algorithm), |index| index)
}

fn token_bucket_in_batches() -> Option<usize> {
    let builder = frozen(roomy()).algorithm(Algorithm::TokenBucket);
    known(builder.refill_every(roomy().period() / 6), |index| index)
}

fn sub_buckets() -> Option<usize> {
    let builder = frozen(roomy()).algorithm(Algorithm::SlidingWindowCounter);
    known(builder.sub_buckets(6), |index| index)
}

/// On a real clock. Where that is the OS's, the count would be the C library's.
fn default_clock() -> Option<usize> {
    let (limiter, keys) = filled(seeded(roomy()), |index| index);
    if limiter.clock_source() != ClockSource::CpuCounter {
        return None;
    }
    count_passes(&keys, |keys| allowed(&limiter, keys))
}

fn denied() -> Option<usize> {
    let (limiter, keys) = filled(frozen(Quota::per_day(1)), |index| index);
    count_passes(&keys, |keys| keys.len() - allowed(&limiter, keys))
}

fn timestamp() -> Option<usize> {
    let (limiter, keys) = (frozen(roomy()).build().unwrap(), Vec::from_iter(0..KEYS));
    let stamp = limiter.clock().unix_time();
    assert_eq!(allowed(&limiter, &keys), keys.len());
    let is_allowed = |key: &&u64| limiter.check_at(*key, 1, black_box(stamp)).is_allowed();
    count_passes(&keys, |keys| keys.iter().filter(is_allowed).count())
}

fn remaining() -> Option<usize> {
    let (limiter, keys) = filled(frozen(roomy()), |index| index);
    count_passes(&keys, |keys| {
        keys.iter().filter(|&&key| limiter.check(key).remaining() > 0).count()
    })
}

/// Each key has spent a unit of both. `first` then has room for every pass, or for none.
fn two_limits(builder: fn(Quota) -> Builder, first: Quota) -> Option<usize> {
    let has_room = first == roomy();
    let [(first, keys), (second, _)] = [first, Quota::per_hour(60)]
        .map(|quota| filled(builder(quota).adjustable(), |index| index));
    let limits = Limits::new([first, second]).expect("two adjustable limiters");
    count_passes(&keys, |keys| {
        keys.iter().filter(|&&key| limits.check(key).is_allowed() == has_room).count()
    })
}

fn two_limits_on_the_default_clock() -> Option<usize> {
    (Clock::default().source() == ClockSource::CpuCounter).then(|| two_limits(seeded, roomy()))?
}

fn window_if_hourly(quota: Quota) -> Builder {
    let is_hourly = quota.period() == Duration::from_secs(3_600);
    frozen(quota).algorithm(if is_hourly { Algorithm::FixedWindow } else { Algorithm::Gcra })
}

fn batch() -> Option<usize> {
    let (limiter, keys) = filled(frozen(roomy()), |index| index);
    count_passes(&keys, |keys| {
        let mut allowed = 0;
        for batch in keys.chunks(64) {
            limiter.check_batch(batch, |_, decision| {
                allowed += usize::from(decision.is_allowed());
            });
        }
        allowed
    })
}

/// Each thousand keys arrive when the thousand before have gone idle.
fn new_key(configure: fn(Builder) -> Builder) -> Option<usize> {
    let clock = ManualClock::new();
    let builder = configure(seeded(Quota::per_second(1))).clock(clock.clone());
    let limiter = builder.build().expect("valid settings");
    let keys: Vec<u64> = (0..20 * KEYS).collect();
    let arrive = |keys: &[u64]| {
        clock.advance(Duration::from_secs(2));
        allowed(&limiter, keys)
    };
    let right = counted(&|| keys.chunks(KEYS as usize).map(arrive).sum());
    assert_eq!(right, keys.len(), "some answers were wrong");
    Some(right)
}

fn table_full() -> Option<usize> {
    let limiter = frozen(roomy()).when_full(WhenFull::Deny).build().expect("valid settings");
    // So many that no slot stays free.
    let fill: Vec<u64> = (KEYS..200 * KEYS).collect();
    allowed(&limiter, &fill);
    let keys: Vec<u64> = (0..KEYS).collect();
    count_passes(&keys, |keys| {
        let is_refused = |key: &&u64| limiter.check(**key).outcome() == Outcome::TableFull;
        keys.iter().filter(is_refused).count()
    })
}

/// Every slot is taken, and every floor has been raised.
fn flooded() -> Limiter {
    let limiter = frozen(roomy()).build().expect("valid settings");
    allowed(&limiter, &Vec::from_iter(u64::MAX - 100 * KEYS..u64::MAX));
    limiter
}

/// Each key displaces another.
fn flood() -> Option<usize> {
    let (limiter, keys) = (flooded(), Vec::from_iter(0..20 * KEYS));
    let right = counted(&|| keys.iter().filter(|&&key| limiter.check(key).began_in_debt()).count());
    assert_eq!(right, keys.len(), "some answers were wrong");
    Some(right)
}

/// Keys that came by displacing others.
fn known_in_a_flood() -> Option<usize> {
    let (limiter, keys) = (flooded(), Vec::from_iter(0..KEYS / 4));
    assert!(keys.iter().all(|&key| limiter.check_n(key, 30).began_in_debt()));
    count_passes(&keys, |keys| allowed(&limiter, keys))
}

fn main() {
    // `cargo bench` passes options of its own.
    let Some(wanted) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')) else {
        return CASES.iter().for_each(|(name, _)| println!("{name}"));
    };
    match CASES.iter().find(|(name, _)| *name == wanted) {
        Some((_, case)) => case().into_iter().for_each(|checks| println!("{checks}")),
        None => eprintln!("no case is called {wanted}"),
    }
}
