//! Turns settings into a rule, or says why they do not fit one.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use crate::engine::algorithm::{
    Batches, Bucket, Counter, Fixed, Holders, InFlight, Log, Periods, Rule, SubBuckets, Windows,
    low_bits,
};
use crate::setup::Capability;
use crate::time::rate::Rate;
use crate::time::{self, LEAD, MAX_SPAN, TICKS_PER_NANO, Ticks};
use crate::{Algorithm, Error, Quota, Settings};

/// What decides the form of a table's words, under each quota that it will have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// With the quota that the table was built for.
    pub(crate) settings: Settings,
    pub(crate) is_adjustable: bool,
    /// Whether it can outlast a process that uses it.
    pub(crate) is_in_a_file: bool,
    /// The start of the limiter's life, in nanoseconds since the Unix epoch.
    pub(crate) origin: i128,
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Error::new(message))
}

impl Settings {
    /// Whether the algorithm can hold the quota. Every kind of limiter asks this when it is built.
    ///
    /// # Errors
    /// If a setting is out of range, or two do not go together.
    pub fn validate(&self) -> Result<(), Error> {
        Shape::new(*self).first_rule().map(drop)
    }
}

impl Shape {
    pub(crate) fn new(settings: Settings) -> Self {
        let is_adjustable = settings.quota.is_in_flight();
        Self { settings, is_adjustable, is_in_a_file: false, origin: 0 }
    }

    pub(crate) fn first_rule(&self) -> Result<Rule, Error> {
        self.rule(self.settings.quota)
    }

