//! Plans that share a table, and changing the quota of a running limiter.

use ratecell::Algorithm::{FixedWindow, Gcra, SlidingWindowLog};
use ratecell::Outcome;

use crate::support::*;

#[track_caller]
fn change(rig: &Rig, text: &str) {
    rig.control().unwrap().set_quota(quota(text)).unwrap();
}

#[test]
fn setting_the_same_quota_again_refills_nobody() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "5/min");
        let passed = (0..6).filter(|_| {
            change(&rig, "5/min");
            rig.check("a").is_allowed()
        });
        assert_eq!(passed.count(), 5, "{kind:?}");
    }
}

#[test]
fn used_units_are_capped_at_the_new_burst() {
    let rig = Rig::adjustable(Gcra, "100/min");
    assert_eq!(rig.flood("a", 50), 50);
    change(&rig, "10/min");
    let decision = rig.check("a");
    assert_eq!((decision.limit(), decision.outcome()), (10, Outcome::Limited));
    rig.assert_first_passes_at("a", secs(6));
}

#[test]
fn units_carry_over_and_not_the_time_they_took() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "100/min");
        assert!(rig.check("a").is_allowed());
        change(&rig, "10/min");
        assert_eq!(rig.check("a").remaining(), 8, "{kind:?}");
    }
}

#[test]
fn a_debt_is_paid_off_at_the_new_rate() {
    for algorithm in [Gcra, FixedWindow] {
        let rig = Rig::adjustable(algorithm, "100/day");
        rig.drain("a");
        change(&rig, "100/s");
        assert!(!rig.check("a").is_allowed(), "{algorithm}");
        assert_eq!(rig.at(secs(1)).flood("a", 200), 100, "{algorithm}");
    }
}

#[test]
fn raising_a_window_admits_only_the_difference() {
    let rig = Rig::adjustable(FixedWindow, "10/h");
    assert_eq!(rig.flood("a", 50), 10);
    change(&rig, "20/h");
    assert_eq!(rig.flood("a", 50), 10);
}

#[test]
fn a_key_unseen_through_many_changes_keeps_its_debt() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "60/min");
        assert!(rig.check_n("a", 7).is_allowed());
        for count in (10..50).cycle().take(300) {
            change(&rig, &format!("{count}/min"));
        }
        change(&rig, "20/min");
        assert_eq!(rig.flood("a", 20), 13, "{kind:?}");
    }
}

#[test]
fn a_slower_quota_keeps_a_key_past_its_old_expiry() {
    let rig = Rig::build(Kind::from(Gcra).builder(quota("10/s"), 1).adjustable());
    rig.drain("a");
    change(&rig, "10/h");
    rig.at(secs(60));
    assert!((0..10_000).filter(|key| !rig.check(key).is_allowed()).count() > 0);
    rig.assert_first_passes_at("a", secs(360));
}

#[test]
fn changes_do_not_keep_an_idle_key_in_the_table() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "60/min");
        assert!(rig.check("a").is_allowed());
        rig.at(secs(61));
        change(&rig, "30/min");
        assert_eq!(rig.at(secs(121)).keys_in_debt(), 0, "{kind:?}");
    }
}

#[test]
fn a_change_reaches_clones_handles_and_receipts() {
    let rig = Rig::adjustable(Gcra, "100/min");
    let (clone, ledger) = (rig.limiter.clone(), rig.ledger().unwrap());
    let receipt = ledger.charge("a", 4).unwrap();
    change(&rig, "10/min");
    assert_eq!(clone.quota(), quota("10/min"));
    assert_eq!(ledger.charge("a", 1).unwrap().decision().remaining(), 5);
    assert_eq!((receipt.refund(), clone.peek("a").remaining()), (4, 9));
}

#[test]
fn a_change_that_a_ring_cannot_hold_is_refused() {
    let rig = Rig::adjustable(SlidingWindowLog, "5/min");
    assert!(rig.control().unwrap().set_quota(quota("500/min")).is_err());
    assert_refused(rig.control().unwrap().set_quota(quota("5/h")), &["period"]);
    assert_eq!(rig.quota(), quota("5/min"));
}

#[test]
fn a_client_moved_to_another_plan_starts_fresh() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "10/min");
        let [free, paid] = ["2/min", "6/min"].map(|text| rig.plan(quota(text)).unwrap());
        assert_eq!(free.check_n("a", 2).remaining(), 0, "{kind:?}");
        assert_eq!(paid.check("a").remaining(), 5, "{kind:?}");
        assert_eq!(rig.check("a").remaining(), 9, "{kind:?}");
        assert_eq!((free.quota(), free.check("a").limit()), (quota("2/min"), 2));
        assert_eq!(rig.keys_in_debt(), 3, "{kind:?}: the plans share one table");
    }
}

#[test]
fn asking_for_the_same_plan_again_refills_nobody() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "10/min");
        let passed = (0..9).filter(|_| rig.plan(quota("2/min")).unwrap().check("a").is_allowed());
        assert_eq!(passed.count(), 2, "{kind:?}");
    }
}

#[test]
fn a_fast_plan_does_not_evict_a_slow_plans_debt() {
    let rig = Rig::build(Kind::from(Gcra).builder(quota("100/s"), 1));
    let daily = rig.plan(quota("1/day")).unwrap();
    assert!(daily.check("a").is_allowed());
    assert!((0..10_000).all(|key| rig.at(secs(key)).check(key).is_allowed()));
    assert_eq!(daily.check("a").retry_after(), Some(DAY - secs(9_999)));
}

#[test]
fn changing_a_limiters_quota_leaves_its_plans_alone() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "60/min");
        let plan = rig.plan(quota("30/min")).unwrap();
        assert!(plan.check_n("a", 30).is_allowed());
        let before = figures(plan.check_n("a", 0));
        change(&rig, "4/min");
        assert_eq!(figures(plan.check_n("a", 0)), before, "{kind:?}");
    }
}
