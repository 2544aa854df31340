//! Requests that bring their own times, for one limit and for several.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use ratecell::{
    Algorithm, CachedClock, Clock, Decision, Limiter, Limits, Lockout, ManualClock, Outcome,
    WhenFull,
};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3_600);

type Check = Box<dyn Fn(u64, u64, Duration) -> Decision>;

/// Each way to `rig`'s limiter: alone, beside a bucket, and by the general loop, which a log forces.
/// The other limits never deny.
const WAYS: [fn(&Rig) -> Check; 3] = [
    |rig| {
        let limiter = rig.limiter.clone();
        Box::new(move |key, cost, time| limiter.check_at(key, cost, time))
    },
    |rig| {
        let both = [rig.limiter.clone(), rig.beside(Algorithm::Gcra, "1000000/s")];
        let limits = Limits::new(both).unwrap();
        Box::new(move |key, cost, time| limits.check_at(key, cost, time))
    },
    |rig| {
        let both = [rig.beside(Algorithm::StrictWindow, "100000/s"), rig.limiter.clone()];
        let limits = Limits::new(both).unwrap();
        Box::new(move |key, cost, time| limits.check_each_at([(&0, 1), (&key, cost)], time))
    },
];

fn each_kind_and_way(text: &str, test: impl Fn(&Rig, Check, String)) {
    for kind in Kind::all() {
        for (index, way) in WAYS.iter().enumerate() {
            let rig = Rig::adjustable(kind, text);
            test(&rig, way(&rig), format!("{kind:?}, way {index}"));
        }
    }
}

#[test]
fn a_client_within_its_quota_is_admitted_however_long_its_requests_were_queued() {
    each_kind_and_way("4/s", |rig, check, case| {
        rig.at(secs(100));
        for request in 0..100 {
            assert!(check(7, 1, START + millis(500) * request).is_allowed(), "{case}: {request}");
        }
        assert_eq!(rig.flood(7, 9), 4, "{case}");
    });
}

#[test]
fn on_a_clock_that_follows_them_stamps_decide_as_plain_checks_do() {
    for kind in Kind::all() {
        for way in WAYS {
            let (stamped, plain) = (Rig::adjustable(kind, "8/s"), Rig::new(kind, "8/s"));
            let check = way(&stamped);
            for request in 0..600 {
                let (elapsed, key, cost) = (millis(17 * request), request % 3, request * 7 % 5);
                stamped.at(elapsed);
                let expected = plain.at(elapsed).check_n(key, cost);
                let decision = check(key, cost, START + elapsed);
                assert_eq!(decision.retry_after(), expected.retry_after(), "{kind:?}: {request}");
            }
        }
    }
}

/// Two queues at 1% of the limit, and one is 200 µs behind. Every sender is new, and takes the slot
/// of an earlier one.
#[test]
fn a_queue_that_lags_behind_another_loses_nothing() {
    let rig = Rig::adjustable(Algorithm::Gcra, "10000/s burst 1");
    let global = Limiter::builder(quota("10000000/s burst 2"), 1).clock(rig.clock.clone());
    let limits = Limits::new((rig.limiter.clone(), global.build_global().unwrap())).unwrap();
    for packet in 100..100_000u64 {
        let now = Duration::from_micros(10 * packet);
        let lag = Duration::from_micros(200 * (packet % 2));
        rig.at(now);
        assert!(limits.check_at(packet, 1, START + now - lag).is_allowed(), "{packet}");
    }
    assert_eq!(rig.stray_timestamps(), 0);
}

#[test]
fn a_late_stamp_denies_nothing_that_a_plain_check_would_admit() {
    for lateness in [NANO, millis(1), millis(700), secs(30), 400 * DAY] {
        each_kind_and_way("4/s", |rig, check, case| {
            assert_eq!(rig.at(secs(100)).flood(7, 2), 2);
            let stamp = START + secs(100) - lateness;
            let passed = (0..9).filter(|_| check(7, 1, stamp).is_allowed()).count();
            assert_eq!(passed, 2, "{case}, {lateness:?} late");
            assert_eq!(check(7, 1, stamp).retry_after(), rig.peek(7).retry_after(), "{case}");
        });
    }
}

