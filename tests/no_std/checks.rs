//! What must hold with and without `std`.

use alloc::string::ToString;
use core::net::{IpAddr, Ipv4Addr};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use ratecell::key::stable_bytes;
use ratecell::{
    Algorithm, Builder, Clock, ErrorKind, Limiter, Limits, Lockout, ManualClock, Outcome, Quota,
    Settlement,
};

const QUOTA: Quota = Quota::per_minute(4);

pub fn run() {
    every_algorithm_admits_its_quota_and_recovers();
    a_function_can_be_the_clock();
    requests_bring_their_own_times();
    keys_take_over_the_slots_of_idle_ones();
    batches_and_plans_count_each_key();
    denials_lead_to_a_lockout();
    several_limits_are_charged_all_or_none();
    receipts_are_refunded_and_settled();
    permits_come_back_or_lapse();
    an_operator_resets_and_changes();
    quotas_and_keys_are_read_and_written();
}

fn builder(quota: Quota, clock: &ManualClock) -> Builder {
    Limiter::builder(quota, 100).clock(clock.clone()).seed(7)
}

fn adjustable(quota: Quota, clock: &ManualClock) -> Limiter {
    builder(quota, clock).adjustable().build().unwrap()
}

fn every_algorithm_admits_its_quota_and_recovers() {
    for &algorithm in Algorithm::ALL {
        let wait = Duration::from_secs(match algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => 15,
            Algorithm::FixedWindow | Algorithm::SlidingWindowLog => 60,
            // The next window, and then a quarter of it for one of the four to fade.
            Algorithm::SlidingWindowCounter => 75,
            // One sub-bucket more than the log.
            Algorithm::StrictWindow => 63,
            _ => panic!("{algorithm} needs its wait here"),
        });
        let clock = ManualClock::new();
        let limiter = builder(QUOTA, &clock).algorithm(algorithm).build().unwrap();
        let answers =
            [(); 5].map(|()| limiter.check("ann")).map(|it| (it.is_allowed(), it.remaining()));
        assert_eq!(
            answers,
            [(true, 3), (true, 2), (true, 1), (true, 0), (false, 0)],
            "{algorithm}"
        );
        assert_eq!(limiter.peek("ann").retry_after(), Some(wait), "{algorithm}");
        assert!(limiter.check("bob").is_allowed(), "{algorithm}");

        clock.advance(wait - Duration::from_nanos(1));
        assert!(!limiter.check("ann").is_allowed(), "{algorithm}");
        clock.advance(Duration::from_nanos(1));
        assert!(limiter.check("ann").is_allowed(), "{algorithm}");
    }
}

fn a_function_can_be_the_clock() {
    // Relaxed, throughout: there is one thread.
    static SECONDS_SINCE_BOOT: AtomicU64 = AtomicU64::new(0);
    let clock = Clock::from_fn(|| Duration::from_secs(SECONDS_SINCE_BOOT.load(Relaxed)));
    let limiter = Limiter::builder(QUOTA, 1).clock(clock).seed(7).build_global().unwrap();
    assert!(limiter.check_n(4).is_allowed());
    assert_eq!(limiter.check().outcome(), Outcome::Limited);
    SECONDS_SINCE_BOOT.store(30, Relaxed);
    assert_eq!(limiter.peek().remaining(), 2);
}

fn requests_bring_their_own_times() {
    let clock = ManualClock::new();
    let limits = Limits::new([(); 2].map(|()| adjustable(QUOTA, &clock))).unwrap();
    let (start, minute) = (clock.now(), Duration::from_secs(60));
    clock.advance(2 * minute);
    let passed =
        [0, 1, 2, 60].map(|at| limits.check_at("ann", 4, start + at * minute).is_allowed());
    assert_eq!(passed, [true, true, true, false]);
}

fn keys_take_over_the_slots_of_idle_ones() {
    let clock = ManualClock::new();
    let limiter = builder(QUOTA, &clock).build().unwrap();
    for round in 0..500 {
        (0..100).for_each(|key| assert_eq!(limiter.check((round, key)).remaining(), 3));
        assert_eq!(limiter.keys_in_debt(), 100);
        clock.advance(QUOTA.period());
    }
}

