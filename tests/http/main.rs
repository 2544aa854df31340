//! The middleware, over real loopback sockets and with the clock frozen.

mod addresses;
mod admissions;
mod fields;
mod flights;
mod follow;
#[cfg(feature = "metrics")]
mod gateway;
mod grpc;
mod holds;
mod keys;
mod outcomes;
mod policies;
mod proxies;
mod refusals;
mod stalls;
mod support;
mod waiting;
