//! Floors in files, and the files of version 1, which have none.

use std::fs;

use ratecell::{Algorithm, Builder, Limiter, Quota, WhenFull};

use crate::format::{copy_from_this_boot, fixture};
use crate::{HOUR, MINUTE, Place, SHAPES, bytes};

const HUNDRED: Quota = Quota::per_hour(100);

/// Has each key spend from 1 to 3 units, and returns how many each got.
fn flood(limiter: &Limiter, keys: u64) -> Vec<u64> {
    let spend = |key| if limiter.check_n(key, key % 3 + 1).is_allowed() { key % 3 + 1 } else { 0 };
    (0..keys).map(spend).collect()
}

fn left(limiter: &Limiter, keys: usize) -> Vec<u64> {
    (0..keys).map(|key| limiter.peek_n(key, 0).remaining()).collect()
}

#[track_caller]
fn assert_remembers(limiter: &Limiter, spent: &[u64]) {
    let limit = limiter.quota().count();
    let forgotten =
        left(limiter, spent.len()).iter().zip(spent).position(|(left, spent)| left + spent > limit);
    assert_eq!(forgotten, None, "{limiter:?}");
}

#[test]
fn floors_are_shared_and_outlast_a_reboot_and_a_save() {
    for shape in SHAPES {
        let place = Place::new();
        let builder = shape(place.builder(HUNDRED, 50));
        let mapped = builder.clone().mapped(place.path("t"));
        let first = mapped.clone().saved_in(place.path("s")).build().unwrap();
        let spent = flood(&first, 2_000);
        flood(&first.plan(Quota::per_hour(50)).unwrap(), 500);
        first.control().unwrap().reset(7);
        assert!(spent.iter().all(|&units| units > 0));
        let budgets =
            |it: &Limiter| [left(it, 2_100), left(&it.plan(Quota::per_hour(50)).unwrap(), 600)];
        let expected = budgets(&first);
        first.save().unwrap();

        let second = Limiter::open(place.path("t")).unwrap();
        assert!(second.began_in_debt() > 1_000 && second.began_in_debt() == first.began_in_debt());
        assert_eq!(budgets(&mapped.clone().build().unwrap()), expected);
        bytes::reboot(&place.path("t"));
        for builder in [mapped, builder.saved_in(place.path("s"))] {
            // The key that was reset owes nothing, so it is not in the list, and starts from its floor.
            let mut found = budgets(&builder.build().unwrap());
            found[0][7] = 100;
            assert_eq!(found, expected, "{first:?}");
        }
    }
}

#[test]
fn no_debt_is_lost_to_another_capacity_quota_or_algorithm() {
    for from in SHAPES {
        let place = Place::new();
        let load = |shape: fn(Builder) -> Builder, quota, capacity| {
            shape(place.builder(quota, capacity)).saved_in(place.path("s")).build().unwrap()
        };
        let old = load(from, HUNDRED, 200);
        let spent = flood(&old, 4_000);
        old.save().unwrap();
        let saved = fs::read(place.path("s")).unwrap();
        for to in SHAPES {
            for (quota, capacity) in [(HUNDRED, 1), (HUNDRED, 5_000), (Quota::per_hour(70), 333)] {
                fs::write(place.path("s"), &saved).unwrap();
                let new = load(to, quota, capacity);
                assert_remembers(&new, &spent);
                assert!(capacity < 200 || new.check_n("new", 35).is_allowed(), "{new:?}");
            }
        }
    }
}

#[test]
fn a_table_is_as_large_as_its_debts_need_until_they_are_paid() {
    let place = Place::new();
    let load =
        |capacity| place.builder(HUNDRED, capacity).saved_in(place.path("s")).build().unwrap();
    let old = load(5_000);
    assert!((0..4_000).all(|key| old.check_n(key, 90).is_allowed()));
    drop(old);
    let new = load(10);
    assert_eq!((new.capacity(), left(&new, 4_000)), (4_000, vec![10; 4_000]));
    assert!(new.check_n("new", 100).is_allowed());
    drop(new);
    place.clock.advance(60 * MINUTE);
    assert_eq!(load(10).capacity(), 10);
}

