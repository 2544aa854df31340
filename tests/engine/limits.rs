//! Several limits on one request, all or nothing.

use ratecell::Algorithm::{FixedWindow, Gcra, LeakyBucket, SlidingWindowLog};
use ratecell::{Limits, Outcome};

use crate::support::*;

#[test]
fn a_denial_by_one_limit_charges_no_other() {
    for kind in Kind::all() {
        for swapped in [false, true] {
            let rig = Rig::adjustable(kind, "2/min");
            let mut pair = [rig.limiter.clone(), rig.beside(Gcra, "1/s")];
            pair.rotate_left(usize::from(swapped));
            let limits = Limits::new(pair).unwrap();
            let refusals = [0, 0, 1].map(|second| {
                rig.at(secs(second));
                let decision = limits.check("a");
                assert_eq!(decision.is_allowed(), decision.refused_by().is_none());
                decision.refused_by()
            });
            assert_eq!(refusals, [None, Some(usize::from(!swapped)), None], "{kind:?}");
        }
    }
}

#[test]
fn the_wait_is_the_longest_and_names_its_limit() {
    let rig = Rig::adjustable(Gcra, "1/s");
    let three = [rig.limiter.clone(), rig.beside(Gcra, "1/h"), rig.beside(Gcra, "1/min")];
    let limits = Limits::new(three).unwrap();
    assert!(limits.check("a").is_allowed());
    let denied = limits.check("a");
    assert_eq!((denied.refused_by(), denied.retry_after()), (Some(1), Some(secs(3_600))));
    rig.at(secs(3_600));
    assert!(limits.check("a").is_allowed());
}

#[test]
fn a_cost_that_one_limit_can_never_hold_offers_no_wait() {
    let rig = Rig::adjustable(Gcra, "10/s");
    let limits = Limits::new([rig.limiter.clone(), rig.beside(Gcra, "3/s")]).unwrap();
    rig.drain("a");
    let denied = limits.check_n("a", 4);
    assert_eq!((denied.outcome(), denied.retry_after()), (Outcome::CostTooLarge, None));
    assert_eq!(denied.refused_by(), Some(1));
}

#[test]
fn an_admission_reports_the_tightest_limit_and_the_longest_delay() {
    let rig = Rig::adjustable(LeakyBucket, "1/s burst 10");
    let limits = Limits::new([rig.limiter.clone(), rig.beside(Gcra, "3/min")]).unwrap();
    assert!(limits.check("a").is_allowed());
    let second = limits.check("a");
    assert_eq!((second.limit(), second.remaining(), second.delay()), (3, 1, secs(1)));
}

#[test]
fn users_share_their_organisations_limit() {
    let users = Rig::adjustable(Gcra, "2/min");
    let limits = Limits::new([users.limiter.clone(), users.beside(Gcra, "30/min")]).unwrap();
    let refusals = ["ann", "ann", "ann", "bob", "bob"]
        .map(|user| limits.check_each([(&user, 1), (&"acme", 10)]).refused_by());
    assert_eq!(refusals, [None, None, Some(0), None, Some(1)]);
    assert_eq!(users.peek("bob").remaining(), 1);
}

#[test]
fn one_budget_named_twice_is_charged_twice_or_not_at_all() {
    for kind in Kind::refundable() {
        let rig = Rig::adjustable(kind, "5/min");
        let limits = Limits::new([rig.limiter.clone(), rig.limiter.clone()]).unwrap();
        assert!(limits.check_n("a", 2).is_allowed(), "{kind:?}");
        assert!(!limits.check("a").is_allowed(), "{kind:?}");
        assert_eq!(rig.peek("a").remaining(), 1, "{kind:?}");
    }
}

#[test]
fn a_full_table_in_one_limit_charges_no_other() {
    let full = Rig::adjustable(Gcra, "1/h");
    assert!((0..50_000).filter(|key| !full.check(key).is_allowed()).count() > 0);
    for kind in Kind::all() {
        let other = full.beside(kind, "5/min");
        let denied = Limits::new([other.clone(), full.limiter.clone()]).unwrap().check("a");
        assert_eq!((denied.outcome(), denied.refused_by()), (Outcome::TableFull, Some(1)));
        assert_eq!(other.peek("a").remaining(), 5, "{kind:?}");
    }
}

#[test]
fn limits_that_could_not_be_undone_are_refused() {
    let plain = || Rig::new(Gcra, "1/s").limiter;
    assert_refused(Limits::new([plain(), plain()]), &["adjustable"]);
    let log = || Rig::adjustable(SlidingWindowLog, "1/s").limiter;
    assert_refused(Limits::new([log(), log()]), &["two sliding-window-log"]);
    assert!(Limits::new([]).is_err());
}

/// Unoptimised code gives each inlined copy of a function its own room on the stack.
#[test]
fn eight_limits_fit_a_small_stack() {
    let checks = || {
        for algorithm in [Gcra, FixedWindow] {
            let limits = Limits::new([(); 8].map(|()| Rig::adjustable(algorithm, "2/h").clone()));
            let limits = limits.unwrap();
            let answers = [limits.check("ann"), limits.check("ann"), limits.check("ann")];
            assert_eq!(answers.map(|it| it.is_allowed()), [true, true, false]);
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(checks).unwrap().join().unwrap();
}