    fn rule(&self, quota: Quota) -> Result<Rule, Error> {
        quota.validate()?;
        let (algorithm, period) = (self.settings.algorithm, time::ticks(quota.period()));
        self.require_kind_of(quota)?;
        if period > MAX_SPAN {
            return refuse(format!("the period of {quota} is too long; the most is 7 years"));
        }
        if self.settings.refill_every.is_some() && algorithm != Algorithm::TokenBucket {
            return refuse(format!("a refill interval needs token-bucket, not {algorithm}"));
        }
        if self.settings.sub_buckets.is_some()
            && !matches!(algorithm, Algorithm::SlidingWindowCounter | Algorithm::StrictWindow)
        {
            return refuse(format!(
                "sub-buckets need sliding-window-counter or strict-window, not {algorithm}"
            ));
        }
        if quota.burst_size() != quota.count() {
            algorithm.require(Capability::Burst).map_err(|cause| cause.within(quota))?;
        }
        let limit = quota.count();
        match algorithm {
            Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                match self.settings.refill_every {
                    Some(interval) => self.batches(quota, interval).map(Rule::Batches),
                    None => self.bucket(quota).map(Rule::Bucket),
                }
            }
            Algorithm::FixedWindow => self.fixed(quota).map(Rule::Fixed),
            Algorithm::SlidingWindowCounter if self.settings.parts() == 1 => {
                self.counter(quota).map(Rule::Counter)
            }
            Algorithm::SlidingWindowCounter | Algorithm::StrictWindow => {
                self.sub_buckets(quota).map(Rule::SubBuckets)
            }
            Algorithm::SlidingWindowLog => {
                self.fit(quota, period.ilog2() / 2)?;
                Ok(Rule::Log(Log::new(limit, period)))
            }
            // The counter bounds the count of both kinds, so a quota that fits the heap fits a file.
            Algorithm::InFlight => self.counter(quota).map(|counter| {
                match quota.has_lasting_permits() && !self.is_in_a_file {
                    true => Rule::Holders(Holders { limit }),
                    false => Rule::InFlight(InFlight(counter)),
                }
            }),
        }
    }

    /// A calendar and a limit on requests in flight each go with one algorithm, and take no burst.
    fn require_kind_of(&self, quota: Quota) -> Result<(), Error> {
        let (algorithm, needed) = (self.settings.algorithm, Settings::from(quota).algorithm);
        match quota.is_rate() {
            true if algorithm == Algorithm::InFlight => refuse(format!(
                "{algorithm} needs a quota like `4 in flight`, and {quota} is a rate"
            )),
            false if algorithm != needed => {
                refuse(format!("{quota} can only be counted by {needed}, not by {algorithm}"))
            }
            false if quota.burst_size() != quota.count() => {
                refuse(format!("{quota} cannot have a burst; drop it"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn shared_bucket(quota: Quota) -> Result<Bucket, Error> {
        if !quota.is_rate() {
            return refuse(format!(
                "keys without a slot can only share a rate, and {quota} is none"
            ));
        }
        let shape = Self::new(quota.into());
        shape.first_rule().and_then(|_| shape.bucket(quota))
    }

    /// The rule for another quota in the same table.
    pub(crate) fn later_rule(&self, quota: Quota) -> Result<Rule, Error> {
        let first = self.settings.quota;
        let (built, rule) = (self.rule(first)?, self.rule(quota)?);
        if built.ring_words() > 0 || !first.is_rate() || !quota.is_rate() {
            self.require_same_period(quota)?;
        }
        if rule.ring_words() > built.ring_words() {
            return refuse(format!(
                "{quota} does not fit the rings of a log built for {first}; build it for its largest quota"
            ));
        }
        Ok(built.with_terms(rule.terms()))
    }

    /// Whoever looks for a free slot must be able to tell when any plan's word is idle.
    pub(crate) fn plan_rule(&self, quota: Quota) -> Result<Rule, Error> {
        if self.settings.quota.calendar().is_some() && quota.calendar().is_some() {
            return self.rule(quota);
        }
        let rule = self.later_rule(quota)?;
        self.require_same_period(quota).map(|()| rule)
    }

    fn require_same_period(&self, quota: Quota) -> Result<(), Error> {
        let Settings { quota: first, algorithm, .. } = self.settings;
        if algorithm.is_bucket() || quota.has_periods_of(first) {
            return Ok(());
        }
        if !first.is_rate() || !quota.is_rate() {
            return refuse(format!(
                "{quota} does not fit a table built for {first}, whose calendar or lease is another"
            ));
        }
        refuse(format!(
            "{quota} must have the period of {first}, which this {algorithm} was built for; gcra has no such limit"
        ))
    }

    fn fixed(&self, quota: Quota) -> Result<Fixed, Error> {
        const WINDOW: Duration = Duration::from_secs(Periods::WINDOW_SECONDS as u64);
        let windows_before = self.origin.div_euclid(WINDOW.as_nanos() as i128) as i64;
        let periods = quota.calendar().map(|calendar| Periods { calendar, windows_before });
        let width = time::ticks(if periods.is_some() { WINDOW } else { quota.period() });
        let count_bits = self.fit(quota, Windows::spare_bits(width))?;
        Ok(Fixed { limit: quota.count(), windows: self.windows(width), count_bits, periods })
    }

    fn counter(&self, quota: Quota) -> Result<Counter, Error> {
        let counter = Counter::new(quota.count(), self.windows(time::ticks(quota.period())));
        self.fit(quota, counter.count_bits).map(|_| counter)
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
            is_leaky: self.settings.algorithm.can(Capability::Delays),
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

    fn sub_buckets(&self, quota: Quota) -> Result<SubBuckets, Error> {
        let (parts, most) = (self.settings.parts(), SubBuckets::MAX_PARTS);
        let is_strict = self.settings.algorithm == Algorithm::StrictWindow;
        if !(1..=most).contains(&parts) {
            return refuse(format!(
                "there are {parts} sub-buckets; there must be from 1 to {most}"
            ));
        }
        if !is_strict && !quota.period().as_nanos().is_multiple_of(parts.into()) {
            return refuse(format!(
                "the period of {quota} does not divide evenly into {parts} sub-buckets"
            ));
        }
        // Rounded up, so that a strict window's sub-buckets cover the whole period.
        let width = time::ticks(quota.period()).div_ceil(parts.into());
        let count_bits =
            self.fit(quota, Windows::spare_bits(width).saturating_sub(SubBuckets::DEPTH_BITS))?;
        Ok(SubBuckets {
            limit: quota.count(),
            windows: self.windows(width),
            count_bits,
            parts: parts.into(),
            is_strict,
        })
    }

    fn windows(&self, width: Ticks) -> Windows {
        let phase = (self.origin * i128::from(TICKS_PER_NANO)).rem_euclid(width.into());
        Windows { width, phase: phase as Ticks }
    }

    fn fit(&self, quota: Quota, bits: u32) -> Result<u32, Error> {
        let (algorithm, most) = (self.settings.algorithm, low_bits(bits));
        if quota.count() > most && !quota.is_rate() {
            return refuse(format!("{quota} is too much; the most is {most}"));
        }
        if quota.count() > most {
            return refuse(format!(
                "{quota} is too much for {algorithm}, which counts up to {most} in that period; gcra can hold it"
            ));
        }
        Ok(bits)
    }
}
