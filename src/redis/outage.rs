//! What decides while Redis does not.

use std::sync::Arc;
use std::time::Duration;

use crate::{Algorithm, Builder, Error, Limiter, Quota, Settings};

/// [`Outage::Paced`] holds this much refill at most.
const PACED_RESERVE: Duration = Duration::from_secs(60);

/// What a limiter does when Redis fails or misses the deadline.
///
/// Each such decision [is degraded](crate::Decision::is_degraded).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// Denies with [`Outcome::Unavailable`](crate::Outcome::Unavailable).
    Deny,
    /// Admits every request that the quota could ever hold, as [`Outcome::Untracked`](crate::Outcome::Untracked).
    Allow,
    /// Limits in this process, to the count and burst divided by `instances` and rounded up.
    ///
    /// The local budget starts full, even for a key that has spent all it had in Redis, and Redis
    /// is not told of it afterwards. A sliding window counter stands in for a log.
    Local {
        /// How many processes share the quota.
        instances: u32,
    },
    /// Limits in this process to the rate divided by `instances`, and grants no fresh budget: an
    /// outage of length `T` admits no more than that share refills in `T` and a minute.
    ///
    /// A quota whose share is under one unit a minute is therefore denied, as by
    /// [`Deny`](Self::Deny). This is the default, with two instances.
    Paced {
        /// How many processes share the quota.
        instances: u32,
    },
}

impl Default for Outage {
    fn default() -> Self {
        Self::Paced { instances: 2 }
    }
}

pub(super) struct Fallback {
    pub outage: Outage,
    /// The local limiter if the outage policy has one, and the largest cost that it may admit.
    pub local: Option<(Arc<Limiter>, u64)>,
}

impl Fallback {
    /// `configure` completes the local limiter's builder.
    pub fn new(
        outage: Outage,
        settings: Settings,
        capacity: usize,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self, Error> {
        if let Outage::Local { instances: 0 } | Outage::Paced { instances: 0 } = outage {
            return Err(Error::new("the outage policy has 0 instances; it needs at least 1"));
        }
        let local = outage.share_of(settings).map(|(share, largest_cost)| {
            Ok((Arc::new(configure(share.builder(capacity).adjustable()).build()?), largest_cost))
        });
        Ok(Self { outage, local: local.transpose().map_err(in_fallback)? })
    }

    pub fn plan(&self, settings: Settings) -> Result<Self, Error> {
        let local = (self.limiter().zip(self.outage.share_of(settings))).map(
            |(limiter, (share, largest_cost))| {
                Ok((Arc::new(limiter.plan(share.quota)?), largest_cost))
            },
        );
        Ok(Self { outage: self.outage, local: local.transpose().map_err(in_fallback)? })
    }

    pub fn limiter(&self) -> Option<&Limiter> {
        self.local.as_ref().map(|(limiter, _)| &**limiter)
    }
}

impl Outage {
    /// One process's part: the local limiter's settings, and the largest cost that it may admit.
    fn share_of(self, settings: Settings) -> Option<(Settings, u64)> {
        let (Self::Local { instances } | Self::Paced { instances }) = self else { return None };
        let refill_in = |quota: Quota, span: Duration| {
            let units = u128::from(quota.count()) * span.as_nanos() / quota.period().as_nanos();
            u64::try_from(units).unwrap_or(u64::MAX)
        };
        let divided = |units: u64| units.div_ceil(instances.into());
        // The batch is what is divided, so that it stays whole.
        let period = settings.refill_every.unwrap_or(settings.quota.period());
        let quota = Quota::new(divided(refill_in(settings.quota, period)), period);
        let burst = divided(settings.quota.burst_size());
        if let Self::Paced { .. } = self {
            let burst = burst.min(refill_in(quota, PACED_RESERVE));
            // A window would hand out its whole count at once.
            let algorithm =
                if settings.algorithm.is_bucket() { settings.algorithm } else { Algorithm::Gcra };
            let quota = quota.burst(burst.max(1));
            return Some((Settings::new(quota, algorithm), burst));
        }
        // A log's rings would hold much memory for a limiter that is almost never used.
        let is_log = settings.algorithm == Algorithm::SlidingWindowLog;
        let algorithm = if is_log { Algorithm::SlidingWindowCounter } else { settings.algorithm };
        Some((Settings { quota: quota.burst(burst), algorithm, ..settings }, burst))
    }
}

fn in_fallback(cause: Error) -> Error {
    cause.within("the local limiter for outages")
}
