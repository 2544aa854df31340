//! The algorithms, by name.

use alloc::format;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use crate::{Error, ErrorKind};

/// How a quota of `n` per period is counted.
///
/// The three buckets refill steadily and take a burst. The four windows count in spans of one
/// period and take none. Names parse and print as `gcra`, `token-bucket` and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The generic cell rate algorithm: a bucket kept as the time at which it is full again.
    #[default]
    Gcra,
    /// Decides as [`Gcra`](Self::Gcra) does, unless it is
    /// [refilled in batches](crate::Builder::refill_every).
    TokenBucket,
    /// Decides as [`Gcra`](Self::Gcra) does, and gives each admitted request a
    /// [`delay`](crate::Decision::delay) that spaces the output evenly.
    LeakyBucket,
    /// `n` in each window. Windows start at multiples of the period since the Unix epoch, or
    /// follow the quota's [calendar](crate::Quota::in_zone).
    FixedWindow,
    /// Fixed windows, with the previous one's count fading as the current one passes. It can use
    /// [finer steps](crate::Builder::sub_buckets).
    SlidingWindowCounter,
    /// Exactly `n` in any span of one period. It keeps `n` timestamps for each slot.
    SlidingWindowLog,
    /// `n` at once. This is the algorithm of [requests in flight](crate::Quota::at_once), and of
    /// no other quota.
    InFlight,
    /// Never more than `n` in any span of one period, in memory that does not grow with `n`. It
    /// counts in 20 [sub-buckets](crate::Builder::sub_buckets) by default, and a client waits at
    /// most one of them longer than under the log.
    StrictWindow,
}

impl Algorithm {
    /// Every algorithm that counts a rate, which is all but [`InFlight`](Self::InFlight).
    pub const ALL: &[Self] = &[
        Self::Gcra,
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::FixedWindow,
        Self::SlidingWindowCounter,
        Self::SlidingWindowLog,
        Self::StrictWindow,
    ];

    /// The name that it parses from and prints as.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gcra => "gcra",
            Self::TokenBucket => "token-bucket",
            Self::LeakyBucket => "leaky-bucket",
            Self::FixedWindow => "fixed-window",
            Self::SlidingWindowCounter => "sliding-window-counter",
            Self::SlidingWindowLog => "sliding-window-log",
            Self::InFlight => "in-flight",
            Self::StrictWindow => "strict-window",
        }
    }

    /// Whether it refills steadily, and so takes a burst.
    pub const fn is_bucket(self) -> bool {
        matches!(self, Self::Gcra | Self::TokenBucket | Self::LeakyBucket)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    /// Ignores letter case, and takes `-`, `_`, a space or nothing between words.
    fn from_str(text: &str) -> Result<Self, Error> {
        let letters = |name: &str| name.trim().replace(['-', '_', ' '], "").to_lowercase();
        let wanted = letters(text);
        let mut all = Self::ALL.iter().copied().chain([Self::InFlight]);
        all.find(|known| letters(known.name()) == wanted).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|known| known.name()).collect();
            Error::of(
                ErrorKind::Syntax,
                format!("{text:?} is not an algorithm; choose one of {}", names.join(", ")),
            )
        })
    }
}