/// Judged at the present, the first packet over the limit would cost the others half a second's refill.
#[test]
fn a_saturated_limit_loses_none_of_a_backlogs_refill() {
    for way in WAYS {
        let rig = Rig::adjustable(Algorithm::Gcra, "1000/s burst 5");
        let check = way(rig.at(millis(500)));
        let stamps = (0..2_000).map(|packet| START + Duration::from_micros(250 * packet));
        assert_eq!(stamps.filter(|&stamp| check(7, 1, stamp).is_allowed()).count(), 5 + 500);
    }
}

#[test]
fn one_old_stamp_gains_a_burst_and_a_seconds_refill_at_most() {
    for way in WAYS {
        let rig = Rig::adjustable(Algorithm::Gcra, "10/s burst 3");
        let check = way(rig.at(HOUR));
        assert_eq!((0..999).filter(|_| check(7, 1, START).is_allowed()).count(), 3 + 10 + 3);
    }
}

#[test]
fn a_stamp_an_hour_ahead_counts_as_the_present() {
    each_kind_and_way("4/s", |rig, check, case| {
        let passed = (1..9).filter(|&hours| check(7, 1, START + hours * HOUR).is_allowed());
        assert_eq!(passed.count(), 4, "{case}");
        assert!(check(7, 4, START + secs(3)).retry_after().unwrap() <= secs(2), "{case}");
        rig.at(secs(3));
        assert!(check(7, 4, START + secs(3)).is_allowed(), "{case}");
        assert_eq!(rig.stray_timestamps(), 9, "{case}");
    });
}

#[test]
fn a_stamp_an_hour_ahead_shuts_nobody_out_of_a_global_limit() {
    let rig = Rig::adjustable(Algorithm::Gcra, "100/s");
    let global = Limiter::builder(quota("1000/s burst 2"), 1).clock(rig.clock.clone());
    let global = global.build_global().unwrap();
    let limits = Limits::new((rig.limiter.clone(), global.clone())).unwrap();
    assert!(limits.check_at("mallory", 1, START + HOUR).is_allowed());
    assert!(global.check_at(1, Duration::MAX).is_allowed());
    for sender in 1..100 {
        rig.at(millis(sender));
        assert!(limits.check_at(sender, 1, START + millis(sender)).is_allowed(), "{sender}");
    }
    assert_eq!(global.stray_timestamps(), 2);
}

#[test]
fn a_flood_of_stray_stamps_is_counted_once_a_millisecond() {
    let rig = Rig::adjustable(Algorithm::Gcra, "100/s");
    let counts = [0, 1, 2].map(|time| {
        rig.at(millis(time));
        (0..5_000).for_each(|_| _ = rig.check_at("ann", 1, START + HOUR));
        rig.stray_timestamps()
    });
    assert_eq!(counts, [1_000, 1_001, 1_002]);
}

#[test]
fn a_wrong_stamp_in_a_backlog_costs_the_other_senders_nothing() {
    for wrong in [START + HOUR, START + millis(5_900), Duration::ZERO] {
        for way in WAYS {
            let rig = Rig::adjustable(Algorithm::Gcra, "10000/s burst 10");
            let check = way(rig.at(secs(5)));
            for packet in 0..500 {
                assert!(
                    check(7, 1, START + millis(10 * packet)).is_allowed(),
                    "{wrong:?}: {packet}"
                );
                assert!(check(7, 1, wrong).is_allowed());
            }
        }
    }
}

