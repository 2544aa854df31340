//! Every admitted request, at its final cost and at the time it was admitted, obeys the quota.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use ratecell::Algorithm::{FixedWindow, Gcra};
use ratecell::{Receipt, Reservation, Settlement};

use crate::support::*;

#[test]
fn a_late_refund_does_not_return_what_time_has_paid() {
    for kind in Kind::refundable() {
        let rig = Rig::adjustable(kind, "10,000/min");
        let receipt = rig.ledger().unwrap().charge("a", 10_000).unwrap();
        let taken = rig.at(secs(60)).flood("a", 20_000);
        assert_eq!(receipt.refund(), 0, "{kind:?}");
        assert_eq!(rig.flood("a", 20_000), 0, "{kind:?} after {taken}");
    }
}

#[test]
fn two_refunds_do_not_both_return_the_same_unpaid_time() {
    let rig = Rig::adjustable(Gcra, "10/10s");
    let [first, second] = [5, 5].map(|cost| rig.ledger().unwrap().charge("a", cost).unwrap());
    assert_eq!(rig.at(secs(3)).flood("a", 9), 3);
    assert_eq!((first.refund(), second.refund()), (2, 5));
    assert_eq!(rig.flood("a", 20), 7);
}

#[test]
fn a_receipt_from_before_a_reset_gives_nothing_back() {
    for kind in Kind::refundable() {
        let rig = Rig::adjustable(kind, "10,000/min");
        let receipt = rig.ledger().unwrap().charge("a", 8_000).unwrap();
        rig.control().unwrap().reset("a");
        let later = rig.ledger().unwrap().charge("a", 9_000).unwrap();
        assert_eq!((receipt.refund(), rig.peek("a").remaining()), (0, 1_000), "{kind:?}");
        assert_eq!(later.refund(), 9_000, "{kind:?}");
    }
}

#[test]
fn a_cancelled_reservation_from_before_a_reset_gives_nothing_back() {
    let rig = Rig::adjustable(Gcra, "10/min");
    let reservation = rig.waiter().unwrap().reserve("a", 8, secs(0)).unwrap();
    rig.control().unwrap().reset("a");
    assert_eq!(rig.flood("a", 8), 8);
    drop(reservation);
    assert_eq!(rig.flood("a", 8), 2);
}

#[test]
fn a_refund_gives_away_no_turn_that_is_reserved() {
    let rig = Rig::adjustable(Gcra, "1/s");
    let (waiter, receipt) = (rig.waiter().unwrap(), rig.ledger().unwrap().charge("a", 1).unwrap());
    let first = waiter.reserve("a", 1, DAY).unwrap();
    assert_eq!(receipt.refund(), 0);
    assert_eq!((first.delay(), waiter.reserve("a", 1, DAY).unwrap().delay()), (secs(1), secs(2)));
}

#[test]
fn a_receipt_survives_a_quota_change_that_forgives_nothing() {
    for algorithm in [Gcra, FixedWindow] {
        let rig = Rig::adjustable(algorithm, "60/min");
        let receipt = rig.ledger().unwrap().charge("a", 40).unwrap();
        rig.control().unwrap().set_quota(quota("120/min")).unwrap();
        assert_eq!(rig.at(secs(5)).flood("a", 50), 50);
        assert_eq!(receipt.refund(), if algorithm == Gcra { 30 } else { 40 });
    }
}

#[test]
fn a_cut_voids_a_buckets_receipt_and_keeps_a_windows() {
    for kind in Kind::refundable() {
        let rig = Rig::adjustable(kind, "1,000/day");
        let receipt = rig.ledger().unwrap().charge("a", 1_000).unwrap();
        rig.control().unwrap().set_quota(quota("10/day")).unwrap();
        let given = if rig.algorithm().is_bucket() { 0 } else { 500 };
        assert_eq!(receipt.settle(500), Settlement::Refunded(given), "{kind:?}");
        assert_eq!(rig.peek("a").remaining(), 0, "{kind:?}");
        rig.control().unwrap().set_quota(quota("1,000/day")).unwrap();
        assert_eq!(rig.peek("a").remaining(), given, "{kind:?}");
    }
}