/// Each of these has 20 a day for a capacity of 16. Beside it is what version 1 left to each key.
const SPILLED: [Algorithm; 3] =
    [Algorithm::Gcra, Algorithm::FixedWindow, Algorithm::SlidingWindowCounter];

fn spilled(algorithm: Algorithm) -> (String, Vec<u64>) {
    let name = format!("spilled-{algorithm}");
    let left = fs::read_to_string(fixture(&name, "left")).unwrap();
    (name, left.split_whitespace().map(|units| units.parse().unwrap()).collect())
}

#[test]
fn the_spill_cells_of_version_1_hold_their_debts_until_they_are_paid() {
    for algorithm in SPILLED {
        let (place, (name, expected)) = (Place::new(), spilled(algorithm));
        let builder = |capacity| place.builder(Quota::per_day(20), capacity).algorithm(algorithm);
        fs::copy(fixture(&name, "saved"), place.path("s")).unwrap();
        fs::copy(fixture(&name, "mapped"), place.path("rebooted")).unwrap();
        let saved = |capacity| builder(capacity).saved_in(place.path("s")).build().unwrap();
        for limiter in [
            builder(16).mapped(copy_from_this_boot(&place, &name)).build().unwrap(),
            builder(16).mapped(place.path("rebooted")).build().unwrap(),
            saved(16),
            saved(1_000),
        ] {
            assert_eq!(
                (limiter.when_full(), left(&limiter, expected.len())),
                (WhenFull::Spill, expected.clone())
            );
        }
        saved(1_000).save().unwrap();
        let again = builder(1_000).adjustable().saved_in(place.path("s")).build().unwrap();
        again.control().unwrap().set_quota(Quota::per_day(40)).unwrap();
        for (key, left) in expected.iter().enumerate() {
            assert!(
                !again.check_n(key, left + 21).is_allowed()
                    && again.check_n(key, left + 20).is_allowed()
            );
        }
        assert!(saved(16).memory_bytes() > builder(16).memory_bytes().unwrap());
        place.clock.advance(48 * HOUR);
        assert_eq!(saved(16).memory_bytes(), builder(16).memory_bytes().unwrap());
    }
}

#[test]
fn a_table_without_floors_is_shared_while_it_is_in_use_and_then_gets_them() {
    let place = Place::new();
    let default = place.builder(HUNDRED, 50).mapped(place.path("t"));
    let old = default.clone().when_full(WhenFull::Deny).build().unwrap();
    assert_eq!(bytes::read(&place.path("t"))[1], 1, "earlier releases can open it");
    assert!(old.check_n("ann", 60).is_allowed());
    let new = default.clone().build().unwrap();
    assert!(new.check_n("ann", 30).is_allowed() && !old.check_n("ann", 11).is_allowed());
    assert_eq!(new.when_full(), WhenFull::Deny);

    drop((old, new));
    let alone = default.build().unwrap();
    assert_eq!((alone.when_full(), alone.peek("ann").remaining()), (WhenFull::Spill, 10));
    assert!(flood(&alone, 3_000).iter().all(|&units| units > 0));
}

#[test]
fn workers_that_start_together_on_a_table_without_floors_end_up_in_one() {
    for _ in 0..20 {
        let place = Place::new();
        let default = place.builder(HUNDRED, 50).mapped(place.path("t"));
        drop(default.clone().when_full(WhenFull::Deny).build().unwrap());
        let workers = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| default.clone().build().unwrap()))
                .map(|it| it.join().unwrap())
        });
        assert!(
            workers
                .iter()
                .all(|it| it.check_n("ann", 10).is_allowed() && it.when_full() == WhenFull::Spill)
        );
        assert_eq!(workers[0].peek("ann").remaining(), 60);
    }
}

#[test]
fn opening_a_table_with_spill_cells_keeps_it_spilling() {
    let (place, (name, _)) = (Place::new(), spilled(Algorithm::Gcra));
    let path = copy_from_this_boot(&place, name);
    assert_eq!(Limiter::open(&path).unwrap().when_full(), WhenFull::Spill);
}
