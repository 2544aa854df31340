#[path = "processes.rs"]
mod processes;
#[path = "redis/mod.rs"]
mod redis;
#[path = "reloads.rs"]
mod reloads;

/// Private parts that the models need. `src/lib.rs` includes this file under `ratecell_loom`.
pub mod hooks {
    pub use crate::processes::Process;
    pub use crate::redis::{Claim, LeasedKey, RememberedDenials, interleave_slots_and_clock};
    pub use crate::reloads::Succession;

    pub fn two_blocks(limiter: &crate::Limiter, size: u64) -> crate::Blocks {
        crate::Blocks::new(limiter, limiter.hasher.hash(&"all"), size, 2).unwrap()
    }

    pub fn check_as(blocks: &crate::Blocks, thread: usize) -> crate::Decision {
        blocks.check_as(thread, 1)
    }

    /// Each reserved slot takes one. After the first they count up from 1 whoever draws them, since
    /// loom's threads share their thread-locals.
    pub fn draw_ticket(limiter: &crate::Limiter) -> u64 {
        crate::engine::table::Expiry::ticket(limiter.engine())
    }

    /// As a save does with another's.
    pub fn take_in(table: &crate::Limiter, other: &crate::Limiter) {
        assert!(other.debts().raise(table, crate::limiter::debts::Merge::Max));
    }

    pub fn tag(seed: u64, key: &str) -> u64 {
        crate::key::KeyHasher::seeded(seed).hash(&key)
    }
}