/// At the present every one of them is idle, and any slot would look free.
#[test]
fn the_keys_of_a_backlog_do_not_evict_each_other() {
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("2/s"), 20_000));
        rig.at(secs(60));
        for second in (0..18).step_by(3) {
            let denied =
                (0..20_000).filter(|&key| !rig.check_at(key, 2, START + secs(second)).is_allowed());
            assert_eq!(denied.count(), 0, "{kind:?} at {second} s");
        }
    }
}

#[test]
fn a_table_that_was_full_at_the_stamp_and_has_room_now_takes_the_key() {
    let rig = Rig::build(Limiter::builder(quota("1/s"), 10).when_full(WhenFull::Deny));
    (0..10_000).for_each(|key| _ = rig.check(key));
    assert_eq!(rig.check_at("late", 1, START).outcome(), Outcome::TableFull);
    assert!(rig.at(secs(1)).check_at("late", 1, START).is_allowed());
}

/// Stamps that are missing, count from the boot, or never change.
#[test]
fn time_goes_on_whatever_the_stamps_say() {
    for stamp in [Duration::ZERO, secs(5_000), START + HOUR, Duration::MAX] {
        each_kind_and_way("4/s", |rig, check, case| {
            for round in 0..3 {
                rig.at(secs(10 * round));
                let passed = (0..9).filter(|_| check(7, 1, stamp).is_allowed()).count();
                assert_eq!(passed, 4, "{case}, {stamp:?}");
            }
            assert_eq!(rig.stray_timestamps(), 27, "{case}, {stamp:?}");
        });
    }
}

#[test]
fn a_key_that_was_forgotten_cannot_spend_the_same_time_twice() {
    each_kind_and_way("4/s", |rig, check, case| {
        assert!(check(7, 4, START).is_allowed());
        for round in 1..200 {
            rig.at(secs(10 * round));
            (0..100).for_each(|key| assert!(rig.check((round, key)).is_allowed()));
        }
        // It is dated at the horizon, which is seconds ago, and not at its stamp.
        let now = START + secs(1_990);
        assert!(check(7, 4, START).is_allowed(), "{case}");
        assert!(check(7, 4, START + secs(10)).is_allowed(), "{case}");
        assert!(!check(7, 1, now).is_allowed(), "{case}");
    });
}

#[test]
fn a_denial_by_the_stamp_alone_counts_towards_no_lockout() {
    let builder = Limiter::builder(quota("1/s"), 10).lockout(Lockout::new(1, HOUR, HOUR));
    let rig = Rig::build(builder);
    assert!(rig.check_at("a", 1, START).is_allowed());
    assert!(rig.at(secs(1)).check_at("a", 1, START).is_allowed());
    assert!(rig.check_at("a", 1, START).began_lockout());
}

#[test]
fn each_type_of_stamp_dates_a_charge_on_each_real_clock() {
    let cached = CachedClock::start(millis(1)).unwrap();
    for clock in [Clock::default(), Clock::os(), cached.into()] {
        let limiter = Limiter::builder(quota("1/day"), 10).clock(clock).build().unwrap();
        let then = SystemTime::now() - secs(600);
        let since_epoch = then.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        // An instant cannot lie before the boot everywhere, so it is only a little late.
        let admissions = [
            (limiter.check_at(0, 1, then), secs(600)),
            (limiter.check_at(1, 1, since_epoch), secs(600)),
            (limiter.check_at(2, 1, Instant::now() - secs(5)), secs(5)),
            (limiter.check_at(3, 1, Instant::now() + HOUR), Duration::ZERO),
            (limiter.check_at(4, 1, SystemTime::UNIX_EPOCH - HOUR), Duration::ZERO),
        ];
        for (key, (decision, age)) in admissions.into_iter().enumerate() {
            assert!(decision.is_allowed());
            let paid = DAY - limiter.peek(key).retry_after().unwrap();
            assert!(
                (age.saturating_sub(secs(1))..age + secs(60)).contains(&paid),
                "{key}: {paid:?}"
            );
        }
        assert_eq!(limiter.stray_timestamps(), 5);
    }
}

