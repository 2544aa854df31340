//! The leaky bucket in a server, and pacing in a client.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use ratecell::http::{PaceError, PaceLayer, RateLimitLayer};
use ratecell::{Algorithm, Limiter, ManualClock, Outcome};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::Server;

const SECOND: Duration = Duration::from_secs(1);

fn limiter(quota: &str, algorithm: Algorithm) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    let builder = Limiter::builder(quota.parse().unwrap(), 100).algorithm(algorithm);
    (builder.adjustable().clock(clock.clone()).build().unwrap(), clock)
}

#[tokio::test]
async fn a_leaky_bucket_holds_requests_back_from_the_handler() {
    let (limiter, clock) = limiter("1/s burst 3", Algorithm::LeakyBucket);
    let (start, handler_clock) = (clock.now(), clock.clone());
    let handler = async move || (handler_clock.now() - start).as_secs().to_string();
    let server =
        Server::of(axum::Router::new().fallback(handler).layer(RateLimitLayer::new(limiter))).await;

    let mut requests: tokio::task::JoinSet<_> = (0..4).map(|_| server.get()).collect();
    let mut next = async || requests.join_next().await.unwrap().unwrap();
    let mut at_once = [next().await, next().await];
    at_once.sort_by_key(|reply| reply.status);
    assert_eq!((&*at_once[0].body, at_once[1].status), ("0", 429));
    for second in ["1", "2"] {
        clock.advance(SECOND);
        let reply = next().await;
        assert_eq!((&*reply.body, &*reply.field("x-ratelimit-limit")), (second, "3"));
    }
}

#[tokio::test]
async fn a_held_request_goes_to_the_service_that_was_ready() {
    let (limiter, clock) = limiter("1/s burst 2", Algorithm::LeakyBucket);
    let inner = service_fn(async |_| Ok::<_, Infallible>(http::Response::new(())));
    // This panics if a clone is called that was not polled.
    let inner = tower::limit::ConcurrencyLimit::new(inner, 1);
    let mut service =
        RateLimitLayer::builder(limiter).key_by(|_| Some("a")).build().unwrap().layer(inner);
    service.ready().await.unwrap().call(http::Request::new(())).await.unwrap();
    let held = service.ready().await.unwrap().call(http::Request::new(()));
    clock.advance(SECOND);
    assert_eq!(held.await.unwrap().status(), 200);
}

type Sent = Arc<Mutex<Vec<&'static str>>>;

/// A client that notes each request at the moment that it is called.
fn client(
    sent: &Sent,
) -> impl Service<&'static str, Response = (), Error = Infallible, Future: Send> + Clone + Send + use<>
{
    let sent = Arc::clone(sent);
    service_fn(move |request| {
        sent.lock().unwrap().push(request);
        std::future::ready(Ok(()))
    })
}

#[tokio::test]
async fn a_paced_client_sends_in_order_and_no_faster_than_the_quota() {
    let ((limiter, clock), sent) = (limiter("1/s", Algorithm::Gcra), Sent::default());
    let mut client = PaceLayer::new(&limiter, 2 * SECOND).unwrap().layer(client(&sent));
    let mut calls = ["a", "b", "c"].map(|request| client.call(request).fuse());

    let error = client.call("too late").await.unwrap_err();
    assert_eq!(error.downcast_ref::<PaceError>().unwrap().decision().outcome(), Outcome::Limited);
    for count in 1..=3 {
        calls.iter_mut().rev().for_each(|call| _ = call.now_or_never());
        assert_eq!(*sent.lock().unwrap(), ["a", "b", "c"][..count]);
        clock.advance(SECOND);
    }
}

#[tokio::test]
async fn a_dropped_call_gives_its_turn_back() {
    let ((limiter, clock), sent) = (limiter("1/s", Algorithm::Gcra), Sent::default());
    let mut client = PaceLayer::new(&limiter, 9 * SECOND).unwrap().layer(client(&sent));
    client.call("a").await.unwrap();
    assert!(client.call("dropped").now_or_never().is_none());
    let next = client.call("b");
    clock.advance(SECOND);
    next.now_or_never().unwrap().unwrap();
    assert_eq!(*sent.lock().unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn pacing_can_be_by_key_and_by_cost() {
    let ((limiter, _), sent) = (limiter("3/min", Algorithm::Gcra), Sent::default());
    let mut client = (PaceLayer::new(&limiter, Duration::ZERO).unwrap())
        .key_by(|request: &&str| request.as_bytes()[0])
        .cost_by(|request| request.len() as u64)
        .layer(client(&sent));
    for request in ["aa", "ab", "bb", "a", "cccc"] {
        let _ = client.call(request).await;
    }
    assert_eq!(*sent.lock().unwrap(), ["aa", "bb", "a"]);
}

#[test]
fn a_limiter_that_cannot_wait_is_refused() {
    assert!(PaceLayer::<()>::new(&limiter("1/s", Algorithm::FixedWindow).0, SECOND).is_err());
}
