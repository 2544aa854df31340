//! A primary and its replica, with and without a sentinel.

use ratecell::ManualClock;
use ratecell::redis::RedisLimiter;

use crate::support::*;

async fn pair() -> (Server, Server) {
    let primary = Server::start();
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("the replica follows", async || replica.says("INFO replication", "link_status:up"))
        .await;
    (primary, replica)
}

fn sentinel_of(primary: &Server, settings: &str) -> Server {
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port);
    Server::sentinel(&format!("{monitor}\n{settings}"))
}

/// By order, since a sentinel's own timers would take a busy machine for a dead primary.
async fn fail_over(sentinel: &Server) {
    eventually("the sentinel starts a failover", async || {
        redis::cmd("SENTINEL").arg(&["FAILOVER", "main"]).exec(&mut sentinel.admin()).is_ok()
    })
    .await;
}

/// Of five units, spends two and waits until the replica knows.
async fn half_spent(url: &str, replica: &Server) -> RedisLimiter {
    let limiter =
        connect_on(url, &ManualClock::new()).await.limiter("api", quota("5/min")).build().unwrap();
    assert_eq!(limiter.check_n("a", 2).await.remaining(), 3);
    eventually("the key is replicated", async || replica.query::<u64>("DBSIZE") == 1).await;
    limiter
}

#[tokio::test]
async fn a_demoted_primary_is_left_for_the_new_one_without_an_outage() {
    needs_redis!();
    let (old, new) = pair().await;
    let limiter = half_spent(&format!("{},127.0.0.1:{}", old.url(), new.port), &new).await;
    new.run("REPLICAOF NO ONE");
    old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    assert_eq!(flood(&limiter, "a", 9).await, 3);
    assert!(new.script_runs() >= 9);
    assert_refused(try_connect(&old.url()).await, "is a replica");
}

#[tokio::test]
async fn a_failover_is_followed_while_the_old_primary_still_takes_writes() {
    needs_redis!();
    let (old, new) = pair().await;
    let sentinel = sentinel_of(&old, "");
    let limiter =
        half_spent(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port), &new).await;
    fail_over(&sentinel).await;
    eventually("calls reach the new primary", async || {
        let _ = limiter.peek("a").await;
        new.script_runs() > 0
    })
    .await;
    assert_eq!(flood(&limiter, "a", 9).await, 3);
}

#[tokio::test]
async fn a_dead_primary_and_a_dead_sentinel_are_both_survived() {
    needs_redis!();
    let (mut old, new) = pair().await;
    let mut first = sentinel_of(&old, "");
    first.kill();
    let mut second = sentinel_of(&old, "");
    let url = format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/main", first.port, second.port);
    let limiter = half_spent(&url, &new).await;
    let replicas = || format!("{:?}", second.query::<redis::Value>("SENTINEL REPLICAS main"));
    eventually("the sentinel has heard from the replica", async || replicas().contains("\"ok\""))
        .await;

    old.kill();
    assert!(limiter.check("a").await.is_degraded());
    fail_over(&second).await;
    until_recovered(&limiter, "a").await;
    second.kill();
    assert_eq!(flood(&limiter, "a", 9).await, 3);
}

#[tokio::test]
async fn mistakes_about_sentinels_are_named() {
    needs_redis!();
    let primary = Server::with("requirepass data-secret");
    let sentinel =
        sentinel_of(&primary, "sentinel auth-pass main data-secret\nrequirepass watch-secret");
    let url =
        |tail: &str| format!("redis+sentinel://:data-secret@127.0.0.1:{}/{tail}", sentinel.port);
    assert_refused(try_connect(&url("main")).await, "sentinel_password");
    assert_refused(
        try_connect(&url("other?sentinel_password=watch-secret")).await,
        "no primary named \"other\"",
    );
    let direct = format!("redis://:watch-secret@127.0.0.1:{}", sentinel.port);
    assert_refused(try_connect(&direct).await, "redis+sentinel://");
    let redis = connect(&url("main/2?sentinel_password=watch-secret")).await;
    assert_eq!(flood(&redis.limiter("api", quota("2/h")).build().unwrap(), "a", 3).await, 2);
}
