//! What the `compare` and `check` benchmarks share: the limiters, their keys and pinned threads.

pub mod contenders;
pub mod keys;
pub mod load;
pub mod threads;
