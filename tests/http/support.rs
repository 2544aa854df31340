//! Servers on loopback, and a client that sends exactly the bytes that it is given.

use std::net::SocketAddr;

use axum::Router;
use http::HeaderMap;
use ratecell::http::{RateLimitBuilder, RateLimitLayer, TrustedProxies};
use ratecell::policy::{Policy, PolicyConfig};
use ratecell::{Limiter, ManualClock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub fn limiter(quota: &str) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(quota.parse().unwrap(), 1_000).clock(clock.clone()).build().unwrap(), clock)
}

pub fn layer(quota: &str) -> RateLimitBuilder {
    RateLimitLayer::builder(limiter(quota).0)
}

pub fn policy(toml: &str) -> Policy {
    Policy::builder(PolicyConfig::from_toml(toml).unwrap())
        .clock(ManualClock::new())
        .build()
        .unwrap()
}

/// The tests' own address and 10.0.0.0/8.
pub fn proxies() -> TrustedProxies {
    TrustedProxies::new(["127.0.0.1", "10.0.0.0/8"]).unwrap()
}

pub fn any_path() -> Router {
    Router::new().fallback(async || "ok")
}

pub async fn listen() -> (TcpListener, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server(listener.local_addr().unwrap());
    (listener, server)
}

/// It ends with the test's runtime.
#[derive(Clone, Copy)]
pub struct Server(pub SocketAddr);

impl Server {
    pub async fn behind(layer: RateLimitBuilder) -> Self {
        Self::of(any_path().layer(layer.build().unwrap())).await
    }

    pub async fn of(app: Router) -> Self {
        let (listener, server) = listen().await;
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        server
    }

    pub async fn get(self) -> Reply {
        self.send("GET /", "").await
    }

    /// The status of a GET with these header lines.
    pub async fn status(self, headers: impl AsRef<[u8]>) -> u16 {
        self.send("GET /", headers).await.status
    }

    /// One request on a connection of its own. `headers` has a line for each.
    pub async fn send(self, method_and_target: &str, headers: impl AsRef<[u8]>) -> Reply {
        let mut request =
            format!("{method_and_target} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n")
                .into_bytes();
        for line in headers.as_ref().split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            request.extend([line, b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        let mut stream = TcpStream::connect(self.0).await.unwrap();
        stream.write_all(&request).await.unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();

        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let headers = head.lines().skip(1).map(|line| line.split_once(": ").unwrap());
        Reply {
            status: head[9..12].parse().unwrap(),
            headers: headers
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect(),
            body: body.to_owned(),
        }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// All of the field's lines, joined; empty if it has none.
    pub fn field(&self, name: &str) -> String {
        let lines = self.headers.get_all(name).iter().map(|line| line.to_str().unwrap());
        lines.collect::<Vec<_>>().join(", ")
    }

    pub fn problem(&self) -> serde_json::Value {
        assert_eq!(self.field("content-type"), "application/problem+json");
        serde_json::from_str(&self.body).unwrap()
    }
}
