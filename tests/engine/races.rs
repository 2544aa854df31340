//! Real threads racing. The clock stands still while they do, so each count is exact.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ratecell::Algorithm::{Gcra, LeakyBucket};
use ratecell::{Limits, Lockout, ManualClock, Outcome, Quota};

use crate::support::*;

const THREADS: usize = 4;

/// Runs `work` on `threads` threads that start together, and gathers the results.
fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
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

fn total(threads: usize, work: impl Fn(usize) -> usize + Sync) -> usize {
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
fn racing_refunds_lose_and_invent_nothing() {
    for kind in Kind::refundable() {
        let rig = Rig::adjustable(kind, "1,000/h");
        let ledger = rig.ledger().unwrap();
        race(THREADS, |thread| {
            for step in 0..2_000 {
                let cost = 1 + thread as u64;
                let receipt = ledger.charge("a", cost).unwrap();
                if step % 100 != 0 {
                    assert_eq!(receipt.refund(), cost, "{kind:?}");
                }
            }
        });
        assert_eq!(rig.peek("a").remaining(), 1_000 - 20 * (1 + 2 + 3 + 4), "{kind:?}");
    }
}

#[test]
fn refunds_that_race_with_slot_reuse_reach_no_other_key() {
    for kind in Kind::refundable() {
        let rig = Rig::build(kind.builder(quota("1/h"), 1).adjustable());
        let ledger = rig.ledger().unwrap();
        for round in 0..20 {
            rig.at(round * DAY);
            let charges = race(THREADS, |thread| {
                let charge = |key| {
                    let (receipt, keeps) = (ledger.charge(key, 1).ok()?, thread % 2 == 1);
                    assert!(keeps || receipt.refund() == 1, "{kind:?}");
                    Some((key, keeps))
                };
                (0..200).map(|key| (round, key)).filter_map(charge).collect::<Vec<_>>()
            });
            let mut kept = BTreeMap::<_, u64>::new();
            for (key, keeps) in charges.concat() {
                *kept.entry(key).or_default() += u64::from(keeps);
            }
            for (key, count) in &kept {
                assert_eq!(rig.peek(key).remaining() + count, 1, "{kind:?}");
            }
            // A refunded key keeps its slot until its debt would have been paid.
            assert_eq!(rig.keys_in_debt(), kept.len(), "{kind:?}");
        }
    }
}

#[test]
fn charges_that_race_with_quota_changes_are_each_counted_once() {
    const KEYS: u64 = 20;
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("3,600/h"), KEYS as usize).adjustable());
        let control = rig.control().unwrap();
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            // Two at once, because changes must also be safe against each other.
            for counts in [[1_200, 3_600], [1_800, 2_400]] {
                let (control, done) = (&control, &done);
                scope.spawn(move || {
                    for count in counts.into_iter().cycle().take_while(|_| !done.load(SeqCst)) {
                        control.set_quota(Quota::per_hour(count)).unwrap();
                    }
                });
            }
            let charge = |_| (0..500 * KEYS).filter(|n| rig.check(n % KEYS).is_allowed()).count();
            let admitted = total(2, charge);
            done.store(true, SeqCst);
            assert_eq!(admitted as u64, 1_000 * KEYS, "{kind:?}");
        });
        control.set_quota(quota("3,600/h")).unwrap();
        for key in 0..KEYS {
            assert_eq!(rig.peek(key).remaining(), 2_600, "{kind:?}");
        }
    }
}

#[test]
fn racing_joint_checks_charge_all_or_nothing() {
    for kind in Kind::all() {
        let wide = Rig::adjustable(kind, "10/h");
        let narrow = wide.beside(Gcra, "3/h");
        let orders =
            [[wide.limiter.clone(), narrow.clone()], [narrow.clone(), wide.limiter.clone()]];
        let orders = orders.map(|pair| Limits::new(pair).unwrap());
        for round in 0..20 {
            wide.at(round * DAY);
            let admitted = total(THREADS, |thread| {
                (0..200).filter(|n| orders[thread % 2].check(n / 2).is_allowed()).count()
            });
            assert_eq!(admitted, 300, "{kind:?}");
            for key in 0..100 {
                let left = (wide.peek(key).remaining(), narrow.peek(key).remaining());
                assert_eq!(left, (7, 0), "{kind:?}");
            }
        }
    }
}

#[test]
fn racing_reservations_each_get_their_own_turn() {
    let rig = Rig::adjustable(Gcra, "1/s");
    let waiter = rig.waiter().unwrap();
    let lines = race(THREADS, |_| {
        (0..1_000).map(|_| waiter.reserve("a", 1, Duration::MAX).unwrap()).collect::<Vec<_>>()
    });
    let mut turns: Vec<_> = lines.iter().flatten().map(|place| place.delay()).collect();
    turns.sort_unstable();
    assert!(turns.into_iter().eq((0..4_000).map(secs)));
}

#[test]
fn racing_joint_waiters_run_within_every_limit() {
    for (first, second) in [(Gcra, Gcra), (Gcra, LeakyBucket), (LeakyBucket, LeakyBucket)] {
        let rig = Rig::adjustable(first, "1/s");
        let pair = [rig.limiter.clone(), rig.beside(second, "3/3s")];
        let waiter = Limits::new(pair.clone()).unwrap().waiter().unwrap();
        // Half of the threads stand in one line only, and so move its turn under the others.
        let runs = race(THREADS, |thread| {
            let join = |step: u64| {
                let costs = [[1, 1 + step % 3], [1, 1], [1, 0], [0, 2]][thread];
                let requests = [(&"a" as _, costs[0]), (&"a" as _, costs[1])];
                let place = waiter.reserve(requests, Duration::MAX).unwrap();
                let turn = place.delay().as_secs();
                place.keep();
                (turn, costs)
            };
            (0..10_000).map(join).collect::<Vec<_>>()
        });
        let mut runs = runs.concat();
        runs.sort_unstable();
        for (index, limiter) in pair.iter().enumerate() {
            let mut full_at = 0;
            for &(turn, costs) in runs.iter().filter(|(_, costs)| costs[index] > 0) {
                full_at = full_at.max(turn) + costs[index];
                assert!(full_at - turn <= limiter.quota().burst_size(), "{limiter:?} at {turn} s");
            }
        }
    }
}

#[test]
fn exactly_one_racing_denial_begins_a_lockout() {
    let lockout = Lockout::new(5, secs(60), secs(600));
    let rig = Rig::build(Kind::from(Gcra).builder(quota("1/h"), 2_000).lockout(lockout));
    let began = total(THREADS, |_| (0..6_000).filter(|n| rig.check(n / 3).began_lockout()).count());
    assert_eq!(began, 2_000);
}
