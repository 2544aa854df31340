//! Settings, checked once, and the allocation of everything that a limiter will use.

use std::sync::Arc;
use std::time::Duration;

use super::global::LoneCell;
use super::lockout::Lockouts;
use super::overflow::Overflow;
use super::rules::Rules;
use super::{GlobalLimiter, Limiter, Lockout, Shared, WhenFull};
use crate::algorithm::Shape;
use crate::clock::Timeline;
use crate::key::KeyHasher;
use crate::table::{Epoch, Geometry, Table};
use crate::{Algorithm, Clock, Error, Quota};

const MAX_RING_BYTES: u64 = 4 << 30;

/// The settings of a [`Limiter`].
///
/// ```
/// use ratecell::{Algorithm, Limiter, Quota, WhenFull};
///
/// let limiter = Limiter::builder(Quota::per_minute(100), 100_000)
///     .algorithm(Algorithm::SlidingWindowCounter)
///     .when_full(WhenFull::Shared(Quota::per_second(1_000)))
///     .build()?;
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    quota: Quota,
    capacity: usize,
    shape: Shape,
    when_full: WhenFull,
    clock: Clock,
    seed: Option<u64>,
    lockout: Option<Lockout>,
    predecessor: Option<Limiter>,
}

impl Builder {
    pub(super) fn new(quota: Quota, capacity: usize) -> Self {
        Self {
            quota,
            capacity,
            shape: Shape::default(),
            when_full: WhenFull::Deny,
            clock: Clock::default(),
            seed: None,
            lockout: None,
            predecessor: None,
        }
    }

    /// How the quota is counted. The default is [`Algorithm::Gcra`].
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.shape.algorithm = algorithm;
        self
    }

    /// What a new key meets when the table is full. The default is [`WhenFull::Deny`].
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// A [`ManualClock`](crate::ManualClock) or a [`CachedClock`](crate::CachedClock) in place of
    /// the system's.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Fixes where keys land in the table, for repeatable tests. Leave it random in production:
    /// whoever knows the seed can pick keys that crowd out another.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Refills an [`Algorithm::TokenBucket`] in whole batches, at multiples of `interval` since the
    /// Unix epoch. A batch is the quota's rate times `interval`, and must be a whole number.
    pub fn refill_every(mut self, interval: Duration) -> Self {
        self.shape.refill_every = Some(interval);
        self
    }

    /// Counts an [`Algorithm::SlidingWindowCounter`] in up to 63 steps a period, such as six of 10 s
    /// for a minute. That is closer to the exact log, and takes a ring of counts for each slot.
    pub fn sub_buckets(mut self, count: u32) -> Self {
        self.shape.sub_buckets = Some(count);
        self
    }

    /// Locks out keys that are denied too often. It takes a second table of the same capacity.
    pub fn lockout(self, lockout: Lockout) -> Self {
        Self { lockout: Some(lockout), ..self }
    }

    /// Allows what can lower a debt: [`Limiter::ledger`], [`Limiter::waiter`], [`Limiter::control`]
    /// and [`Limits`](crate::Limits). It takes half as much memory again, and checks are as fast.
    pub fn adjustable(mut self) -> Self {
        self.shape.is_adjustable = true;
        self
    }

    /// Hashes keys as `old` does, so that the new limiter can inherit its debts.
    #[cfg(any(feature = "policy", ratecell_loom))]
    pub(crate) fn succeeding(self, old: &Limiter) -> Self {
        Self { predecessor: Some(old.clone()), ..self }
    }

    /// The memory that [`build`](Self::build) would take, without taking it.
    ///
    /// # Errors
    /// As for `build`.
    pub fn memory_bytes(&self) -> Result<usize, Error> {
        let lockouts = self.lockout.map(|lockout| lockout.strikes()).transpose()?;
        Overflow::new(self.when_full)?;
        let bytes =
            self.geometry()?.bytes() + lockouts.map_or(0, |_| self.geometry_with(0).bytes());
        usize::try_from(bytes + size_of::<Shared>() as u64)
            .map_err(|_| Error::new("the capacity is too large for this machine's address space"))
    }

    /// Allocates the table. The first limiter on the CPU's counter takes 10 ms more, to measure it.
    ///
    /// # Errors
    /// If a setting is out of range, two do not go together, or the memory is not there. The
    /// message names the setting and what is allowed.
    pub fn build(self) -> Result<Limiter, Error> {
        let (memory_bytes, geometry) = (self.memory_bytes()?, self.geometry()?);
        let timeline = Timeline::start(self.clock.clone());
        let shape = Shape { origin: timeline.origin(), ..self.shape };
        let rule = shape.rule(self.quota)?;
        let hasher = match &self.predecessor {
            Some(old) => old.shared.hasher.clone(),
            None => KeyHasher::new(self.seed),
        };
        let lockouts = match self.lockout {
            Some(lockout) => Some(Lockouts {
                table: Table::new(self.geometry_with(0))?,
                strikes: lockout.strikes()?,
            }),
            None => None,
        };
        let shared = Shared {
            table: Table::new(geometry)?,
            timeline,
            rules: Rules::new(self.quota, rule),
            lockouts,
            overflow: Overflow::new(self.when_full)?,
            shape,
            hasher: hasher.clone(),
            capacity: self.capacity,
            memory_bytes,
        };
        Ok(Limiter::over(Arc::new(shared), hasher, Epoch::after(0), self.quota, rule))
    }

    /// Builds a limiter without keys. It has no table, so the capacity and the seed do not matter.
    ///
    /// # Errors
    /// As for [`build`](Self::build), or if a lockout, `adjustable` or `when_full` was asked for.
    /// A keyed limiter with the key `()` has those.
    pub fn build_global(self) -> Result<GlobalLimiter, Error> {
        if self.lockout.is_some() || self.shape.is_adjustable || self.when_full != WhenFull::Deny {
            return Err(Error::new(
                "a limiter without keys has no `lockout`, `adjustable` or `when_full`; use `build` and the key `()`",
            ));
        }
        let timeline = Timeline::start(self.clock);
        let rule = Shape { origin: timeline.origin(), ..self.shape }.rule(self.quota)?;
        Ok(GlobalLimiter::over(LoneCell::new(rule)?, timeline, self.quota))
    }

    fn geometry(&self) -> Result<Geometry, Error> {
        let (quota, capacity, most) = (self.quota, self.capacity, Geometry::MAX_CAPACITY);
        let rule = self.shape.rule(quota)?;
        if !(1..=most).contains(&capacity) {
            return Err(Error::new(format!(
                "the capacity is {capacity}; it must be from 1 to {most} keys"
            )));
        }
        let geometry = self.geometry_with(rule.ring_words());
        if geometry.ring_bytes() > MAX_RING_BYTES {
            return Err(Error::new(format!(
                "{} at {quota} needs {} MiB of rings for a capacity of {capacity}, and the most is {} MiB; \
                 gcra needs none, nor does sliding-window-counter without sub-buckets",
                self.shape.algorithm,
                geometry.ring_bytes() >> 20,
                MAX_RING_BYTES >> 20,
            )));
        }
        Ok(geometry)
    }

    fn geometry_with(&self, ring_words: usize) -> Geometry {
        Geometry::new(self.capacity, ring_words, self.shape.is_adjustable)
    }
}