#[test]
fn threads_with_lagging_stamps_get_the_quota_and_no_more() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "100/s");
        let passed = AtomicU64::new(0);
        rig.at(millis(5));
        std::thread::scope(|scope| {
            for lag in 0..4 {
                let (rig, passed) = (&rig, &passed);
                scope.spawn(move || {
                    for key in (0..200).flat_map(|_| 0..50) {
                        let decision = rig.check_at(key, 1, START + millis(lag));
                        passed.fetch_add(decision.is_allowed().into(), Ordering::Relaxed);
                    }
                });
            }
        });
        assert_eq!(passed.into_inner(), 50 * 100, "{kind:?}");
    }
}

#[test]
fn a_clock_that_read_zero_at_build_time_is_named_in_each_denial() {
    for kind in Kind::all() {
        let (seconds, hand) = (Arc::new(AtomicU64::new(0)), ManualClock::new());
        let read = seconds.clone();
        hand.set(Duration::ZERO);
        let clocks =
            [Clock::from_fn(move || secs(read.load(Ordering::Relaxed))), hand.clone().into()];
        let limiters = clocks.map(|clock| {
            let build = |kind: Kind, text| {
                kind.builder(quota(text), 10).adjustable().clock(clock.clone()).build().unwrap()
            };
            (build(kind, "4/s"), build(Algorithm::Gcra.into(), "99/s"))
        });
        seconds.store(START.as_secs(), Ordering::Relaxed);
        hand.set(START);
        for (limiter, other) in limiters {
            let limits = Limits::new([limiter.clone(), other]).unwrap();
            assert!(limits.check_n("a", 4).is_allowed());
            let mut denials = vec![
                limiter.check("a"),
                limiter.peek("a"),
                limiter.check_at("a", 1, START),
                limits.check("a"),
                limits.check_at("a", 1, START),
            ];
            limiter.check_batch(["a"], |_, decision| denials.push(decision));
            for denial in denials {
                assert_eq!(denial.outcome(), Outcome::ClockOutOfRange, "{kind:?}");
                assert_eq!(denial.retry_after(), None);
                let message = denial.into_result().unwrap_err().to_string();
                assert!(message.contains("set the clock before building"), "{message}");
            }
        }
    }
}

/// A limiter whose clock has leapt from 1970 to 2026, with the key `"a"` spent.
fn stopped() -> Rig {
    let clock = ManualClock::new();
    clock.set(Duration::ZERO);
    let limiter = Limiter::builder(quota("1/s"), 10).adjustable().clock(clock.clone()).build();
    let rig = Rig { clock, limiter: limiter.unwrap() };
    rig.at(Duration::ZERO).drain("a");
    rig
}

#[test]
fn a_stopped_clock_gives_no_turn_and_outranks_a_limit_that_would_refill() {
    let rig = stopped();
    let (waiter, running) = (rig.waiter().unwrap(), rig.beside(Algorithm::Gcra, "1/s"));
    assert!(running.check("a").is_allowed());
    let denials = [
        waiter.reserve("a", 1, HOUR).unwrap_err(),
        waiter.wait("a", 1, HOUR).unwrap_err(),
        Limits::new([running, rig.limiter.clone()]).unwrap().check("a"),
    ];
    assert_eq!(denials.map(|it| it.outcome()), [Outcome::ClockOutOfRange; 3]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn on_a_stopped_clock_a_paced_stream_sleeps_and_a_paced_writer_fails() {
    use futures_util::{StreamExt, stream};
    use tokio::io::AsyncWriteExt;

    let waiter = stopped().waiter().unwrap();
    let mut items = std::pin::pin!(waiter.pace_stream("a", stream::iter([1])));
    assert!(tokio::time::timeout(secs(10), items.next()).await.is_err());
    let error = waiter.pace_writes("b", Vec::new()).write_all(b"xy").await.unwrap_err();
    assert!(error.to_string().contains("time stands still"), "{error}");
}
