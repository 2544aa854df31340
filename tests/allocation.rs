//! All memory is allocated by `build()`. A binary of its own, because it replaces the allocator.

use std::hint::black_box;
use std::net::IpAddr;
use std::time::Duration;

use allocation_counter::measure;
use ratecell::key::{Hashed, IpPrefix};
use ratecell::{Algorithm, Builder, Decision, Limiter, Limits, Lockout, ManualClock, Outcome};
use ratecell::{Quota, WhenFull};

const MINUTE: Duration = Duration::from_secs(60);

fn builders(capacity: usize) -> Vec<Builder> {
    let base = Limiter::builder(Quota::per_minute(6), capacity);
    let mut builders: Vec<_> = Algorithm::ALL.iter().map(|&a| base.clone().algorithm(a)).collect();
    builders.extend([
        base.clone().algorithm(Algorithm::TokenBucket).refill_every(MINUTE),
        base.clone().algorithm(Algorithm::SlidingWindowCounter).sub_buckets(6),
        base.clone().when_full(WhenFull::Allow),
        base.clone().when_full(WhenFull::Shared(Quota::per_minute(9))),
        base.lockout(Lockout::new(2, MINUTE, MINUTE)),
    ]);
    builders
}

fn read(d: Decision) {
    black_box((d.remaining(), d.retry_after(), d.reset_after(), d.next_unit_after(), d.delay()));
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(measure(|| drop(black_box(Box::new(1)))).count_total, 1);
}

#[test]
fn no_path_through_a_check_allocates() {
    let mut seen = Vec::with_capacity(16);
    for builder in builders(4) {
        let clock = ManualClock::new();
        let limiter = builder.clock(clock.clone()).build().unwrap();
        for round in 0..3 {
            let counted = measure(|| {
                for (key, cost) in (0..1_000).flat_map(|key| [0, 4, 4, 4, 4, 7].map(|c| (key, c))) {
                    read(limiter.peek_n((round, key), cost));
                    let decision = limiter.check_n((round, key), cost);
                    read(decision);
                    if !seen.contains(&decision.outcome()) {
                        seen.push(decision.outcome());
                    }
                }
            });
            assert_eq!(counted.count_total, 0, "{limiter:?}");
            clock.advance(3 * MINUTE);
        }
    }
    use Outcome::*;
    for outcome in [Allowed, Limited, CostTooLarge, TableFull, Untracked, LockedOut] {
        assert!(seen.contains(&outcome), "{outcome:?} was never reached");
    }
}

#[test]
fn no_key_or_batch_allocates_even_on_a_threads_first_check() {
    let long = "k".repeat(10_000);
    let address: IpAddr = "2001:db8::1".parse().unwrap();
    for builder in builders(1_000) {
        let limiter = builder.build().unwrap();
        let checks = || {
            read(limiter.check(&long));
            read(limiter.check((address, IpPrefix::client(address), long.as_bytes())));
            read(limiter.check(Hashed((&long, 'x'))));
            read(limiter.check_at(7, 1, limiter.now()));
            read(limiter.check_at(8, 1, std::time::SystemTime::now()));
            limiter.check_batch(0..500, |_, decision| read(decision));
            limiter.check_batch_n((0..500).map(|key| (key, 3)), |_, decision| read(decision));
        };
        let counted = std::thread::scope(|scope| scope.spawn(|| measure(checks)).join().unwrap());
        assert_eq!(counted.count_total, 0, "{limiter:?}");
    }
}