#[test]
fn a_saturated_tenant_with_high_estimates_gets_its_quota() {
    const MINUTES: u64 = 10;
    let rig = Rig::adjustable(Gcra, "1,000,000/min");
    let (ledger, mut running, mut used) = (rig.ledger().unwrap(), VecDeque::new(), 0);
    // The first two minutes spend the burst, and are not counted.
    for now in (0..(2 + MINUTES) * 60_000).step_by(20) {
        rig.at(millis(now));
        while running.front().is_some_and(|&(began, _)| began + 5_000 <= now) {
            let (_, receipt): (u64, Receipt) = running.pop_front().unwrap();
            receipt.settle(1_000);
        }
        while let Ok(receipt) = ledger.charge("acme", 4_000) {
            running.push_back((now, receipt));
            used += if now >= 120_000 { 1_000 } else { 0 };
        }
    }
    assert!((950_000..=1_010_000).contains(&(used / MINUTES)), "{} a minute", used / MINUTES);
}

const BURST: u64 = 12;
/// A unit refills in a second.
const PERIOD_MS: u64 = BURST * 1_000;

#[derive(Clone, Copy, Debug)]
enum Step {
    Advance(u64),
    Charge(u64),
    TakeAll,
    Reserve(u64),
    /// Which of the open ones, and the percentage of its cost that stands.
    Settle(usize, u64),
    Keep(usize),
    Cancel(usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..8_u64).prop_map(|halves| Step::Advance(halves * 500)),
        4 => (1..=BURST / 2).prop_map(Step::Charge),
        2 => Just(Step::TakeAll),
        1 => (1..=BURST).prop_map(Step::Reserve),
        4 => (any::<usize>(), prop_oneof![Just(0), 0..100_u64]).prop_map(|(which, share)| Step::Settle(which, share)),
        1 => any::<usize>().prop_map(Step::Keep),
        1 => any::<usize>().prop_map(Step::Cancel),
    ]
}

fn pick<T>(items: &mut Vec<T>, which: usize) -> Option<T> {
    which.checked_rem(items.len()).map(|index| items.swap_remove(index))
}

/// Each request's time in milliseconds, and its final cost.
fn history(kind: Kind, steps: &[Step]) -> Vec<(u64, u64)> {
    let rig = Rig::adjustable(kind, "12/12s");
    let (mut now, mut admitted) = (0, Vec::new());
    let mut receipts: Vec<(usize, Receipt)> = Vec::new();
    let mut reservations: Vec<(usize, Reservation)> = Vec::new();
    for &step in steps {
        match step {
            Step::Advance(by) => {
                now += by;
                rig.at(millis(now));
            }
            Step::Charge(cost) => {
                if let Ok(receipt) = rig.ledger().unwrap().charge("a", cost) {
                    receipts.push((admitted.len(), receipt));
                    admitted.push((now, cost));
                }
            }
            Step::TakeAll => admitted.push((now, rig.flood("a", 40) as u64)),
            Step::Reserve(cost) if rig.algorithm().is_bucket() => {
                let reservation = rig.waiter().unwrap().reserve("a", cost, Duration::MAX).unwrap();
                admitted.push((now + reservation.delay().as_millis() as u64, cost));
                reservations.push((admitted.len() - 1, reservation));
            }
            Step::Reserve(_) => {}
            Step::Settle(which, share) => {
                if let Some((index, receipt)) = pick(&mut receipts, which) {
                    admitted[index].1 = receipt.cost() * share / 100;
                    receipt.settle(admitted[index].1);
                }
            }
            Step::Keep(which) => {
                receipts.extend(pick(&mut reservations, which).map(|(at, it)| (at, it.keep())));
            }
            Step::Cancel(which) => {
                if let Some((index, _)) = pick(&mut reservations, which) {
                    admitted[index].1 = 0;
                }
            }
        }
    }
    admitted.push((now, rig.flood("a", 40) as u64));
    admitted.sort();
    admitted
}

proptest! {
    #![proptest_config(seeded(1_500))]

    /// A limiter that never refunds judges the history, as it would have been with right estimates.
    #[test]
    fn final_costs_obey_the_quota(steps in prop::collection::vec(step(), 1..60)) {
        for kind in Kind::refundable() {
            let (judge, history) = (Rig::new(kind, "12/12s"), history(kind, &steps));
            assert_eq!(judge.quota().period(), millis(PERIOD_MS));
            for &(time, cost) in &history {
                let is_allowed = judge.at(millis(time)).check_n("a", cost).is_allowed();
                prop_assert!(is_allowed, "{kind:?}: {cost} at {time} ms in {history:?}");
            }
        }
    }
}
