//! The middleware, over real loopback sockets and with the clock frozen.

mod addresses;
mod fields;
#[cfg(feature = "metrics")]
mod gateway;
mod grpc;
mod keys;
mod policies;
mod refusals;
mod support;
mod waiting;
