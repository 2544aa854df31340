//! Three primaries that share the slots.

use ratecell::redis::{Outage, Redis, RedisLimits};
use ratecell::{Algorithm, ManualClock, Outcome};

use crate::support::*;

const RANGES: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

fn node() -> Server {
    let bus = free_port();
    Server::with(&format!(
        "cluster-enabled yes\ncluster-port {bus}\ncluster-require-full-coverage no"
    ))
}

fn meet(server: &Server, other: &Server) {
    let (_, bus): (String, u16) = other.query("CONFIG GET cluster-port");
    server.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
}

fn id(server: &Server) -> String {
    server.query("CLUSTER MYID")
}

async fn cluster() -> [Server; 3] {
    let nodes = [node(), node(), node()];
    for (index, (first, last)) in RANGES.into_iter().enumerate() {
        nodes[index].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        nodes[index].run(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
    }
    (0..3).for_each(|index| meet(&nodes[index], &nodes[(index + 1) % 3]));
    let is_ready = |node: &Server| {
        ["cluster_state:ok", "cluster_slots_ok:16384"]
            .iter()
            .all(|sign| node.says("CLUSTER INFO", sign))
    };
    eventually("the cluster has formed", async || nodes.iter().all(is_ready)).await;
    nodes
}

fn slot(node: &Server, key: &str) -> u16 {
    node.query(&format!("CLUSTER KEYSLOT {key}"))
}

fn owner(slot: u16) -> usize {
    RANGES.iter().position(|&(_, last)| slot <= last).unwrap()
}

#[tokio::test]
async fn keys_go_straight_to_their_nodes_and_joint_limits_share_a_slot() {
    needs_redis!();
    let nodes = cluster().await;
    let redis = connect_on(&nodes[0].url(), &ManualClock::new()).await;
    let limiters = [0, 1, 2, 3, 4, 5].map(|index| {
        let builder = redis.limiter(&format!("{{}}{index}"), quota("2/min"));
        builder.algorithm(Algorithm::ALL[index]).local_capacity(1).build().unwrap()
    });
    let limits = RedisLimits::new(limiters.clone()).unwrap();
    let odd = ["", "{", "}", "{}", "{a}", "}{", "a{}b{c}"].map(String::from);
    for key in odd.into_iter().chain((0..30).map(|number| number.to_string())) {
        let each = limits
            .check_each(&key, [(&"ann", 1), (&"{bob}", 1), (&"", 1), (&7, 1), (&key, 0), (&(), 1)]);
        let decisions = [each.await, limits.check_n(&key, 2).await, limits.check(&key).await];
        let (scoped_is_plain, verdicts) =
            (key.is_empty(), decisions.map(|d| (d.is_allowed(), d.is_degraded())));
        assert_eq!(
            verdicts,
            [(true, false), (!scoped_is_plain, false), (scoped_is_plain, false)],
            "{key:?}"
        );
    }
    assert_eq!(redis.round_trips(), 37 * 3, "no call was redirected");
    assert!(nodes.iter().all(|node| node.query::<u64>("DBSIZE") > 0));

    nodes.iter().for_each(|node| node.run("SCRIPT FLUSH"));
    assert_eq!(flood(&limiters[0], "after a flush", 5).await, 2);
}

#[tokio::test]
async fn a_slot_that_moves_keeps_its_budgets() {
    needs_redis!();
    let nodes = cluster().await;
    let redis = connect_on(&nodes[0].url(), &ManualClock::new()).await;
    let limiter = redis.limiter("api", quota("10/min")).build().unwrap().scoped("acme");
    let key = limiter.redis_key("a");
    let slot = slot(&nodes[0], &key);
    let (from, to) = (&nodes[owner(slot)], &nodes[(owner(slot) + 1) % 3]);
    assert_eq!(flood(&limiter, "a", 2).await, 2);

    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    assert_eq!((flood(&limiter, "a", 2).await, flood(&limiter, "new", 3).await), (2, 3));
    from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 20000", to.port));
    assert_eq!(flood(&limiter, "a", 2).await, 2);
    for node in [to, from] {
        node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    assert_eq!((flood(&limiter, "a", 9).await, flood(&limiter, "new", 9).await), (4, 7));
    eventually("the new owner is known", async || {
        let before = redis.round_trips();
        let _ = limiter.peek("a").await;
        redis.round_trips() == before + 1
    })
    .await;
}

#[tokio::test]
async fn a_dead_node_takes_out_only_its_own_keys_until_its_replica_takes_over() {
    needs_redis!();
    let replica = node();
    let mut nodes = cluster().await;
    nodes.iter().for_each(|node| meet(&replica, node));
    let knows = |node: &Server, other: &Server| node.says("CLUSTER NODES", &id(other));
    eventually("all have met", async || {
        nodes.iter().all(|node| knows(&replica, node) && knows(node, &replica))
    })
    .await;
    replica.run(&format!("CLUSTER REPLICATE {}", id(&nodes[0])));

    // The URL lists only the node that dies.
    let redis = Redis::builder(&nodes[0].url())
        .deadline(PATIENT)
        .clock(ManualClock::new())
        .connect()
        .await
        .unwrap();
    let limiter = redis.limiter("api", quota("5/min")).on_outage(Outage::Deny).build().unwrap();
    let [lost, kept] = [0, 1].map(|node| {
        let mut keys = (0..).map(|number| format!("key {number}"));
        keys.find(|key| owner(slot(&nodes[0], &limiter.redis_key(key))) == node).unwrap()
    });
    assert_eq!(flood(&limiter, &lost, 2).await, 2);
    let is_copied = || {
        replica.says("INFO replication", "link_status:up") && replica.query::<u64>("DBSIZE") == 1
    };
    eventually("the replica has the key", async || is_copied()).await;
    nodes[0].run("SET {b}written-last 1");
    eventually("the replica has all of it", async || replica.query::<u64>("DBSIZE") == 2).await;

    nodes[0].kill();
    assert_eq!(limiter.check(&lost).await.outcome(), Outcome::Unavailable);
    assert_eq!(flood(&limiter, &kept, 9).await, 5);
    replica.run("CLUSTER FAILOVER TAKEOVER");
    until_recovered(&limiter, &lost).await;
    assert_eq!(flood(&limiter, &lost, 9).await, 3);
}
