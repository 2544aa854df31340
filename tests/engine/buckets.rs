//! GCRA, the token bucket and the leaky bucket, which admit the same requests.

use std::time::Duration;

use ratecell::{Algorithm, Limiter, Outcome, Quota};

use crate::support::*;

fn each_bucket(text: &str, test: impl Fn(Rig)) {
    for algorithm in BUCKETS {
        println!("{algorithm} at {text}");
        test(Rig::new(algorithm, text));
    }
}

#[test]
fn a_long_pause_refills_the_burst_and_no_more() {
    each_bucket("5/s", |rig| {
        rig.drain("a");
        assert_eq!(rig.at(secs(2)).flood("a", 7), 5);
    });
}

#[test]
fn an_unused_limiter_saves_nothing_up() {
    each_bucket("1/s burst 1", |rig| assert_eq!(rig.at(secs(30)).flood("a", 100), 1));
}

#[test]
fn taking_the_whole_burst_leaves_nothing() {
    each_bucket("20/s burst 100", |rig| {
        let decision = rig.at(secs(5)).check_n("a", 100);
        assert!(decision.is_allowed());
        assert_eq!((decision.limit(), decision.remaining()), (100, 0));
    });
}

#[test]
fn part_of_a_unit_admits_nothing() {
    each_bucket("6/min", |rig| {
        rig.drain("a");
        assert!(!rig.at(millis(5_100)).check("a").is_allowed());
        assert!(!rig.at(millis(9_999)).check("a").is_allowed());
        rig.assert_first_passes_at("a", secs(10));
    });
}

#[test]
fn thirds_of_a_second_add_up_to_a_second() {
    each_bucket("3/s", |rig| {
        for second in 0..1_000 {
            assert_eq!(rig.at(secs(second)).flood("a", 4), 3, "at {second} s");
        }
    });
}

#[test]
fn a_key_that_never_leaves_debt_does_not_drift() {
    for count in [3, 7, 999_983, 999_999_937] {
        let rig = Rig::build(Limiter::builder(Quota::per_second(count).burst(2 * count), 1));
        rig.drain("a");
        for second in 1..=20_000 {
            assert!(rig.at(secs(second) + NANO).check_n("a", count).is_allowed(), "{count}/s");
        }
        assert!(!rig.at(secs(20_001) - 2 * NANO).peek_n("a", count).is_allowed(), "{count}/s");
    }
}

#[test]
fn a_fast_rate_refills_in_proportion() {
    each_bucket("40,000/min", |rig| {
        rig.drain("a");
        assert_eq!(rig.at(secs(30)).peek("a").remaining(), 20_000);
        assert_eq!(rig.flood("a", 20_001), 20_000);
    });
}

#[test]
fn an_interval_under_a_nanosecond_still_limits() {
    each_bucket("1000000001/s burst 1", |rig| assert_eq!(rig.flood("a", 100), 1));
}

#[test]
fn rates_above_a_unit_a_nanosecond_never_over_admit() {
    for per_nano in [2, 7, 8, 9, 100, 12_345] {
        let count = per_nano * 1_000_000_000 + 1;
        let rig = Rig::build(Limiter::builder(Quota::per_second(count).burst(50_000), 1));
        let mut admitted = 0;
        for nanos in 0..200 {
            rig.at(Duration::from_nanos(nanos));
            for cost in [20_000, 3_000, 101, 7, 1, 1, 1] {
                admitted += cost * u64::from(rig.check_n("a", cost).is_allowed());
            }
            assert!(admitted <= 50_000 + nanos * per_nano, "{count}/s at {nanos} ns");
        }
        assert!(admitted >= 40_000, "{count}/s admitted only {admitted}");
    }
}

#[test]
fn a_yearly_quota_does_not_overflow() {
    for algorithm in BUCKETS {
        let rig = Rig::build(Limiter::builder(Quota::new(5, 365 * DAY), 1).algorithm(algorithm));
        rig.drain("a");
        assert!(!rig.at(secs(1)).check("a").is_allowed());
        assert!(!rig.at(50 * DAY).check("a").is_allowed());
        rig.assert_first_passes_at("a", 73 * DAY);
    }
}

#[test]
fn a_cost_that_can_never_fit_offers_no_wait_and_charges_nothing() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "10/min");
        for cost in [11, 100, 1 << 32, 1 << 63, u64::MAX] {
            let decision = rig.check_n("a", cost);
            assert_eq!(decision.outcome(), Outcome::CostTooLarge, "{kind:?}");
            assert!(!decision.is_allowed());
            assert_eq!((decision.retry_after(), decision.remaining()), (None, 10), "{kind:?}");
        }
        assert_eq!(rig.flood("a", 11), 10, "{kind:?}");
    }
}

