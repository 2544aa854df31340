//! Receipts, forced charges, resets and plans.

use ratecell::Algorithm::{self, FixedWindow, Gcra, SlidingWindowCounter, SlidingWindowLog};
use ratecell::{Outcome, Settlement};

use crate::support::*;

#[tokio::test]
async fn settling_moves_the_difference() {
    needs_redis!();
    let rig = Rig::new().await;
    let limiter = rig.limiter(Gcra, "10,000/min");
    let ledger = limiter.ledger().unwrap();
    let (early, late) =
        (ledger.charge("a", 4_000).await.unwrap(), ledger.charge("b", 4_000).await.unwrap());
    rig.at(secs(5));
    assert_eq!(
        tokio::spawn(early.settle(1_000)).await.unwrap().unwrap(),
        Settlement::Refunded(3_000)
    );
    assert_eq!(limiter.peek("a").await.remaining(), 9_833);
    rig.at(secs(60));
    assert_eq!(late.settle(1_000).await.unwrap(), Settlement::Refunded(0));

    let low = ledger.charge("b", 4_000).await.unwrap();
    assert_eq!(low.settle(11_000).await.unwrap(), Settlement::Charged(7_000));
    assert_eq!(limiter.peek_n("b", 1_000).await.retry_after(), Some(secs(12)));
}

#[tokio::test]
async fn a_refund_gives_nothing_from_an_earlier_window() {
    needs_redis!();
    let rig = Rig::new().await;
    for (algorithm, room) in [(FixedWindow, 5), (SlidingWindowCounter, 3)] {
        rig.at(secs(0));
        let limiter = rig.limiter(algorithm, "5/min");
        let receipt = limiter.ledger().unwrap().charge("a", 2).await.unwrap();
        rig.at(secs(61));
        assert_eq!(flood(&limiter, "a", 9).await, room);
        assert_eq!(receipt.refund().await.unwrap(), 0);
        assert_eq!(flood(&limiter, "a", 9).await, 0);
    }
}

#[tokio::test]
async fn a_forced_charge_goes_into_debt_and_never_wraps() {
    needs_redis!();
    let rig = Rig::new().await;
    let forced = rig.limiter(Gcra, "50/s").ledger().unwrap().force("a", 80).await;
    assert_eq!((forced.next_unit_after(), forced.reset_after()), (millis(620), millis(1_600)));

    for &algorithm in Algorithm::ALL.iter().filter(|&&algorithm| algorithm != SlidingWindowLog) {
        let limiter = rig.limiter(algorithm, "5/day");
        for cost in (6..64).step_by(7).map(|bits| 1 << bits).chain([u64::MAX; 3]) {
            let forced = limiter.ledger().unwrap().force("b", cost).await;
            assert_eq!(
                (forced.remaining(), forced.is_degraded()),
                (0, false),
                "{algorithm}, {cost}"
            );
            assert_eq!(limiter.check("b").await.outcome(), Outcome::Limited, "{algorithm}, {cost}");
        }
    }
    assert_refused(rig.limiter(SlidingWindowLog, "5/s").ledger(), "log");
}

#[tokio::test]
async fn a_reset_refills_one_key() {
    needs_redis!();
    let rig = Rig::new().await;
    for &algorithm in Algorithm::ALL {
        let limiter = rig.limiter(algorithm, "5/min");
        assert_eq!((flood(&limiter, "a", 6).await, flood(&limiter, "b", 6).await), (5, 5));
        limiter.reset("never seen").await.unwrap();
        limiter.reset("a").await.unwrap();
        assert_eq!(
            (flood(&limiter, "a", 6).await, flood(&limiter, "b", 6).await),
            (5, 0),
            "{algorithm}"
        );
    }
}

#[tokio::test]
async fn each_plan_has_its_own_budget_wherever_it_is_asked_for() {
    needs_redis!();
    let rig = Rig::new().await;
    for &algorithm in Algorithm::ALL {
        let limiter = rig.limiter(algorithm, "10/min");
        let free = limiter.plan(quota("2/min")).unwrap();
        assert_eq!(flood(&free, "a", 9).await, 2);
        assert_eq!(flood(&limiter.plan(quota("6/min")).unwrap(), "a", 9).await, 6);
        assert_eq!(flood(&limiter, "a", 20).await, 10);
        let elsewhere = rig.limiter(algorithm, "20/min").plan(quota("6/min")).unwrap();
        assert_eq!(flood(&elsewhere.plan(quota("2/min")).unwrap(), "a", 9).await, 0, "{algorithm}");
    }
}
