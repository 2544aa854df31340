//! Waiting for several limits at once.

use std::time::Duration;

use ratecell::Algorithm::{FixedWindow, Gcra, LeakyBucket};
use ratecell::{JointReservation, JointWaiter, Limiter, Limits, Lockout, Outcome, Settlement};

use crate::support::*;

/// A waiter for the rig's limiter and a second one, which is also returned.
fn joined(rig: &Rig, kind: impl Into<Kind>, text: &str) -> (JointWaiter<2>, Limiter) {
    let second = rig.beside(kind, text);
    (Limits::new([rig.limiter.clone(), second.clone()]).unwrap().waiter().unwrap(), second)
}

#[track_caller]
fn reserve(waiter: &JointWaiter<2>, [first, second]: [u64; 2]) -> JointReservation<2> {
    waiter.reserve([(&"a", first), (&"a", second)], Duration::MAX).unwrap()
}

#[test]
fn the_turn_is_that_of_whichever_limit_is_slowest() {
    let requests = Rig::adjustable(Gcra, "2/min");
    let (waiter, _) = joined(&requests, Gcra, "6,000/min");
    let line = [6_000, 1_000, 100, 6_000].map(|tokens| reserve(&waiter, [1, tokens]));
    assert_eq!(line.each_ref().map(JointReservation::delay), [0, 10, 30, 71].map(secs));
}

#[test]
fn requests_held_back_by_one_limit_do_not_rush_another_together() {
    let shared = Rig::adjustable(Gcra, "1/s");
    let (waiter, users) = joined(&shared, Gcra, "1/min");
    let line = [1, 2, 3].map(|user| {
        assert!(users.check(user).is_allowed());
        waiter.reserve([(&"all", 1), (&user, 1)], Duration::MAX).unwrap()
    });
    assert_eq!(line.each_ref().map(JointReservation::delay), [60, 61, 62].map(secs));
}

#[test]
fn a_turn_past_the_deadline_names_its_limit_and_charges_nothing() {
    for (kind, text) in [(Gcra, "1/min"), (LeakyBucket, "1/min burst 5")] {
        let lockout = Lockout::new(1, secs(60), secs(600));
        let rig = Rig::build(Limiter::builder(quota("5/s"), 10).adjustable().lockout(lockout));
        let (waiter, slow) = joined(&rig, kind, text);
        assert!(slow.check("a").is_allowed());
        let refused = waiter.wait([(&"a", 1), (&"a", 1)], secs(60) - NANO).unwrap_err();
        assert_eq!((refused.refused_by(), refused.retry_after()), (Some(1), Some(secs(60))));
        assert_eq!(rig.flood("a", 5), 5, "{kind}: the other limit is not charged or locked");
        assert_eq!(slow.peek("a").reset_after(), secs(60), "{kind}");
    }
}

#[test]
fn a_cost_that_can_never_fit_takes_no_place() {
    let rig = Rig::adjustable(Gcra, "1/s");
    let (waiter, _) = joined(&rig, Gcra, "10/s");
    let refused = waiter.wait([(&"a", 1), (&"a", 11)], Duration::MAX).unwrap_err();
    assert_eq!((refused.outcome(), refused.refused_by()), (Outcome::CostTooLarge, Some(1)));
    assert_eq!(rig.keys_in_debt(), 0);
}

#[test]
fn a_full_table_does_not_hide_a_longer_wait() {
    let rig = Rig::adjustable(LeakyBucket, "1/min burst 5");
    let (waiter, full) = joined(&rig, Gcra, "1/s");
    assert!((0..50_000).filter(|key| !full.check(key).is_allowed()).count() > 0);
    rig.drain("a");
    let refusal = |max_wait| {
        let refused = waiter.reserve([(&"a", 1), (&"a", 1)], max_wait).unwrap_err();
        (refused.outcome(), refused.retry_after().unwrap().as_secs())
    };
    assert_eq!(refusal(secs(100)), (Outcome::Limited, 300));
    assert_eq!(refusal(secs(300)), (Outcome::TableFull, 1));
}

#[test]
fn cancelling_gives_every_limit_its_place_back() {
    let rig = Rig::adjustable(Gcra, "5/s");
    let (waiter, slow) = joined(&rig, Gcra, "1/min");
    assert!(slow.check("a").is_allowed());
    let reservation = reserve(&waiter, [1, 1]);
    assert!(!rig.check("a").is_allowed());
    drop(reservation);
    assert_eq!((rig.peek("a").remaining(), slow.peek("a").reset_after()), (5, secs(60)));
}

#[test]
fn each_receipt_settles_its_own_limit() {
    let requests = Rig::adjustable(Gcra, "60/min");
    let (waiter, tokens) = joined(&requests, Gcra, "10,000/min");
    let [request, estimate] = reserve(&waiter, [1, 4_000]).wait().into_receipts();
    assert_eq!((request.cost(), estimate.settle(1_000)), (1, Settlement::Refunded(3_000)));
    assert_eq!((requests.peek("a").remaining(), tokens.peek("a").remaining()), (59, 9_000));
}

#[test]
fn one_budget_named_twice_waits_for_the_sum() {
    for (kind, wait) in [(Gcra, 3), (LeakyBucket, 5)] {
        let rig = Rig::adjustable(kind, "1/s burst 5");
        let waiter = Limits::new([(); 2].map(|()| rig.limiter.clone())).unwrap().waiter().unwrap();
        let never = waiter.reserve([(&"a", 3), (&"a", 3)], Duration::MAX).unwrap_err();
        assert_eq!(never.outcome(), Outcome::CostTooLarge);
        rig.drain("a");
        for _cancelled in 0..2 {
            assert_eq!(reserve(&waiter, [1, 2]).delay(), secs(wait), "{kind}");
        }
        assert_eq!(reserve(&waiter, [1, 2]).keep().refund(), [1, 2]);
        assert_eq!(rig.peek("a").reset_after(), secs(5), "{kind}");
    }
}

#[test]
fn with_a_window_among_the_limits_only_the_present_is_reserved() {
    let rig = Rig::adjustable(Gcra, "5/s");
    let (waiter, _) = joined(&rig, FixedWindow, "1/s");
    assert_eq!(
        reserve(&waiter, [1, 1]).keep().into_receipts().map(|receipt| receipt.cost()),
        [1, 1]
    );
    let refused = waiter.reserve([(&"a", 1), (&"a", 1)], Duration::MAX).unwrap_err();
    assert_eq!((refused.refused_by(), refused.retry_after()), (Some(1), Some(secs(1))));
    assert_eq!(rig.peek("a").remaining(), 4);
}
