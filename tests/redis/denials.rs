//! Denials that are repeated without a round trip.

use std::time::Duration;

use ratecell::Algorithm::{self, Gcra};
use ratecell::redis::RedisLimits;

use crate::support::*;

#[tokio::test]
async fn a_denied_client_costs_no_round_trip_until_its_wait_is_over() {
    needs_redis!();
    let rig = Rig::new().await;
    for &algorithm in Algorithm::ALL {
        rig.at(secs(0));
        let limiter = rig.builder(algorithm, "5/min").cache_denials().build().unwrap();
        assert_eq!(flood(&limiter, "a", 5).await, 5);
        let wait = limiter.check("a").await.retry_after().unwrap();
        let runs = rig.server.script_runs();
        assert_eq!(flood(&limiter, "a", 1_000).await, 0);
        rig.at(wait - Duration::from_micros(1));
        assert_eq!(
            limiter.check("a").await.retry_after(),
            Some(Duration::from_micros(1)),
            "{algorithm}"
        );
        assert_eq!(rig.server.script_runs(), runs, "{algorithm}");
        assert!(limiter.check("b").await.is_allowed());
        rig.at(wait);
        assert!(limiter.check("a").await.is_allowed(), "{algorithm}");
    }
}

#[tokio::test]
async fn a_denied_cost_does_not_block_a_smaller_one() {
    needs_redis!();
    let rig = Rig::new().await;
    for &algorithm in Algorithm::ALL {
        let limiter = rig.builder(algorithm, "10/min").cache_denials().build().unwrap();
        assert!(
            limiter.check_n("a", 7).await.is_allowed()
                && !limiter.check_n("a", 5).await.is_allowed()
        );
        assert_eq!(flood(&limiter, "a", 9).await, 3, "{algorithm}");
    }
}

#[tokio::test]
async fn a_refund_or_reset_ends_a_denial_here_and_elsewhere_only_with_the_wait() {
    needs_redis!();
    let rig = Rig::new().await;
    let [here, elsewhere] =
        [(); 2].map(|()| rig.builder(Gcra, "2/min").cache_denials().build().unwrap());
    let receipt = here.ledger().unwrap().charge("a", 2).await.unwrap();
    assert_eq!(flood(&here, "a", 2).await, 0);
    assert_eq!(receipt.refund().await.unwrap(), 2);
    assert_eq!((flood(&here, "a", 3).await, flood(&elsewhere, "a", 1).await), (2, 0));
    here.reset("a").await.unwrap();
    assert_eq!((flood(&here, "a", 1).await, flood(&elsewhere, "a", 1).await), (1, 0));
    rig.at(secs(30));
    assert_eq!(flood(&elsewhere, "a", 3).await, 2);
}

#[tokio::test]
async fn a_remembered_denial_spares_the_other_limits_too() {
    needs_redis!();
    let rig = Rig::new().await;
    let wide = rig.named("wide", "100/min");
    let limits = RedisLimits::new([
        wide.clone(),
        rig.builder(Gcra, "1/min").cache_denials().build().unwrap(),
    ])
    .unwrap();
    assert!(limits.check("a").await.is_allowed());
    for _ in 0..50 {
        let denied = limits.check("a").await;
        assert_eq!((denied.refused_by(), denied.retry_after()), (Some(1), Some(secs(60))));
    }
    assert_eq!(rig.redis.round_trips(), 2);
    assert_eq!(wide.peek("a").await.remaining(), 99);
}

#[tokio::test]
async fn more_denied_clients_than_there_is_room_for_are_still_judged_right() {
    needs_redis!();
    let rig = Rig::new().await;
    let limiter = rig.builder(Gcra, "1/min").local_capacity(1).cache_denials().build().unwrap();
    for minute in 0..2 {
        rig.at(secs(60 * minute));
        let before = rig.redis.round_trips();
        for key in 0..100 {
            assert_eq!(flood(&limiter, &format!("{minute} {key}"), 3).await, 1);
        }
        let spared = 300 - (rig.redis.round_trips() - before);
        assert!(
            (1..=10).contains(&spared),
            "{spared}: the table is fixed, and its slots are used again"
        );
    }
}
