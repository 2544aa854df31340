//! Many keys in one call, and one reading of the clock for many calls.

use ratecell::{Algorithm, Limiter, Lockout, ManualClock, Quota};

use crate::support::*;

#[test]
fn a_batch_decides_as_single_checks_would_in_order() {
    for kind in Kind::all() {
        let (batched, single) = (Rig::new(kind, "8/s"), Rig::new(kind, "8/s"));
        for (round, length) in (0..70).chain([1_000]).enumerate() {
            let now = millis(170 * round as u64);
            let requests: Vec<(u64, u64)> = (0..length).map(|n| (n * n % 11, n * 7 % 10)).collect();
            let mut decided = Vec::new();
            batched.at(now).check_batch_n(requests.iter().copied(), |index, decision| {
                decided.push((index, figures(decision)));
            });
            single.at(now);
            let expected = requests.iter().map(|&(key, cost)| figures(single.check_n(key, cost)));
            assert_eq!(decided, expected.enumerate().collect::<Vec<_>>(), "{kind:?}");
        }
    }
}

#[test]
fn a_key_repeated_in_a_batch_has_one_budget() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "2/s");
        let keys = ["a", "a", "b", "a", "b", "b"].map(String::from);
        let mut allowed = Vec::new();
        rig.check_batch(&keys, |_, decision| allowed.push(decision.is_allowed()));
        assert_eq!(allowed, [true, true, true, false, true, false], "{kind:?}");
        assert!(!rig.check("a").is_allowed());
    }
}

/// Only a clock that cannot step back lets denials share a reading.
#[test]
fn denials_on_the_system_clock_follow_each_charge_and_reset_in_the_batch() {
    let limiter = Limiter::builder(Quota::per_day(2), 1_000).adjustable().build().unwrap();
    let (control, mut spent) = (limiter.control().unwrap(), [0; 23]);
    let keys: Vec<usize> = (0..500).map(|n| n * n % 23).collect();
    limiter.check_batch(&keys, |index, decision| {
        let key = keys[index];
        assert_eq!(decision.is_allowed(), spent[key] < 2, "request {index}");
        spent[key] += 1;
        if index % 7 == 0 {
            let next = keys[(index + 3) % keys.len()];
            control.reset(next);
            spent[next] = 0;
        }
    });
}

#[test]
fn a_slow_batch_is_not_denied_on_an_old_reading_of_the_clock() {
    let rig = Rig::new(Algorithm::Gcra, "1/s");
    rig.check_batch(["a"; 50], |index, decision| {
        assert!(decision.is_allowed(), "request {index}");
        rig.clock.advance(secs(1));
    });
}

#[test]
fn a_batch_sees_a_manual_clock_move_after_its_first_denial() {
    let rig = Rig::new(Algorithm::Gcra, "1/s");
    assert!(rig.check("a").is_allowed());
    rig.check_batch(["a"; 2], |index, decision| {
        assert_eq!(decision.is_allowed(), index == 1);
        rig.clock.advance(secs(1));
    });
}

#[test]
fn an_old_timestamp_dates_a_known_keys_charge_under_a_lockout_too() {
    let (clock, lockout) = (ManualClock::new(), Lockout::new(9, secs(60), secs(60)));
    let builder = Limiter::builder(Quota::per_second(1), 10).clock(clock.clone());
    let limiter = builder.lockout(lockout).build().unwrap();
    assert!(limiter.check("a").is_allowed());
    clock.advance(secs(1));
    let old = limiter.now();
    clock.advance(secs(10));
    assert!(limiter.check_at("a", 1, old).is_allowed());
    assert_eq!(limiter.peek("a").remaining(), 1);
}

#[test]
fn an_old_timestamp_causes_no_false_denial() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "4/s");
        let old = rig.now();
        rig.at(secs(100));
        assert_eq!(rig.flood("a", 2), 2);
        let passed = (0..9).filter(|_| rig.check_at("a", 1, old).is_allowed()).count();
        assert_eq!(passed, 2, "{kind:?}");
    }
}
