//! The tower layer over Redis.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{Request, Response};
use ratecell::Algorithm::Gcra;
use ratecell::http::RateLimitLayer;
use ratecell::policy::{Limit, PolicyConfig, Tier};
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
