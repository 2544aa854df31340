//! Races on a table of three slots. `model` says what each is checked for.

mod backlog;
mod changes;
mod harness;
mod joint;
mod leases;
mod lockouts;
mod model;
mod refunds;
mod rings;
mod slots;
mod world;

// What the file that `backlog` compiles imports from its own crate.
mod observe {
    #[derive(Clone, Copy)]
    pub struct ClientId(pub u64);
}
mod sync {
    pub use loom_atomics::AtomicU64;
    pub use std::sync::atomic::Ordering;
}
