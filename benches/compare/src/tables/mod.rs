//! One module for each table.

mod algorithms;
mod bounds;
mod calls;
mod clocks;
mod floods;
mod limits;
pub mod memory;
mod ratios;
pub mod scaling;
mod sizes;
mod tails;

use std::fmt;

use clap::ValueEnum;

use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Table {
    /// Throughput and p99 as threads are added, with a plot
    Scaling,
    /// The fastest peer's time over ours, in each workload
    Ratios,
    /// Check time by number of keys, also after they have turned over, and the time to build
    Sizes,
    /// Large tables beside a bare table of the same layout
    Bounds,
    /// Several limits on one request, and a policy
    Limits,
    /// Reading figures, `prepare`, and pingora-limits
    Calls,
    /// Each clock, and the caller's own time
    Clocks,
    /// Each algorithm beside GCRA and beside the same one in rate-net
    Algorithms,
    /// Percentiles of the time of single checks
    Tails,
    /// Resident memory (Linux only)
    Memory,
    /// The share of new keys that a full table admits
    Floods,
}

impl Table {
    pub fn print(self, options: &Options) -> Result {
        match self {
            Self::Scaling => scaling::print(options),
            Self::Ratios => ratios::print(options),
            Self::Sizes => sizes::print(options),
            Self::Bounds => bounds::print(options),
            Self::Limits => limits::print(options),
            Self::Calls => calls::print(options),
            Self::Clocks => clocks::print(options),
            Self::Algorithms => algorithms::print(options),
            Self::Tails => tails::print(options),
            Self::Memory => memory::print(options),
            Self::Floods => floods::print(options),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no table is hidden").get_name())
    }
}
