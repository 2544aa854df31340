use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use ratecell::http::RateLimitLayer;
use ratecell::{Limiter, ManualClock, Quota};
use serde_json::json;
use tower::Layer;

use crate::support::{Server, layer};

#[tokio::test]
async fn a_429_is_an_uncached_problem_that_the_handler_never_sees() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let app = axum::Router::new().fallback(async move || _ = counted.fetch_add(1, Relaxed));
    let server = Server::of(app.layer(layer("1/min").build().unwrap())).await;
    server.get().await;
    let reply = server.get().await;
    assert_eq!((reply.status, calls.load(Relaxed)), (429, 1));
    assert_eq!(reply.field("cache-control"), "no-store");
    assert_eq!(reply.field("content-length"), reply.body.len().to_string());
    let expected = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "detail": "Too many requests. Wait before sending more.",
        "violated-policies": ["default"],
    });
    assert_eq!(reply.problem(), expected);
    assert_eq!(server.send("HEAD /", "").await.body, "");
}

#[tokio::test]
async fn the_body_can_be_replaced_and_the_fields_stay() {
    let layer = layer("1/min").on_refusal(|refusal, response| {
        let (path, wait) = (refusal.request().uri.path(), refusal.retry_after().unwrap());
        response.headers_mut().insert("content-type", "text/plain".parse().unwrap());
        *response.body_mut() = format!("{path} {:?} {wait:?}", refusal.cause()).into();
    });
    let server = Server::behind(layer).await;
    server.get().await;
    let reply = server.send("GET /a", "").await;
    assert_eq!((reply.status, &*reply.body), (429, "/a Limited 60s"));
    assert_eq!([reply.field("content-type"), reply.field("retry-after")], ["text/plain", "60"]);
}

#[tokio::test]
async fn a_cost_that_can_never_fit_offers_no_wait() {
    let reply = Server::behind(layer("5/min").cost_by(|_| Some(6))).await.get().await;
    assert_eq!((reply.status, &*reply.field("retry-after")), (429, ""));
    assert!(reply.problem()["detail"].to_string().contains("costs more"));
}

#[tokio::test]
async fn a_full_table_is_a_503_and_known_clients_go_on() {
    let limiter =
        Limiter::builder(Quota::per_minute(5), 1).clock(ManualClock::new()).build().unwrap();
    assert!(limiter.check_n("known", 3).is_allowed());
    (0..100_000u64).for_each(|key| _ = limiter.check(key));
    let server = Server::behind(RateLimitLayer::builder(limiter).key_by_header("key")).await;

    let reply = server.send("GET /", "key: new").await;
    assert_eq!(reply.status, 503);
    assert!(reply.field("retry-after").parse::<u64>().unwrap() >= 1);
    assert_eq!(reply.field("x-ratelimit-remaining"), "0");
    let problem = reply.problem();
    assert!(problem["type"].as_str().unwrap().ends_with("#temporary-reduced-capacity"));
    assert_eq!(problem["violated-policies"], json!(["default"]));
    assert_eq!(server.status("key: known").await, 200);
}

#[tokio::test]
async fn a_refused_head_over_http_2_has_no_body() {
    use hyper::{client, server};

    let service =
        tower::service_fn(async |_| Ok::<_, Infallible>(http::Response::new(String::new())));
    let service = layer("1/min").key_by(|_| Some("a")).build().unwrap().layer(service);
    let (near, far) = tokio::io::duplex(4_096);
    let server = server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::spawn(server.serve_connection(TokioIo::new(far), TowerToHyperService::new(service)));
    let handshake = client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(near));
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);

    let mut send = async |method| {
        let request = http::Request::builder().method(method).uri("http://test/");
        let response = client.send_request(request.body(String::new()).unwrap()).await.unwrap();
        let (head, body) = response.into_parts();
        (head, body.collect().await.unwrap().to_bytes())
    };
    let [_, (_, get_body), (head, body)] =
        [send("GET").await, send("GET").await, send("HEAD").await];
    assert_eq!((head.status.as_u16(), body.len()), (429, 0));
    assert_eq!(head.headers["content-length"], get_body.len().to_string());
}