fn batches_and_plans_count_each_key() {
    let limiter = builder(QUOTA, &ManualClock::new()).build().unwrap();
    let mut passed = [false; 3];
    limiter.check_batch_n([(7, 3), (8, 4), (7, 2)], |index, it| passed[index] = it.is_allowed());
    assert_eq!(passed, [true, true, false]);
    assert_eq!(limiter.plan(Quota::per_minute(100)).unwrap().check(7).remaining(), 99);
    assert_eq!(limiter.peek(7).remaining(), 1);
}

fn denials_lead_to_a_lockout() {
    let (clock, length) = (ManualClock::new(), Duration::from_secs(900));
    let limiter =
        builder(QUOTA, &clock).lockout(Lockout::new(2, QUOTA.period(), length)).build().unwrap();
    assert!(limiter.check_n("ann", 4).is_allowed());
    assert_eq!([(); 2].map(|()| limiter.check("ann").began_lockout()), [false, true]);
    clock.advance(length / 2);
    assert_eq!(limiter.check("ann").outcome(), Outcome::LockedOut);
    clock.advance(length / 2);
    assert!(limiter.check("ann").is_allowed());
}

fn several_limits_are_charged_all_or_none() {
    let clock = ManualClock::new();
    let users = adjustable(QUOTA, &clock);
    let all = builder(Quota::per_minute(6), &clock).build_global().unwrap();
    let limits = Limits::new((users.clone(), all.clone())).unwrap();
    assert!(limits.check_n("ann", 3).is_allowed());
    assert_eq!(limits.check_n("ann", 2).refused_by(), Some(0));
    assert_eq!(limits.check_n("bob", 4).refused_by(), Some(1));
    assert_eq!((users.peek("bob").remaining(), all.peek().remaining()), (4, 3));

    let receipt = limits.charge([(&"bob", 2), (&(), 3)]).unwrap();
    assert_eq!(all.peek().remaining(), 0);
    assert_eq!(receipt.refund(), [2, 3]);
    assert_eq!((users.peek("bob").remaining(), all.peek().remaining()), (4, 3));
}

fn receipts_are_refunded_and_settled() {
    let limiter = adjustable(Quota::per_day(100), &ManualClock::new());
    let ledger = limiter.ledger().unwrap();
    assert_eq!(ledger.charge("ann", 40).unwrap().refund(), 40);
    assert_eq!(ledger.charge("ann", 40).unwrap().settle(10), Settlement::Refunded(30));
    assert_eq!(ledger.charge("ann", 10).unwrap().settle(30), Settlement::Charged(20));
    assert_eq!(ledger.charge("ann", 61).unwrap_err().remaining(), 60);
    assert_eq!(ledger.force("ann", 65).overdraft(), 5);
}

fn permits_come_back_or_lapse() {
    let (clock, lease) = (ManualClock::new(), Duration::from_secs(10));
    for (quota, lapses) in [(Quota::at_once(1), false), (Quota::in_flight(1, lease), true)] {
        let limiter = adjustable(quota, &clock);
        let ledger = limiter.ledger().unwrap();
        assert_eq!(limiter.algorithm(), Algorithm::InFlight);
        let permit = ledger.charge("ann", 1).unwrap();
        assert!(ledger.charge("ann", 1).is_err());
        drop(permit);
        let _held = ledger.charge("ann", 1).unwrap();
        clock.advance(2 * lease);
        assert_eq!(ledger.charge("ann", 1).is_ok(), lapses);
    }
}

fn an_operator_resets_and_changes() {
    let limiter = adjustable(Quota::per_hour(100), &ManualClock::new());
    let control = limiter.control().unwrap();
    let remaining = || ["ann", "bob"].map(|key| limiter.peek(key).remaining());
    assert!(limiter.check_n("ann", 4).is_allowed() && limiter.check_n("bob", 7).is_allowed());
    control.set_quota(Quota::per_hour(10)).unwrap();
    assert_eq!(remaining(), [6, 3]);
    control.reset("ann");
    assert_eq!(remaining(), [10, 3]);
    control.clear();
    assert_eq!(remaining(), [10, 10]);
}

fn quotas_and_keys_are_read_and_written() {
    assert_eq!("4/min".parse(), Ok(QUOTA));
    assert_eq!(QUOTA.to_string(), "4/min");
    assert_eq!("4/mni".parse::<Quota>().unwrap_err().kind(), ErrorKind::Syntax);
    let address = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    assert_eq!(stable_bytes((-7, "ann", address)), b"i-7;s3:anna192.0.2.1/32;");
}
