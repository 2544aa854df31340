//! Saving and loading.

use std::sync::atomic::{AtomicU64, Ordering};

use ratecell::{Algorithm, Limiter, Lockout, Outcome, Quota, WhenFull};

use crate::{HOUR, MINUTE, Place, SHAPES, START, assert_fails};

const TEN: Quota = Quota::per_hour(10);

#[test]
fn a_limiter_that_restarts_decides_as_one_that_does_not() {
    for shape in SHAPES {
        let (place, quota) = (Place::new(), Quota::per_hour(70));
        let lockout = Lockout::new(3, 5 * MINUTE, 7 * MINUTE);
        let builder = |capacity| shape(place.builder(quota, capacity)).lockout(lockout);
        let load = |capacity| builder(capacity).saved_in(place.path("s")).build().unwrap();
        let (steady, mut restarting) = (builder(100).build().unwrap(), load(100));
        let mut random = fastrand::Rng::with_seed(2);
        for step in 0..600 {
            if step % 50 == 49 {
                restarting.save().unwrap();
                place.clock.advance(MINUTE * random.u32(..20));
                restarting = load(random.usize(10..200));
            }
            place.clock.advance(MINUTE * random.u32(..100) / 97);
            let (key, cost, is_plan) = (random.u8(..2), random.u64(1..9), random.u8(..3) == 0);
            let [got, wanted] = [&restarting, &steady].map(|limiter| match is_plan {
                true => limiter.plan(TEN).unwrap().check_n(key, cost),
                false => limiter.check_n(key, cost),
            });
            assert_eq!(format!("{got:?}"), format!("{wanted:?}"), "{steady:?}");
        }
        assert_eq!(place.names(), ["s"]);
    }
}

#[test]
fn units_in_use_carry_into_any_other_algorithm_and_quota() {
    for (from, to) in SHAPES.into_iter().flat_map(|from| SHAPES.map(|to| (from, to))) {
        let place = Place::new();
        let builder = |quota| place.builder(quota, 10).saved_in(place.path("s"));
        let old = from(builder(Quota::per_hour(30))).build().unwrap();
        assert!(old.check_n("ann", 4).is_allowed() && old.check_n("bob", 25).is_allowed());
        old.save().unwrap();
        for (quota, left) in [(TEN, [6, 0]), (Quota::new(40, 2 * HOUR), [36, 15])] {
            let new = to(builder(quota)).build().unwrap();
            assert_eq!(
                ["ann", "bob"].map(|key| new.peek(key).remaining()),
                left,
                "{old:?} {new:?}"
            );
        }
    }
}

#[test]
fn an_overdraft_carries_into_a_larger_quota_of_any_algorithm() {
    for to in SHAPES {
        let place = Place::new();
        let builder = |quota| place.builder(quota, 10).adjustable().saved_in(place.path("s"));
        let old = builder(TEN).build().unwrap();
        assert_eq!(old.ledger().unwrap().force("ann", 15).overdraft(), 5);
        old.save().unwrap();
        let new = to(builder(Quota::per_hour(20))).build().unwrap();
        assert_eq!(new.peek("ann").remaining(), 5, "{new:?}");
    }
}

#[test]
fn a_log_of_another_length_keeps_each_units_time() {
    let place = Place::new();
    let load = |count| {
        let builder = place.builder(Quota::per_hour(count), 10).saved_in(place.path("s"));
        builder.algorithm(Algorithm::SlidingWindowLog).build().unwrap()
    };
    let old = load(10);
    for _ in 0..3 {
        assert!(old.check_n("ann", 2).is_allowed());
        place.clock.advance(10 * MINUTE);
    }
    old.save().unwrap();
    assert_eq!(load(6).check("ann").retry_after(), Some(30 * MINUTE));
    assert_eq!(load(4).check("ann").retry_after(), Some(40 * MINUTE));
}

#[test]
fn a_clock_that_went_back_refills_nobody() {
    for shape in SHAPES {
        let place = Place::new();
        let load = || shape(place.builder(TEN, 10)).saved_in(place.path("s")).build().unwrap();
        let old = load();
        assert!(old.check_n("ann", 7).is_allowed());
        old.save().unwrap();
        for back in [MINUTE, 25 * HOUR + MINUTE, 20_000 * HOUR] {
            place.clock.set(START - back);
            let new = load();
            assert_eq!(["ann", "bob"].map(|key| new.peek(key).remaining()), [3, 10], "{new:?}");
        }
    }
}

