//! What `ratecell::sync` imports in a model, and the means to run a race.
//!
//! Loom's own atomics are wrapped for four reasons:
//!
//! - Loom remembers only the last access to a word, so it skips schedules in which two threads each
//!   load a word and then write it. Every step here first touches one dummy word, which makes all
//!   steps conflict. The touch is a CAS that fails, so it writes nothing that a fence could acquire.
//! - Loom can order a plain store wrongly against a read-modify-write, so stores are swaps.
//! - Loom bounds preemptions but not outdated loads, and those multiply faster.
//! - Outside a [`race`] a word is a plain integer. Set-up then costs loom nothing, and the same code
//!   can run without loom to tell what the right answers are.

mod atomics;
mod memory;

pub use atomics::{AtomicBool, AtomicU64};
pub use memory::{clear, explore, fence, is_racing, killed_after, on_a_large_stack, race};
