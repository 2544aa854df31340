//! Turns settings into a rule, or says why they do not fit one.

use std::time::Duration;

use super::batches::Batches;
use super::counter::Counter;
use super::fixed::Fixed;
use super::log::Log;
use super::sub_buckets::SubBuckets;
use super::windows::{Windows, low_bits};
use super::{Algorithm, Bucket, Rule};
use crate::rate::Rate;
use crate::time::{self, LEAD, MAX_SPAN, TICKS_PER_NANO, Ticks};
use crate::{Error, Quota};

/// The settings that all of a table's quotas share.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub(crate) algorithm: Algorithm,
    pub(crate) refill_every: Option<Duration>,
    pub(crate) sub_buckets: Option<u32>,
    pub(crate) is_adjustable: bool,
    /// The start of the limiter's life, in nanoseconds since the Unix epoch.
    pub(crate) origin: i128,
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Error::new(message))
}

impl Shape {
    pub(crate) fn rule(&self, quota: Quota) -> Result<Rule, Error> {
        quota.validate()?;
        let (algorithm, period) = (self.algorithm, time::ticks(quota.period()));
        if period > MAX_SPAN {
            return refuse(format!("the period of {quota} is too long; the most is 7 years"));
        }
        if self.refill_every.is_some() && algorithm != Algorithm::TokenBucket {
            return refuse(format!("a refill interval needs token-bucket, not {algorithm}"));
        }
        if self.sub_buckets.is_some() && algorithm != Algorithm::SlidingWindowCounter {
            return refuse(format!("sub-buckets need sliding-window-counter, not {algorithm}"));
        }
        if !algorithm.is_bucket() && quota.burst_size() != quota.count() {
            return refuse(format!(
                "{algorithm} takes no burst, and {quota} has one; drop it, or use gcra"
            ));
        }
        let limit = quota.count();
        match (algorithm, self.refill_every, self.sub_buckets) {
            (_, Some(interval), _) => self.batches(quota, interval).map(Rule::Batches),
            (_, _, Some(parts @ (0 | 2..))) => self.sub_buckets(quota, parts).map(Rule::SubBuckets),
            (Algorithm::FixedWindow, ..) => {
                let count_bits = self.fit(quota, Windows::spare_bits(period))?;
                Ok(Rule::Fixed(Fixed { limit, windows: self.windows(period), count_bits }))
            }
            (Algorithm::SlidingWindowCounter, ..) => {
                let count_bits = self.fit(quota, Windows::spare_bits(period) / 2)?;
                Ok(Rule::Counter(Counter { limit, windows: self.windows(period), count_bits }))
            }
            (Algorithm::SlidingWindowLog, ..) => {
                self.fit(quota, period.ilog2() / 2)?;
                Ok(Rule::Log(Log::new(limit, period)))
            }
            _ => self.bucket(quota).map(Rule::Bucket),
        }
    }

    /// The rule for another quota in a table that was built for `first`.
    pub(crate) fn later_rule(&self, first: Quota, quota: Quota) -> Result<Rule, Error> {
        let (built, rule) = (self.rule(first)?, self.rule(quota)?);
        if built.ring_words() > 0 {
            self.require_same_period(first, quota)?;
        }
        if rule.ring_words() > built.ring_words() {
            return refuse(format!(
                "{quota} does not fit the rings of a log built for {first}; build it for its largest quota"
            ));
        }
        Ok(built.with_terms(rule.terms()))
    }

    /// Whoever looks for a free slot must be able to tell when any key's word is idle.
    pub(crate) fn require_same_period(&self, first: Quota, quota: Quota) -> Result<(), Error> {
        if self.algorithm.is_bucket() || quota.period() == first.period() {
            return Ok(());
        }
        let algorithm = self.algorithm;
        refuse(format!(
            "{quota} must have the period of {first}, which this {algorithm} was built for; gcra has no such limit"
        ))
    }

    fn bucket(&self, quota: Quota) -> Result<Bucket, Error> {
        let period = time::ticks(quota.period());
        let most = u128::from(MAX_SPAN) * u128::from(quota.count()) / u128::from(period);
        if u128::from(quota.burst_size()) > most {
            return refuse(format!(
                "the burst of {quota} takes over 7 years to refill; the most is {most}"
            ));
        }
        Ok(Bucket {
            rate: Rate::new(quota.count(), period, quota.burst_size()),
            is_leaky: self.algorithm == Algorithm::LeakyBucket,
            can_be_lowered: self.is_adjustable,
        })
    }

    fn batches(&self, quota: Quota, every: Duration) -> Result<Batches, Error> {
        let interval = time::ticks(every);
        if !(1..=LEAD).contains(&interval) {
            return refuse(format!(
                "the refill interval is {every:?}; it must be from 1 ns to 366 days"
            ));
        }
        if !(every.as_nanos() * u128::from(quota.count())).is_multiple_of(quota.period().as_nanos())
        {
            return refuse(format!(
                "a refill every {every:?} is not a whole number of units at {quota}; choose an interval that is, such as the period"
            ));
        }
        Ok(Batches { bucket: self.bucket(quota)?, interval, phase: self.windows(interval).phase })
    }

    fn sub_buckets(&self, quota: Quota, parts: u32) -> Result<SubBuckets, Error> {
        let most = SubBuckets::MAX_PARTS;
        if !(1..=most).contains(&parts) {
            return refuse(format!(
                "there are {parts} sub-buckets; there must be from 1 to {most}"
            ));
        }
        if !quota.period().as_nanos().is_multiple_of(parts.into()) {
            return refuse(format!(
                "the period of {quota} does not divide evenly into {parts} sub-buckets"
            ));
        }
        let width = time::ticks(quota.period() / parts);
        let count_bits =
            self.fit(quota, Windows::spare_bits(width).saturating_sub(SubBuckets::DEPTH_BITS))?;
        Ok(SubBuckets {
            limit: quota.count(),
            windows: self.windows(width),
            count_bits,
            parts: parts.into(),
        })
    }

    fn windows(&self, width: Ticks) -> Windows {
        let phase = (self.origin * i128::from(TICKS_PER_NANO)).rem_euclid(width.into());
        Windows { width, phase: phase as Ticks }
    }

    fn fit(&self, quota: Quota, bits: u32) -> Result<u32, Error> {
        let (algorithm, most) = (self.algorithm, low_bits(bits));
        if quota.count() > most {
            return refuse(format!(
                "{quota} is too much for {algorithm}, which counts up to {most} in that period; gcra can hold it"
            ));
        }
        Ok(bits)
    }
}
