//! One receipt for several limits, and peeks at them.

use ratecell::Algorithm::{FixedWindow, Gcra, SlidingWindowLog};
use ratecell::Settlement::{Charged, Refunded};
use ratecell::{JointReceipt, Limits, Outcome};

use crate::support::*;

#[test]
fn one_receipt_settles_a_user_and_their_company() {
    for kind in Kind::refundable() {
        let requests = Rig::adjustable(kind, "10/min");
        let tokens = requests.beside(kind, "1000/min");
        let company = tokens.plan(quota("5000/min")).unwrap();
        let limits = Limits::new([requests.clone(), tokens.clone(), company.clone()]).unwrap();
        let charge = |cost| limits.charge([(&"ann", 1), (&"ann", cost), (&"acme", cost)]);
        let left = || {
            [requests.peek("ann"), tokens.peek("ann"), company.peek("acme")].map(|d| d.remaining())
        };

        let receipt = charge(400).unwrap();
        assert_eq!(receipt.decision().remaining(), 9, "{kind:?}");
        assert_eq!(receipt.receipts().each_ref().map(|part| part.cost()), [1, 400, 400]);
        assert_eq!(receipt.settle([1, 100, 100]), [Refunded(0), Refunded(300), Refunded(300)]);
        assert_eq!(left(), [9, 900, 4_900], "{kind:?}");

        assert_eq!(charge(400).unwrap().refund(), [1, 400, 400]);
        assert_eq!(left(), [9, 900, 4_900], "{kind:?}");

        let settled = charge(100).unwrap().settle([1, 600, 600]);
        assert_eq!(settled, [Refunded(0), Charged(500), Charged(500)]);
        drop(charge(100).unwrap());
        assert_eq!(left(), [7, 200, 4_200], "{kind:?}");

        assert_eq!(charge(201).unwrap_err().refused_by(), Some(1));
        assert_eq!(left(), [7, 200, 4_200], "{kind:?}");
    }
}

#[test]
fn a_log_takes_a_higher_cost_and_gives_nothing_back() {
    let log = Rig::adjustable(SlidingWindowLog, "20/min");
    let limits = Limits::new([log.clone(), log.beside(Gcra, "100/min")]).unwrap();
    let charge = || limits.charge([(&"a", 1), (&"a", 10)]).unwrap();
    assert_eq!(charge().refund(), [0, 10]);
    assert_eq!(charge().settle([3, 20]), [Charged(2), Charged(10)]);
    let waited = log.waiter().unwrap().wait("a", 2, secs(0)).unwrap();
    assert_eq!(waited.settle(8), Charged(6));
    assert_eq!(log.peek("a").remaining(), 20 - 1 - 3 - 8);
}

#[test]
fn a_log_that_is_settled_past_its_limit_waits_as_if_it_had_kept_every_unit() {
    for (true_cost, wait_for_one, wait_for_all) in
        [(8, 50, 60), (10, 60, 60), (11, 60, 60), (u64::MAX, 60, 60)]
    {
        let log = Rig::adjustable(SlidingWindowLog, "10/min");
        assert!(log.check_n("a", 4).is_allowed());
        log.at(secs(10));
        let receipt = log.waiter().unwrap().wait("a", 1, secs(0)).unwrap();
        assert_eq!(receipt.settle(true_cost), Charged(true_cost - 1));
        let waits = [1, 10].map(|cost| log.peek_n("a", cost).retry_after());
        assert_eq!(waits, [wait_for_one, wait_for_all].map(|wait| Some(secs(wait))), "{true_cost}");
        log.at(secs(70));
        assert_eq!(log.flood("a", 11), 10);
    }
}

#[test]
fn a_joint_wait_gives_one_receipt_too() {
    let rig = Rig::adjustable(Gcra, "10/min");
    let waiter = Limits::new([rig.clone(), rig.beside(Gcra, "100/min")]).unwrap().waiter().unwrap();
    let receipt: JointReceipt<2> = waiter.wait([(&"a", 1), (&"a", 50)], secs(0)).unwrap();
    assert_eq!(receipt.settle([1, 20]), [Refunded(0), Refunded(30)]);
}

#[test]
fn a_peek_foretells_the_check_and_spends_nothing() {
    for kind in Kind::all() {
        let rig = Rig::adjustable(kind, "3/min");
        let limits = Limits::new([rig.clone(), rig.beside(FixedWindow, "5/h")]).unwrap();
        for (minute, cost) in [(0, 2), (0, 2), (0, 4), (3, 3), (6, 1), (60, 1)] {
            rig.at(secs(60 * minute));
            let peeked = limits.peek_n("a", cost);
            assert_eq!(figures(peeked), figures(limits.peek_n("a", cost)));
            let checked = limits.check_n("a", cost);
            let gist = |d: ratecell::Decision| (d.outcome(), d.refused_by(), d.retry_after());
            assert_eq!(gist(peeked), gist(checked), "{kind:?} at minute {minute}");
        }
    }
}

#[test]
fn a_peek_adds_up_a_budget_that_is_named_twice() {
    let rig = Rig::adjustable(Gcra, "5/min");
    let limits = Limits::new([rig.clone(), rig.clone()]).unwrap();
    assert!(limits.check_n("a", 2).is_allowed());
    assert_eq!(limits.peek("a").outcome(), Outcome::Limited);
    assert!(limits.peek_each([(&"a", 1), (&"b", 1)]).is_allowed());
}
