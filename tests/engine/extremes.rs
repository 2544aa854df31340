//! No input panics: a setting is refused, or it works.

use std::time::Duration;

use ratecell::{Algorithm, Decision, Limiter, Lockout, ManualClock, Quota};

use crate::support::*;

const NUMBERS: [u64; 8] = [0, 1, 3, 1_000_000_007, 1 << 32, 1 << 61, 1 << 63, u64::MAX];

fn durations() -> [Duration; 9] {
    let longest_in_nanos = Duration::from_nanos(u64::MAX);
    let years = |count: u32| count * 365 * DAY;
    [
        Duration::ZERO,
        NANO,
        7 * NANO,
        secs(1),
        years(1),
        years(5),
        years(18),
        longest_in_nanos,
        Duration::MAX,
    ]
}

fn quotas() -> impl Iterator<Item = Quota> {
    let rates =
        NUMBERS.into_iter().flat_map(|count| durations().map(|period| Quota::new(count, period)));
    rates.flat_map(|rate| NUMBERS.map(|burst| rate.burst(burst)))
}

/// Reads every figure, since the arithmetic happens in the accessors.
#[track_caller]
fn assert_coherent(decision: Decision) {
    let shown = format!("{:?}", figures(decision));
    assert!(decision.remaining() <= decision.limit(), "{shown}");
    assert!(decision.next_unit_after() <= decision.reset_after(), "{shown}");
    assert!(!(decision.is_allowed() && decision.retry_after().is_some()), "{shown}");
    assert_ne!(decision.retry_after(), Some(Duration::ZERO), "{shown}");
}

fn exercise(limiter: &Limiter, clock: &ManualClock) {
    let burst = limiter.quota().burst_size();
    for (key, time) in
        [START, Duration::ZERO, START + 3_650 * DAY, Duration::MAX].iter().enumerate()
    {
        clock.set(*time);
        let whole_burst = [(); 2].map(|()| limiter.check_n(key, burst).is_allowed());
        assert_eq!(whole_burst, [true, false], "{limiter:?} at {time:?}");
        for cost in NUMBERS {
            assert_coherent(limiter.peek_n("a", cost));
            assert_coherent(limiter.check_n("a", cost));
            if let Ok(waiter) = limiter.waiter() {
                drop(waiter.reserve("a", cost, Duration::MAX));
            }
            if let Ok(ledger) = limiter.ledger() {
                let _ = ledger.charge("b", 1).map(|receipt| receipt.settle(cost));
                assert_coherent(ledger.force("a", cost));
            }
        }
    }
}

#[test]
fn an_extreme_quota_is_refused_or_enforced() {
    for kind in Kind::all() {
        let mut built = 0;
        for quota in quotas() {
            let clock = ManualClock::new();
            let builder = kind.builder(quota, 8).adjustable().clock(clock.clone());
            assert!(!quota.to_string().is_empty());
            if let Ok(limiter) = builder.build() {
                exercise(&limiter, &clock);
                built += 1;
            }
        }
        assert!(built > 0, "{kind:?}");
    }
}

#[test]
fn an_extreme_plan_or_change_is_refused_or_enforced() {
    for kind in Kind::all() {
        for quota in quotas() {
            let rig = Rig::adjustable(kind, "3/s");
            rig.drain("used");
            if rig.control().unwrap().set_quota(quota).is_ok() {
                let left = rig.peek("used").remaining();
                assert!(left <= quota.burst_size().saturating_sub(3), "{kind:?}, {quota}: {left}");
                exercise(&rig, &rig.clock);
            }
            let rig = Rig::adjustable(kind, "2/s");
            if let Ok(plan) = rig.plan(quota) {
                exercise(&plan, &rig.clock);
            }
        }
    }
}

#[test]
fn an_extreme_option_is_refused_or_enforced() {
    let base = Limiter::builder(quota("1,000,000,000/s"), 8).adjustable();
    let mut builders = Vec::new();
    for period in durations() {
        builders.push(base.clone().algorithm(Algorithm::TokenBucket).refill_every(period));
        for (denials, duration) in NUMBERS.into_iter().flat_map(|n| durations().map(|d| (n, d))) {
            builders.push(base.clone().lockout(Lockout::new(denials, period, duration)));
        }
    }
    for count in [1, 2, 7, 64, 1_000, 1 << 31] {
        builders.push(Kind::SubBuckets(count).builder(quota("5/7s"), 8).adjustable());
    }
    for builder in builders {
        let clock = ManualClock::new();
        if let Ok(limiter) = builder.clock(clock.clone()).build() {
            exercise(&limiter, &clock);
        }
    }
}

#[test]
fn a_clock_at_the_end_of_time_still_limits() {
    for kind in Kind::all() {
        let clock = ManualClock::new();
        clock.advance(Duration::MAX);
        clock.advance(Duration::MAX);
        assert!(clock.now() > START + 100 * 365 * DAY);
        if let Ok(limiter) = kind.builder(quota("4/s"), 1).clock(clock.clone()).build() {
            assert_eq!(Rig { clock, limiter }.flood("a", 9), 4, "{kind:?}");
        }
    }
}
