//! Races on a table of three slots. `model` says what each is checked for.

mod backlog;
mod batches;
mod blocks;
mod changes;
mod crashes;
mod early;
mod floors;
mod harness;
mod joint;
mod leases;
mod lockouts;
mod model;
mod permits;
mod refunds;
mod reloads;
mod rings;
mod slots;
mod spans;
mod storage;
mod world;

// What the files that `backlog` and `spans` compile import from their own crate.
mod observe {
    #[derive(Clone, Copy)]
    pub struct ClientId(pub u64);
}
mod platform {
    pub mod sync {
        pub use loom_atomics::AtomicU64;
        pub use std::sync::atomic::Ordering;
    }
}
#[path = "../../../src/time/mod.rs"]
mod time;
