//! The engine through its public API, tested against its contract and not its internals.

mod batches;
mod blocks;
mod buckets;
#[cfg(feature = "calendar")]
mod calendar;
mod changes;
mod errors;
mod estimates;
mod extremes;
mod floods;
mod floors;
mod full_table;
mod global;
mod joint_receipts;
mod keys;
mod life;
mod limits;
mod lockout;
mod model;
mod odds;
mod one_path;
mod permits;
mod properties;
mod quotas;
mod races;
mod racing_operations;
#[path = "../real_data/mod.rs"]
mod real_data;
mod real_inputs;
mod receipts;
mod refund_contract;
#[cfg(feature = "serde")]
mod serialized;
mod set_up;
mod strict_window;
mod support;
mod timestamps;
mod waiting;
#[cfg(feature = "tokio")]
mod waiting_async;
#[cfg(feature = "tokio")]
mod waiting_for_bytes;
#[cfg(feature = "tokio")]
mod waiting_in_line;
mod waiting_jointly;
mod waiting_on_any_runtime;
#[cfg(feature = "tokio")]
mod waiting_on_timers;
#[cfg(feature = "tokio")]
mod waiting_paused;
#[cfg(feature = "tokio")]
mod waiting_support;
mod windows;