#[test]
fn a_cost_of_zero_always_passes_and_stores_nothing() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "10/min");
        assert!((0..10_000).all(|key| rig.check_n(key, 0).outcome() == Outcome::Allowed));
        assert_eq!(rig.keys_in_debt(), 0, "{kind:?}");
        rig.drain("a");
        let decision = rig.check_n("a", 0);
        assert_eq!((decision.is_allowed(), decision.remaining()), (true, 0), "{kind:?}");
    }
}

#[test]
fn a_call_that_sees_an_earlier_time_refills_nothing() {
    each_bucket("2/s burst 4", |rig| {
        assert_eq!(rig.at(secs(20)).flood("a", 4), 4);
        assert_eq!(rig.at(secs(10)).flood("a", 1), 0);
        assert_eq!(rig.at(secs(20)).flood("a", 4), 0);
    });
}

#[test]
fn the_wait_covers_only_what_is_missing() {
    each_bucket("1/s burst 3", |rig| {
        assert_eq!(rig.check_n("a", 2).remaining(), 1);
        let decision = rig.check_n("a", 2);
        assert_eq!((decision.retry_after(), decision.remaining()), (Some(secs(1)), 1));
    });
}

#[test]
fn too_much_for_now_differs_from_too_much_for_ever() {
    each_bucket("1/s burst 5", |rig| {
        let answer = |cost| {
            let decision = rig.check_n("a", cost);
            (decision.outcome(), decision.retry_after())
        };
        assert_eq!(answer(1), (Outcome::Allowed, None));
        assert_eq!(answer(5), (Outcome::Limited, Some(secs(1))));
        assert_eq!(answer(6), (Outcome::CostTooLarge, None));
    });
}

#[test]
fn a_peek_reports_the_balance_and_spends_nothing() {
    each_bucket("1/s burst 10", |rig| {
        rig.drain("a");
        let one = rig.at(millis(3_500)).peek("a");
        assert_eq!((one.is_allowed(), one.remaining()), (true, 3));
        let four = rig.peek_n("a", 4);
        assert_eq!((four.is_allowed(), four.retry_after()), (false, Some(millis(500))));
        assert_eq!(rig.flood("a", 10), 3);
    });
}

#[test]
fn the_next_unit_comes_before_the_reset() {
    each_bucket("5/300s", |rig| {
        let fresh = rig.peek("a");
        assert_eq!((fresh.next_unit_after(), fresh.reset_after()), (secs(0), secs(0)));
        let decision = rig.check_n("a", 5);
        assert_eq!((decision.next_unit_after(), decision.reset_after()), (secs(60), secs(300)));
    });
}

#[test]
fn a_decision_does_not_change_as_the_clock_moves() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "5/min");
        rig.drain("a");
        let decision = rig.check("a");
        let before = figures(decision);
        rig.at(secs(7)).control().unwrap().set_quota(quota("3/min")).unwrap();
        drop(rig);
        assert_eq!(figures(decision), before, "{kind:?}");
    }
}

#[test]
fn a_leaky_bucket_spaces_its_output_evenly() {
    let rig = Rig::new(Algorithm::LeakyBucket, "1/s burst 3");
    for delay in 0..3 {
        let decision = rig.check("a");
        assert_eq!((decision.is_allowed(), decision.delay()), (true, secs(delay)));
    }
    let denied = rig.check("a");
    assert_eq!((denied.is_allowed(), denied.delay()), (false, Duration::ZERO));
    let later = rig.at(secs(1)).check("a");
    assert_eq!((later.is_allowed(), later.delay()), (true, secs(2)));
}

#[test]
fn only_a_leaky_bucket_asks_for_a_delay() {
    for kind in Kind::all().filter(|kind| *kind != Algorithm::LeakyBucket.into()) {
        let rig = Rig::new(kind, "3/s");
        assert!((0..4).all(|_| rig.check("a").delay().is_zero()), "{kind:?}");
    }
}

fn batches_of_five() -> Rig {
    let builder = Limiter::builder(quota("5/10s burst 10"), 10);
    Rig::build(builder.algorithm(Algorithm::TokenBucket).refill_every(secs(10)))
}

#[test]
fn tokens_arrive_in_whole_batches() {
    let rig = batches_of_five();
    let passed: Vec<u64> = (0..30).filter(|&s| rig.at(secs(s)).check("a").is_allowed()).collect();
    assert_eq!(passed, (0..=14).chain(20..=24).collect::<Vec<_>>());
}

#[test]
fn batches_follow_the_epoch_and_not_the_first_request() {
    let rig = batches_of_five();
    rig.at(secs(7)).drain("a");
    let denied = rig.check_n("a", 6);
    assert_eq!(denied.retry_after(), Some(secs(13)));
    assert_eq!((denied.next_unit_after(), denied.reset_after()), (secs(3), secs(13)));
    rig.assert_first_passes_at("a", secs(10));
}