#[test]
fn the_system_clock_goes_on_from_a_save_made_in_its_future_or_past() {
    for (is_ahead, left) in [(true, 3), (false, 8)] {
        let place = Place::new();
        let (now, gap) = (ratecell::Clock::default().unix_time(), 132 * HOUR);
        place.clock.set(if is_ahead { now + gap } else { now - gap });
        let builder = Limiter::builder(Quota::per_day(1).burst(10), 10).saved_in(place.path("s"));
        let old = builder.clone().clock(place.clock.clone()).build().unwrap();
        assert!(old.check_n("ann", 7).is_allowed());
        old.save().unwrap();
        assert_eq!(builder.build().unwrap().peek("ann").remaining(), left);
    }
}

#[test]
fn restarts_renew_a_limiters_ten_years() {
    for shape in SHAPES {
        let place = Place::new();
        let load = || shape(place.builder(TEN, 10)).saved_in(place.path("s")).build().unwrap();
        let mut limiter = load();
        for _ in 0..8 {
            place.clock.advance(2 * 365 * 24 * HOUR);
            assert!(limiter.check_n("ann", 7).is_allowed());
            limiter.save().unwrap();
            limiter = load();
            assert_eq!(limiter.peek("ann").remaining(), 3);
        }
    }
}

#[test]
fn a_lockout_outlasts_a_change_of_its_terms() {
    let place = Place::new();
    let load = |denials| {
        let builder = place.builder(Quota::per_minute(1), 10).saved_in(place.path("s"));
        builder.lockout(Lockout::new(denials, MINUTE, HOUR)).build().unwrap()
    };
    let old = load(1);
    assert!(old.check("ann").is_allowed() && old.check("ann").began_lockout());
    old.save().unwrap();
    place.clock.advance(10 * MINUTE);
    let decision = load(5).check("ann");
    assert_eq!(
        (decision.outcome(), decision.retry_after()),
        (Outcome::LockedOut, Some(50 * MINUTE))
    );
}

#[test]
fn a_save_under_load_has_every_charge_made_before_it() {
    for shape in SHAPES {
        let place = Place::new();
        let builder = shape(place.builder(Quota::per_hour(1_000), 10)).adjustable();
        let load = || builder.clone().saved_in(place.path("s")).build().unwrap();
        let (limiter, spent) = (load(), AtomicU64::new(0));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 0..900 {
                    assert!(limiter.check("ann").is_allowed());
                    spent.fetch_add(1, Ordering::Release);
                    let quota = Quota::per_hour(1_000 - round % 2 * 10);
                    limiter.control().unwrap().set_quota(quota).unwrap();
                }
            });
            for _ in 0..5 {
                let before = spent.load(Ordering::Acquire);
                limiter.save().unwrap();
                let used = 1_000 - load().peek("ann").remaining();
                assert!(used >= before, "{used} of {before}");
            }
        });
    }
}

#[test]
fn saving_needs_a_path_that_is_not_something_elses() {
    let place = Place::new();
    assert_fails(place.builder(TEN, 10).build().unwrap().save(), "saved_in");
    assert_fails(place.builder(TEN, 10).saved_in(place.path("no/s")).build(), "does not exist");
    let limiter = place.builder(TEN, 10).saved_in(place.path("s")).build().unwrap();
    std::fs::write(place.path("s"), "notes").unwrap();
    assert_fails(limiter.save(), "not a ratecell file");
    assert_eq!(std::fs::read(place.path("s")).unwrap(), b"notes");
}

#[test]
fn a_flooded_table_that_denies_loads_whole_at_its_own_size_even_if_less_is_asked_for() {
    let place = Place::new();
    let builder = |capacity| {
        place
            .builder(Quota::per_hour(1), capacity)
            .when_full(WhenFull::Deny)
            .saved_in(place.path("s"))
    };
    let old = builder(500).build().unwrap();
    let admitted: Vec<_> = (0..20_000).filter(|key| old.check(key).is_allowed()).collect();
    old.save().unwrap();
    let new = builder(500).build().unwrap();
    assert!(admitted.iter().all(|key| new.peek(key).outcome() == Outcome::Limited));
    let smaller = builder(50).build().unwrap();
    assert_eq!((smaller.capacity(), smaller.keys_in_debt()), (500, admitted.len()));
}
