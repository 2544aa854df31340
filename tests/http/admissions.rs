//! `RateLimitLayer::admit`, with no runtime.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, Request};
use ratecell::http::{Admission, RateLimitLayer};
use ratecell::policy::{Client, Policy};

use crate::support::policy;

const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::BROADCAST), 1);

fn admit(layer: &RateLimitLayer) -> Result<Admission, u16> {
    let mut request = Request::builder().extension(PEER).body(()).unwrap();
    let ruling = layer.admit(&mut request).now_or_never().expect("nothing is awaited");
    ruling.map_err(|refusal| refusal.status().as_u16())
}

fn left(policy: &Policy) -> u64 {
    policy.peek(Client::address(PEER.ip())).decision().unwrap().remaining()
}

#[test]
fn an_admission_holds_its_permit_and_its_bill() {
    let policy = policy("tiers.a = { quota = '100/h', limits.streams.quota = '1 in flight' }");
    let layer = RateLimitLayer::builder(policy.clone()).cost_by(|_| Some(50)).build().unwrap();
    let admission = admit(&layer).unwrap();
    assert_eq!(admit(&layer).unwrap_err(), 429);
    admission.bill().settle(7);
    drop(admission);
    assert_eq!(left(&policy), 93);
}

#[test]
fn each_response_gets_the_fields_and_is_charged_by_its_status() {
    let policy = policy("tiers.a.quota = '100/h'");
    let layer = RateLimitLayer::builder(policy.clone()).refund_on([500]).build().unwrap();
    let mut admission = admit(&layer).unwrap();
    for (status, after) in [(200, 99), (500, 100), (500, 100)] {
        let mut headers = HeaderMap::new();
        admission.respond(status, &mut headers);
        assert_eq!(headers["ratelimit"], "\"a\";r=99;t=36");
        assert_eq!(left(&policy), after);
    }
}

#[test]
fn a_held_request_keeps_its_turn_only_if_it_goes_ahead() {
    let policy = policy("tiers.a = { quota = '1/s burst 10', algorithm = 'leaky-bucket' }");
    let layer = RateLimitLayer::builder(policy.clone()).max_held(1).build().unwrap();
    assert_eq!(admit(&layer).unwrap().delay(), Duration::ZERO);
    assert_eq!(admit(&layer).unwrap().delay(), Duration::from_secs(1));
    assert_eq!(left(&policy), 9);

    let mut held = admit(&layer).unwrap();
    assert_eq!(admit(&layer).unwrap_err(), 503);
    held.go_ahead();
    admit(&layer).unwrap().respond(200, &mut HeaderMap::new());
    drop(held);
    assert_eq!(left(&policy), 7);
}
