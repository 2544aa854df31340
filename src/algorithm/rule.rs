//! One type for all the algorithms.

use super::batches::Batches;
use super::bucket::Bucket;
use super::counter::Counter;
use super::fixed::Fixed;
use super::log::Log;
use super::meter::{Meter, Reversible, State};
use super::sub_buckets::SubBuckets;
use super::windows::Windows;
use crate::rate::Rate;
use crate::table::Ring;
use crate::time::Ticks;

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Bucket(Bucket),
    Batches(Batches),
    Fixed(Fixed),
    Counter(Counter),
    SubBuckets(SubBuckets),
    Log(Log),
}

/// Compiles `$body` once for each algorithm, so that a check dispatches only once.
macro_rules! with_meter {
    ($rule:expr, |$meter:ident| $body:expr) => {
        match $rule {
            Rule::Bucket($meter) => $body,
            Rule::Batches($meter) => $body,
            Rule::Fixed($meter) => $body,
            Rule::Counter($meter) => $body,
            Rule::SubBuckets($meter) => $body,
            Rule::Log($meter) => $body,
        }
    };
}
pub(crate) use with_meter;

impl Rule {
    #[inline]
    pub(crate) fn limit(&self) -> u64 {
        with_meter!(self, |meter| meter.limit())
    }

    #[inline(always)]
    pub(crate) fn idle_at(&self, word: u64, ring: Ring<'_>) -> Ticks {
        with_meter!(self, |meter| meter.idle_at(word, ring))
    }

    /// Whether a quota change can alter when a word is idle.
    #[inline(always)]
    pub(crate) fn period_can_change(&self) -> bool {
        matches!(self, Self::Fixed(_) | Self::Counter(_))
    }

    pub(crate) fn ring_words(&self) -> usize {
        match self {
            Self::SubBuckets(meter) => meter.ring_words(),
            Self::Log(meter) => meter.length as usize,
            _ => 0,
        }
    }

    /// `None` for the log, whose entries cannot be taken back or exceed its ring.
    pub(crate) fn reversible(&self) -> Option<&dyn Reversible> {
        match self {
            Self::Bucket(meter) => Some(meter),
            Self::Batches(meter) => Some(meter),
            Self::Fixed(meter) => Some(meter),
            Self::Counter(meter) => Some(meter),
            Self::SubBuckets(meter) => Some(meter),
            Self::Log(_) => None,
        }
    }

    /// `old` is the same algorithm under another quota.
    pub(crate) fn carry_over(&self, old: &Self, state: State<'_>) -> u64 {
        match (self, old) {
            (Self::Bucket(new), Self::Bucket(old)) => new.carry_over(old, state),
            (Self::Batches(new), Self::Batches(old)) => new.carry_over(old, state),
            (Self::Fixed(new), Self::Fixed(old)) => new.carry_over(old, state),
            (Self::Counter(new), Self::Counter(old)) => new.carry_over(old, state),
            (Self::SubBuckets(new), Self::SubBuckets(old)) => new.carry_over(old, state),
            (Self::Log(new), Self::Log(old)) => new.carry_over(old, state),
            _ => unreachable!("a limiter keeps its algorithm"),
        }
    }

    /// Everything in the rule that follows from the quota.
    pub(crate) fn terms(&self) -> [u64; 7] {
        match *self {
            Self::Bucket(bucket) | Self::Batches(Batches { bucket, .. }) => bucket.rate.to_words(),
            Self::Fixed(Fixed { limit, windows, count_bits })
            | Self::Counter(Counter { limit, windows, count_bits }) => {
                [limit, windows.width, windows.phase, count_bits.into(), 0, 0, 0]
            }
            Self::SubBuckets(SubBuckets { limit, .. }) | Self::Log(Log { limit, .. }) => {
                [limit, 0, 0, 0, 0, 0, 0]
            }
        }
    }

    /// This algorithm under the quota that `terms` came from.
    #[inline]
    pub(crate) fn with_terms(mut self, terms: [u64; 7]) -> Self {
        match &mut self {
            Self::Bucket(bucket) | Self::Batches(Batches { bucket, .. }) => {
                bucket.rate = Rate::from_words(terms);
            }
            Self::Fixed(Fixed { limit, windows, count_bits })
            | Self::Counter(Counter { limit, windows, count_bits }) => {
                *windows = Windows { width: terms[1], phase: terms[2] };
                (*limit, *count_bits) = (terms[0], terms[3] as u32);
            }
            Self::SubBuckets(SubBuckets { limit, .. }) | Self::Log(Log { limit, .. }) => {
                *limit = terms[0];
            }
        }
        self
    }
}
