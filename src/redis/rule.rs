//! A quota and an algorithm as the script sees them: whole numbers, and microseconds.

use std::time::Duration;

use crate::{Algorithm, Builder, Error, Limiter, Quota};

/// The script's sums are exact up to here.
const LARGEST: u64 = 1 << 52;
/// So that a counter's value fits the first read of a key that is expected to hold a log.
const MOST_SUB_BUCKETS: u32 = 100;

const FORMAT_VERSION: u8 = 1;
const TAG_BYTES: usize = 28;

/// A limit as the user describes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Terms {
    pub quota: Quota,
    pub algorithm: Algorithm,
    pub refill_every: Option<Duration>,
    pub sub_buckets: Option<u32>,
}

impl Terms {
    /// The same limit in this process.
    pub fn local(&self, capacity: usize) -> Builder {
        let mut builder = Limiter::builder(self.quota, capacity).algorithm(self.algorithm);
        if let Some(interval) = self.refill_every {
            builder = builder.refill_every(interval);
        }
        if let Some(count) = self.sub_buckets {
            builder = builder.sub_buckets(count);
        }
        builder
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// Refills by `units / per` each `step`.
    Bucket {
        units: u64,
        per: u64,
        step: u64,
    },
    /// Keeps `counts` counts, each of `period / splits`. Of several, the oldest is weighted.
    Windows {
        period: u64,
        splits: u64,
        counts: usize,
    },
    Log,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rule {
    pub terms: Terms,
    pub limit: u64,
    pub shape: Shape,
    /// Describes the rule to the script, and starts each value that is stored under it.
    pub tag: [u8; TAG_BYTES],
}

impl Rule {
    pub fn new(terms: Terms) -> Result<Self, Error> {
        // What works here must also work locally, and fail in the same words.
        terms.local(1).memory_bytes()?;
        let quota = terms.quota;
        let limit = bounded("burst", quota.burst_size().into())?;
        let (count, nanos) = (u128::from(quota.count()), quota.period().as_nanos());
        let windows = |sub_buckets: u32| {
            let period = whole_micros("period", quota.period())?;
            let most = period.min(MOST_SUB_BUCKETS.into());
            if u64::from(sub_buckets) > most {
                return Err(Error::new(format!(
                    "Redis holds at most {most} sub-buckets of this period"
                )));
            }
            let (splits, counts) = (sub_buckets.max(1).into(), sub_buckets as usize + 1);
            Ok((3, Shape::Windows { period, splits, counts }, [period, sub_buckets.into()]))
        };
        let (kind, shape, [first, second]) = match (terms.algorithm, terms.refill_every) {
            (Algorithm::FixedWindow, _) => windows(0)?,
            (Algorithm::SlidingWindowCounter, _) => windows(terms.sub_buckets.unwrap_or(1))?,
            (Algorithm::SlidingWindowLog, _) => {
                (4, Shape::Log, [whole_micros("period", quota.period())?, 0])
            }
            (_, Some(interval)) => {
                let step = whole_micros("refill interval", interval)?;
                let units = bounded("batch", count * interval.as_nanos() / nanos)?;
                (2, Shape::Bucket { units, per: 1, step }, [units, step])
            }
            (_, None) => {
                let common = gcd(count * 1000, nanos);
                let units = bounded("count", count * 1000 / common)?;
                let per = bounded("period, in the smallest steps that it needs,", nanos / common)?;
                (1, Shape::Bucket { units, per, step: 1 }, [units, per])
            }
        };
        let mut tag = [0; TAG_BYTES];
        tag[..4].copy_from_slice(&[b'R', b'C', FORMAT_VERSION, kind]);
        for (field, number) in tag[4..].chunks_mut(8).zip([limit, first, second]) {
            field.copy_from_slice(&(number as f64).to_le_bytes());
        }
        Ok(Self { terms, limit, shape, tag })
    }
}

fn bounded(what: &str, number: u128) -> Result<u64, Error> {
    match u64::try_from(number) {
        Ok(number) if number <= LARGEST => Ok(number),
        _ => {
            Err(Error::new(format!("the {what} is {number}; Redis counts exactly up to {LARGEST}")))
        }
    }
}

fn whole_micros(what: &str, duration: Duration) -> Result<u64, Error> {
    if !duration.subsec_nanos().is_multiple_of(1000) {
        return Err(Error::new(format!(
            "the {what} is {duration:?}; Redis needs whole microseconds"
        )));
    }
    bounded(what, duration.as_micros())
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
