//! The engine through its public API, tested against its contract and not its internals.

mod batches;
mod buckets;
mod changes;
mod extremes;
mod full_table;
mod global;
mod keys;
mod life;
mod limits;
mod lockout;
mod model;
mod odds;
mod properties;
mod quotas;
mod races;
mod racing_operations;
mod real_inputs;
mod receipts;
mod set_up;
mod support;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;
mod waiting_jointly;
mod windows;
