//! Real threads racing to refund, reserve, change the quota and pass several limits.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ratecell::Algorithm::{Gcra, LeakyBucket};
use ratecell::{Limits, Lockout, Quota};

use crate::races::{THREADS, race, total};
use crate::support::*;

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
        let rig = Rig::build(
            kind.builder(quota("1/h"), 1).when_full(ratecell::WhenFull::Deny).adjustable(),
        );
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
