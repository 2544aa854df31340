//! Traffic, pinned threads and timed rounds.

pub mod keys;
pub mod load;
pub mod rounds;
pub mod threads;
pub mod turnover;
