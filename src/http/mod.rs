//! Tower middleware for axum, hyper and tonic, over a [`Limiter`](crate::Limiter) or a
//! [`Policy`](crate::policy::Policy).
//!
//! [`RateLimitLayer`] protects a server, and [`PaceLayer`] paces an outgoing client.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use axum::{Router, routing::get};
//! use ratecell::{Limiter, http::RateLimitLayer};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::new("100/min".parse()?, 100_000)?;
//! let app = Router::new().route("/", get(async || "hello")).layer(RateLimitLayer::new(limiter));
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(()) }
//! ```
//!
//! The layer finds the peer's address in the request's extensions: axum's `ConnectInfo` with the
//! feature `axum`, tonic's `TcpConnectInfo` with the feature `tonic`, a plain `SocketAddr` always,
//! or anything else through [`peer_address`](RateLimitBuilder::peer_address).
//!
//! | Request | HTTP status | gRPC status |
//! |---|---|---|
//! | Over a limit, or banned | 429 | 8, with pushback |
//! | Table full, or shared store down | 503 | 14 |
//! | On the deny list | 403 | 7 |
//! | Sends its key header twice, with different values | 400 | 3 |
//! | The server gave no peer address | 500 | 13 |

mod backend;
mod body;
mod builder;
mod digits;
mod fields;
mod forwarded;
mod future;
mod gate;
mod head;
mod identity;
mod layer;
mod pace;
#[cfg(feature = "redis")]
mod redis;
mod refusal;

pub use backend::Backend;
pub use body::ResponseBody;
pub use builder::RateLimitBuilder;
pub use fields::{Fields, Reset};
pub use forwarded::TrustedProxies;
pub use future::ResponseFuture;
pub use head::Head;
pub use identity::ClientKey;
pub use layer::{RateLimit, RateLimitLayer};
pub use pace::{Pace, PaceError, PaceLayer};
pub use refusal::{Cause, Refusal};

type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

#[cfg(all(doctest, feature = "axum", feature = "tonic"))]
#[doc = include_str!("../../docs/http.md")]
struct Manual;
