//! A keyed rate limiter for hot paths: lock-free, fixed in memory and exact.
//!
//! ```
//! use ratecell::Limiter;
//!
//! // Up to a million clients in debt at one time, in 36 MB.
//! let limiter = Limiter::new("100/min burst 20".parse()?, 1_000_000)?;
//!
//! let decision = limiter.check("alice");
//! if decision.is_allowed() {
//!     println!("{} left", decision.remaining());
//! } else {
//!     println!("retry in {:?}", decision.retry_after());
//! }
//! # Ok::<(), ratecell::Error>(())
//! ```
//!
//! # Guarantees
//!
//! 1. **Lock-free.** No check waits for another thread, even to add a key or reuse a slot.
//! 2. **Fixed memory.** Building allocates it all: 36 bytes a key of capacity plus at most 512 KiB,
//!    however long the keys are. A check never allocates, and there is nothing to clean up.
//! 3. **Never over the limit,** however threads interleave. A key in debt is never evicted.
//! 4. **Exact** to a nanosecond, without drift, while no more than `capacity` keys are in debt.
//! 5. **Honest when full.** A new key that finds no slot gets what [`WhenFull`] says.
//! 6. **A denial writes nothing shared,** so a flood from one client slows no other core.
//!
//! # Limits
//!
//! - A key is known by a 64-bit hash under a secret seed. It shares a budget with another with a
//!   probability of about (keys in the table) / 2^64.
//! - [`Outcome::TableFull`] can occur within capacity, less than once in 10^8 new keys.
//! - A limiter's time stops ten years after it was built. It then refills nobody.
//! - State lives in memory, so a restart refills every budget.
//! - Rings, [`Builder::adjustable`] and [`Builder::lockout`] take further memory, which
//!   [`Builder::memory_bytes`] tells beforehand.
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | check one key, or many | [`Limiter::check`], [`Limiter::check_batch`] |
//! | pick an algorithm or a clock | [`Builder`] |
//! | give clients different quotas | [`Limiter::plan`] |
//! | refund, settle or force a charge | [`Ledger`] |
//! | wait instead of denying | [`Waiter`] |
//! | reset a key, change the quota | [`Control`] |
//! | apply several limits at once | [`Limits`] |
//! | limit without keys | [`GlobalLimiter`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` | async waiting and paced streams |
//! | `observe`, `metrics`, `tracing` | module `observe`: counters, the most-throttled clients, and their export |
//! | `policy`, `config` | module `policy`: tiers and rules, in code or from TOML |
//! | `tower` | module `http`: middleware for axum, hyper and tonic |
//! | `axum`, `tonic` | the same, and it finds the peer's address in that server's requests |
//! | `redis` | module `redis`: one budget across processes |
//! | `cli` | the `ratecell` command, which replays access logs |

mod algorithm;
mod clock;
mod decision;
mod error;
mod hint;
#[cfg(feature = "tower")]
pub mod http;
pub mod key;
mod limiter;
#[cfg(feature = "observe")]
pub mod observe;
#[cfg(feature = "policy")]
pub mod policy;
mod quota;
mod rate;
mod raw;
#[cfg(feature = "redis")]
pub mod redis;
mod sync;
mod table;
mod time;

pub use algorithm::Algorithm;
pub use clock::{CachedClock, Clock, ClockSource, ManualClock, Moment};
pub use decision::{Decision, Outcome};
pub use error::Error;
pub use key::Key;
#[cfg(feature = "tokio")]
pub use limiter::PacedStream;
pub use limiter::{
    Builder, Control, GlobalLimiter, JointReservation, JointWaiter, Ledger, Limiter, Limits,
    Lockout, Paced, Receipt, Reservation, Settlement, Waiter, WhenFull,
};
pub use quota::Quota;

/// Runs the examples of the README and the manual.
#[cfg(all(doctest, not(ratecell_loom)))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/operations.md")]
struct Manual;

#[cfg(ratecell_loom)]
include!(concat!(env!("CARGO_MANIFEST_DIR"), "/hooks.rs"));