#[test]
fn receipts_reservations_resets_and_joint_checks_do_not_allocate() {
    for builder in builders(100) {
        let limiter = builder.adjustable().build().unwrap();
        let other = Limiter::builder(Quota::per_minute(3), 100).adjustable().build().unwrap();
        let limits = Limits::new([limiter.clone(), other]).unwrap();
        let (control, ledger, waiter) = (limiter.control(), limiter.ledger(), limiter.waiter());
        let joint_waiter = limits.waiter();
        let counted = measure(|| {
            if let Ok(waiter) = &joint_waiter {
                black_box(waiter.wait([(&"b", 1), (&"b", 2)], Duration::MAX).unwrap());
            }
            (0..9).for_each(|_| read(limits.check("joint")));
            control.as_ref().unwrap().reset("joint");
            if let Ok(ledger) = &ledger {
                black_box(ledger.charge("a", 2).unwrap().refund());
                black_box(ledger.charge("a", 2).unwrap().settle(3));
                read(ledger.force("a", 9));
            }
            if let Ok(waiter) = &waiter {
                let turn = waiter.reserve("a", 1, Duration::MAX);
                assert!(turn.is_ok() || !limiter.algorithm().is_bucket());
            }
        });
        assert_eq!(counted.count_total, 0, "{limiter:?}");
    }
}

#[test]
fn a_check_without_keys_does_not_allocate() {
    for &algorithm in Algorithm::ALL {
        let builder = Limiter::builder(Quota::per_minute(6), 1).algorithm(algorithm);
        let global = builder.build_global().unwrap();
        assert_eq!(measure(|| (0..9).for_each(|_| read(global.check()))).count_total, 0);
    }
}

#[test]
fn a_limiter_takes_no_more_than_it_reports_and_gives_it_all_back() {
    /// The handle and its settings, which do not grow with capacity.
    const BOOKKEEPING: u64 = 4_096;
    drop(Limiter::new(Quota::per_minute(6), 1)); // The system clock is set up once.
    for builder in builders(20_000) {
        for builder in [builder.clone(), builder.adjustable()] {
            let reported = builder.memory_bytes().unwrap() as u64;
            let counted = measure(|| drop(builder.clone().build().unwrap()));
            assert!(counted.bytes_max <= reported + BOOKKEEPING, "{counted:?} for {reported}");
            assert_eq!(counted.bytes_current, 0);
        }
    }
}

#[test]
fn permits_and_calendars_do_not_allocate() {
    let clock = ManualClock::new();
    let build = |quota| Limiter::builder(quota, 10).clock(clock.clone()).build().unwrap();
    let permits = build(Quota::in_flight(1, MINUTE)).ledger().unwrap();
    #[cfg(feature = "calendar")]
    let monthly = build(Quota::per_month(1).in_zone("Europe/Berlin").unwrap());
    let counted = measure(|| {
        let mut permit = permits.charge("ann", 1).unwrap();
        clock.advance(MINUTE);
        assert!(permit.renew());
        #[cfg(feature = "calendar")]
        read(monthly.billing_day(17).unwrap().check("ann"));
    });
    assert_eq!(counted.count_total, 0);
}

#[cfg(feature = "http")]
#[test]
fn the_fields_allocate_their_map_and_each_value_once_and_keep_nothing() {
    use ratecell::http::{Answer, Fields};

    let limiter =
        Limiter::builder(Quota::per_day(5_000), 10).clock(ManualClock::new()).build().unwrap();
    let answer =
        || drop(Answer::of_decision(&limiter.check("a"), limiter.quota(), Fields::default()));
    answer();
    let counted = measure(answer);
    // The map has its indices and its entries.
    assert_eq!((counted.count_total, counted.bytes_current), (2 + 5, 0));
}

#[cfg(feature = "policy")]
#[test]
fn a_policy_checks_several_limits_without_allocating() {
    use ratecell::policy::{Client, Limit, Mode, Policy, PolicyConfig, Tier};

    let limit = |name: &str, count| Limit::new(Quota::per_day(count)).named(name);
    let tier = Tier::new("free").limit(limit("a", 3)).limit(limit("b", 5));
    let config = PolicyConfig::new().tier(tier.limit(limit("c", 1).mode(Mode::Shadow)));
    let policy = Policy::new(config.ban(2, MINUTE, MINUTE)).unwrap();
    let check = |name: &str| drop(policy.check(Client::name(name).into()));
    check("the thread's first");
    assert_eq!(measure(|| (0..9).for_each(|_| check("ann"))).count_total, 0);
}
