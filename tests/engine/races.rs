//! Real threads racing to check. Where the clock stands still while they do, each count is exact.

use std::sync::Barrier;
use std::thread;

use ratecell::Algorithm::SlidingWindowLog;
use ratecell::{ManualClock, Outcome, Quota};

use crate::support::*;

pub const THREADS: usize = 4;

/// Runs `work` on `threads` threads that start together, and gathers the results.
pub fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn total(threads: usize, work: impl Fn(usize) -> usize + Sync) -> usize {
    race(threads, work).into_iter().sum()
}

#[test]
fn racing_on_one_key_admits_exactly_the_quota_with_no_false_denial() {
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("4,000/h"), 1));
        for round in 0..5 {
            rig.at(round * DAY);
            assert_eq!(total(THREADS, |_| rig.flood("a", 900)), 3_600, "{kind:?}");
            assert_eq!(total(THREADS, |_| rig.flood("a", 900)), 400, "{kind:?}");
        }
    }
}

#[test]
fn racing_without_keys_admits_exactly_the_quota() {
    for kind in Kind::all() {
        let builder = kind.builder(quota("4,000/h"), 1).clock(ManualClock::new());
        let global = builder.build_global().unwrap();
        let flood = |_| (0..1_500).filter(|_| global.check().is_allowed()).count();
        assert_eq!(total(THREADS, flood), 4_000, "{kind:?}");
    }
}

#[test]
fn threads_that_meet_a_new_key_or_a_reused_slot_admit_one() {
    const KEYS: u32 = 500;
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("1/h burst 1"), KEYS as usize));
        for round in 0..20 {
            rig.at(round * DAY);
            // Half of the keys are new, and half come back to a slot that others are taking.
            let keys = round * KEYS / 2..round * KEYS / 2 + KEYS;
            let outcomes = race(THREADS, |_| {
                keys.clone().map(|key| rig.check(key).outcome()).collect::<Vec<_>>()
            });
            for index in 0..KEYS as usize {
                let count = |outcome| outcomes.iter().filter(|seen| seen[index] == outcome).count();
                let counts = (count(Outcome::Allowed), count(Outcome::Limited));
                assert_eq!(counts, (1, THREADS - 1), "{kind:?}, round {round}, key {index}");
            }
        }
    }
}

#[test]
fn racing_for_the_last_slots_admits_no_key_twice_and_leaks_no_slot() {
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("1/h"), 1));
        let slots = (0..5_000).filter(|key| rig.check(key).is_allowed()).count();
        for round in 1..10 {
            rig.at(round * DAY);
            let winners = race(THREADS, |_| {
                (0..1_000).filter(|key| rig.check((round, key)).is_allowed()).collect::<Vec<_>>()
            });
            let mut winners = winners.concat();
            winners.sort_unstable();
            assert!(winners.windows(2).all(|pair| pair[0] != pair[1]), "{kind:?}");
            assert_eq!(rig.keys_in_debt(), winners.len(), "{kind:?}");
        }
        rig.at(10 * DAY);
        assert_eq!((0..5_000).filter(|key| rig.check(key).is_allowed()).count(), slots, "{kind:?}");
    }
}

#[test]
fn a_hammered_key_recovers_in_full() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "100/s");
        assert_eq!(total(8, |_| rig.flood("a", 2_000)), 100, "{kind:?}");
        assert_eq!(rig.at(secs(10)).flood("a", 1_000), 100, "{kind:?}");
    }
}

#[test]
fn a_moving_clock_causes_no_false_denial() {
    for kind in Kind::all() {
        // Each thread moves the clock until every debt is paid before it asks, so no more than one
        // request of each thread can count against another.
        let rig = Rig::build(kind.builder(Quota::per_second(THREADS as u64), 1));
        let denied = total(THREADS, |_| {
            let ask = |_: &u32| {
                rig.clock.advance(secs(3));
                !rig.check("a").is_allowed()
            };
            (0..5_000).filter(ask).count()
        });
        assert_eq!(denied, 0, "{kind:?}");
    }
}

#[test]
fn a_moving_clock_and_slot_reuse_never_over_admit() {
    const KEYS: usize = 400;
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("1/s"), 1));
        // Each admission happened at some time between the two readings around it.
        let admissions = race(THREADS, |thread| {
            let ask = |step: usize| {
                rig.clock.advance(millis(1));
                let (key, before) = (step * (2 * thread + 1) % KEYS, rig.clock.now());
                rig.check(key).is_allowed().then(|| (key, before, rig.clock.now()))
            };
            (0..10_000).filter_map(ask).collect::<Vec<_>>()
        });
        let mut admissions = admissions.concat();
        admissions.sort_unstable();
        assert!(admissions.len() > 1_000, "{kind:?}");
        for pair in admissions.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            let (earliest, latest) = (pair[0].1, pair[0].2.max(pair[1].2));
            assert!(latest.as_secs() > earliest.as_secs(), "{kind:?}: two in a second: {pair:?}");
        }
    }
}

#[test]
fn racing_costs_on_a_moving_clock_stay_within_each_period() {
    const LIMIT: u64 = 12;
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(Quota::per_second(LIMIT), 1));
        let admissions = race(THREADS, |thread| {
            let ask = |step: u64| {
                rig.clock.advance(millis(17));
                let (cost, before) = (1 + (step + thread as u64) % 3, rig.clock.now());
                rig.check_n("a", cost).is_allowed().then(|| (before, rig.clock.now(), cost))
            };
            (0..10_000).filter_map(ask).collect::<Vec<_>>()
        });
        let mut admissions = admissions.concat();
        admissions.sort_unstable();
        let seconds = (rig.clock.now() - START).as_secs();
        let admitted: u64 = admissions.iter().map(|&(.., cost)| cost).sum();
        assert!(admitted > seconds * LIMIT * 3 / 4, "{kind:?}: {admitted} in {seconds} s");
        for (index, &(start, ..)) in admissions.iter().enumerate() {
            let (end, most) = match kind {
                Kind::Plain(SlidingWindowLog) => (start + secs(1), LIMIT),
                Kind::Plain(bucket) if bucket.is_bucket() => (start + secs(1), 2 * LIMIT - 1),
                _ => (secs(start.as_secs() + 1), LIMIT),
            };
            let begun = admissions[index..].iter().take_while(|&&(before, ..)| before < end);
            let spent: u64 = begun.filter(|(_, after, _)| *after < end).map(|(.., c)| c).sum();
            assert!(spent <= most, "{kind:?}: {spent} from {start:?}");
        }
    }
}
