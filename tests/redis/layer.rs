//! The tower layer over Redis.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{Request, Response};
use ratecell::Algorithm::{self, Gcra};
use ratecell::http::RateLimitLayer;
use ratecell::policy::{Client, Limit, PolicyConfig, Tier};
use ratecell::redis::{Leases, Outage};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// The status and the `Retry-After` and `X-RateLimit-Remaining` fields.
async fn get(layer: &RateLimitLayer, peer: &str) -> (u16, Option<u64>, Option<u64>) {
    let service =
        layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new()))));
    let request =
        Request::builder().extension(peer.parse::<SocketAddr>().unwrap()).body(()).unwrap();
    let response = tokio::spawn(service.oneshot(request)).await.unwrap().unwrap();
    let number = |name| Some(response.headers().get(name)?.to_str().unwrap().parse().unwrap());
    (response.status().as_u16(), number("retry-after"), number("x-ratelimit-remaining"))
}

#[tokio::test]
async fn layers_on_two_instances_share_each_clients_budget() {
    needs_redis!();
    let rig = Rig::new().await;
    let instances = [rig.redis.clone(), rig.other().await];
    let config = || PolicyConfig::new().tier(Tier::new("free").limit(Limit::new(quota("2/min"))));
    let over_limiters = instances
        .each_ref()
        .map(|redis| RateLimitLayer::new(redis.limiter("api", quota("2/min")).build().unwrap()));
    let over_policies = instances
        .each_ref()
        .map(|redis| RateLimitLayer::new(redis.policy("api", config()).build().unwrap()));
    for [first, second] in [over_limiters, over_policies] {
        assert_eq!(get(&first, "192.0.2.1:1").await, (200, None, Some(1)));
        assert_eq!(get(&second, "192.0.2.1:2").await, (200, None, Some(0)));
        assert_eq!(get(&first, "192.0.2.1:3").await, (429, Some(30), Some(0)));
        assert_eq!(get(&second, "192.0.2.2:1").await, (200, None, Some(1)));
    }
}

#[tokio::test]
async fn an_admission_without_tower_is_charged_and_refunded_on_redis() {
    needs_redis!();
    let rig = Rig::new().await;
    let layer = RateLimitLayer::new(rig.redis.limiter("api", quota("1/min")).build().unwrap());
    let peer: SocketAddr = "192.0.2.1:1".parse().unwrap();
    let admit =
        async || layer.admit(&mut Request::builder().extension(peer).body(()).unwrap()).await;
    admit().await.unwrap().bill().refund().await;
    assert!(admit().await.is_ok());
    assert_eq!(admit().await.unwrap_err().status(), 429);
}

#[tokio::test]
async fn a_layer_spends_its_costs_from_leases() {
    needs_redis!();
    let rig = Rig::new().await;
    let limiter = rig.builder(Gcra, "3,000/min").leases(Leases::new()).build().unwrap();
    let layer = RateLimitLayer::builder(limiter).cost_by(|_| Some(3)).build().unwrap();
    for request in 0..1_100 {
        assert_eq!(get(&layer, "192.0.2.1:1").await.0, if request < 1_000 { 200 } else { 429 });
    }
    assert!(rig.redis.round_trips() < 50);
}

#[tokio::test]
async fn an_outage_that_denies_is_a_503() {
    needs_redis!();
    let mut rig = Rig::new().await;
    let layer =
        RateLimitLayer::new(rig.builder(Gcra, "2/min").on_outage(Outage::Deny).build().unwrap());
    rig.server.kill();
    let (status, retry_after, _) = get(&layer, "192.0.2.1:1").await;
    assert_eq!((status, retry_after), (503, Some(1)));
}

#[tokio::test]
async fn only_failures_count() {
    needs_redis!();
    let rig = Rig::new().await;
    let tier = Tier::new("free").limit(Limit::new(quota("2/day")).count_only([401]));
    let policy = rig.redis.policy("api", PolicyConfig::new().tier(tier)).build().unwrap();
    let over_limiter = RateLimitLayer::builder(rig.limiter(Gcra, "2/day")).count_only([401]);
    for layer in [over_limiter, RateLimitLayer::builder(policy)] {
        let service = layer.key_by(|_| Some("ada")).build().unwrap().layer(service_fn(
            async |request: Request<u16>| Response::builder().status(*request.body()).body(()),
        ));
        for (status, seen) in
            [200, 200, 401, 200, 200, 401].map(|it| (it, it)).into_iter().chain([(200, 429)])
        {
            assert_eq!(service.clone().oneshot(Request::new(status)).await.unwrap().status(), seen);
        }
    }
    let log = rig.limiter(Algorithm::SlidingWindowLog, "1/s");
    assert_refused(RateLimitLayer::builder(log).share_bill().build(), "no refunds");
}

#[tokio::test]
async fn a_client_that_hangs_up_or_is_refused_a_hold_gives_its_turn_back() {
    needs_redis!();
    let rig = Rig::new().await;
    let leaky = Limit::new(quota("10/10s")).algorithm(Algorithm::LeakyBucket);
    let config = PolicyConfig::new().tier(Tier::new("free").limit(leaky));
    let policy = rig.redis.policy("api", config).build().unwrap();
    let limiter = rig.limiter(Algorithm::LeakyBucket, "10/10s");
    let layers =
        [RateLimitLayer::builder(limiter.clone()), RateLimitLayer::builder(policy.clone())];
    let client = Client::address([192, 0, 2, 1].into());
    let left = async || {
        let over_policy = policy.peek(client).await.decision().unwrap();
        limiter.peek(client).await.remaining() + over_policy.remaining()
    };
    for layer in layers.map(|layer| layer.max_held(1).build().unwrap()) {
        assert_eq!(get(&layer, "192.0.2.1:1").await.0, 200);
        let before = left().await;
        let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
        let request = Request::builder().extension(SocketAddr::from(([192, 0, 2, 1], 1)));
        let held = tokio::spawn(service.oneshot(request.body(()).unwrap()));
        eventually("it is held", async || left().await == before - 1).await;
        assert_eq!(get(&layer, "192.0.2.1:1").await.0, 503);
        assert_eq!(left().await, before - 1);
        held.abort();
        assert!(held.await.is_err());
        assert_eq!(left().await, before);
    }
}
