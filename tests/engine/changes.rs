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
fn a_cut_and_a_raise_refill_nobody() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "600/min");
        assert!(rig.check_n("all", 600).is_allowed() && rig.check_n("half", 300).is_allowed());
        for text in ["60/min", "120/min", "60/min", "600/min", "60/min", "600/min"] {
            change(&rig, text);
        }
        assert_eq!([rig.flood("all", 700), rig.flood("half", 700)], [0, 300], "{kind:?}");
    }
}

#[test]
fn what_a_cut_hides_is_paid_off_as_the_old_quota_would_have() {
    for (days, left) in [(0, 0), (15, 500), (30, 1_000)] {
        let rig = Rig::adjustable(Gcra, "1000/30days");
        rig.drain("a");
        change(&rig, "10/30days");
        rig.at(days * DAY);
        change(&rig, "1000/30days");
        assert!((left.max(1) - 1..=left).contains(&rig.peek("a").remaining()), "{days}");
    }
}

#[test]
fn frequent_changes_do_not_put_off_the_end_of_arrears() {
    let rig = Rig::adjustable(FixedWindow, "1000/30days");
    let end = rig.check_n("a", 1_000).reset_after();
    for second in 0..1_000 {
        change(rig.at(secs(second)), ["10/day", "11/day"][second as usize % 2]);
    }
    change(rig.at(end + secs(5)), "1000/30days");
    assert_eq!(rig.flood("a", 1_001), 1_000);
}

#[test]
fn a_cut_to_a_shorter_window_remembers_the_longer() {
    let rig = Rig::adjustable(FixedWindow, "1000/day");
    rig.drain("a");
    change(&rig, "10/min");
    assert_eq!(rig.at(secs(60)).flood("a", 20), 10);
    change(&rig, "1000/day");
    assert_eq!([rig.flood("a", 20), rig.at(DAY).flood("a", 2_000)], [0, 1_000]);
}

#[test]
fn arrears_take_no_more_than_a_raise_adds() {
    let rig = Rig::adjustable(FixedWindow, "1000/30days");
    rig.drain("a");
    change(&rig, "10/h");
    rig.at(DAY);
    change(&rig, "20/h");
    assert_eq!(rig.peek("a").remaining(), 10);

    let rig = Rig::adjustable(Gcra, "1000/min");
    rig.drain("a");
    ["10/day", "100/h"].into_iter().for_each(|text| change(&rig, text));
    rig.assert_first_passes_at("a", secs(36));
}

#[test]
fn cutting_only_the_burst_again_and_again_adds_nothing_to_the_rate() {
    let (rig, mut passed) = (Rig::adjustable(Gcra, "1/s burst 100"), 0);
    for second in 0..=1_000 {
        change(&rig, ["1/s burst 100", "1/s burst 2"][second as usize / 125 % 2]);
        passed += rig.at(secs(second)).flood("a", 200);
    }
    assert_eq!(passed, 100 + 1_000);
}

#[test]
fn a_reset_forgives_what_a_cut_hid_and_refunds_work_beside_it() {
    let rig = Rig::adjustable(Gcra, "1000/day");
    ["a", "b"].into_iter().for_each(|key| rig.drain(key));
    change(&rig, "10/day");
    rig.control().unwrap().reset("a");
    assert_eq!(rig.at(DAY / 2).ledger().unwrap().charge("b", 4).unwrap().refund(), 4);
    change(&rig, "1000/day");
    assert_eq!(rig.peek("a").remaining(), 1_000);
    assert!((499..=500).contains(&rig.peek("b").remaining()));
}

#[test]
fn a_cut_and_a_raise_refill_no_key_that_a_flood_displaced() {
    for kind in Kind::all() {
        let rig = Rig::build(kind.builder(quota("600/min"), 10).adjustable());
        assert!((0..400).all(|key| rig.check_n(key, 20).is_allowed()), "{kind:?}");
        change(&rig, "12/min");
        // Some of them get a slot while the cut lasts.
        (0..100).for_each(|key| _ = rig.ledger().map(|ledger| ledger.force(key, 1)));
        change(&rig, "600/min");
        assert!((0..400).all(|key| rig.peek_n(key, 0).remaining() <= 580), "{kind:?}");
    }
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

#[test]
fn huge_arrears_come_back_whole_and_rounded_up_by_under_one_part_in_eight_million() {
    const BURST: u64 = 1_000_000_000;
    for used in [500_000_001, 500_000_017, 999_999_001] {
        let rig = Rig::adjustable(ratecell::Algorithm::Gcra, "1000000000/1000s");
        assert!(rig.check_n("ann", used).is_allowed());
        for text in ["1000/1000s", "1000000000/1000s"] {
            rig.control().unwrap().set_quota(quota(text)).unwrap();
        }
        let owed = BURST - rig.peek_n("ann", 0).remaining();
        assert!((used..=used + (used >> 23)).contains(&owed), "{used} became {owed}");
    }
}

/// The turn is noted as the end of the first cut's arrears, and the second cut's then last as long.
#[test]
fn a_turn_beside_arrears_holds_a_key_no_longer_than_its_first_quota_would_have() {
    let rig = Rig::adjustable(ratecell::Algorithm::Gcra, "5/s burst 16");
    let waiter = rig.waiter().unwrap();
    let _turns = [(); 3].map(|()| waiter.reserve("ann", 7, secs(60)).unwrap());
    let as_it_was = rig.peek_n("ann", 0).reset_after();
    assert_eq!(as_it_was, millis(4_200));
    for text in ["1/s", "1000/s", "1/s burst 3", "4/s burst 12"] {
        rig.control().unwrap().set_quota(quota(text)).unwrap();
    }
    let whole_after = rig.peek_n("ann", 0).reset_after();
    assert!((secs(3)..=as_it_was + millis(1)).contains(&whole_after), "{whole_after:?}");
}

#[test]
fn a_cancelled_turn_puts_off_the_end_of_arrears_no_further_than_that_turn() {
    let owed_after = |wait| {
        let rig = Rig::adjustable(ratecell::Algorithm::Gcra, "12/s");
        let control = rig.control().unwrap();
        assert!(rig.check_n("ann", 6).is_allowed());
        control.set_quota(quota("1/5s")).unwrap();
        let turn = rig.waiter().unwrap().reserve("ann", 1, secs(60)).unwrap();
        assert_eq!(turn.delay(), secs(5));
        drop(turn);
        rig.clock.advance(wait);
        control.set_quota(quota("12/s")).unwrap();
        12 - rig.peek_n("ann", 0).remaining()
    };
    assert_eq!([millis(0), millis(5_001)].map(owed_after), [6, 0]);
}
