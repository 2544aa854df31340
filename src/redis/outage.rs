//! What decides while Redis does not.

use std::time::Duration;

use super::rule::Terms;
use crate::decision::Figures;
use crate::{Algorithm, Builder, Decision, Error, Limiter, Outcome, Quota};

/// The longest pause between attempts to reconnect, and so the wait that a denial suggests.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a limiter does when Redis fails or misses the deadline.
///
/// Each such decision [is degraded](Decision::is_degraded).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// Denies with [`Outcome::Unavailable`].
    Deny,
    /// Admits every request that the quota could ever hold, as [`Outcome::Untracked`].
    Allow,
    /// Limits in this process, to the count and burst divided by `instances` and rounded up.
    ///
    /// The local budget starts full, and Redis is not told of it afterwards. A sliding window
    /// counter stands in for a log. This is the default, with two instances.
    Local {
        /// How many processes share the quota.
        instances: u32,
    },
}

impl Default for Outage {
    fn default() -> Self {
        Self::Local { instances: 2 }
    }
}

pub(super) enum Fallback {
    Deny,
    Allow,
    Local { limiter: Limiter, instances: u32 },
}

impl Fallback {
    /// `configure` completes the local limiter's builder.
    pub fn new(
        outage: Outage,
        terms: Terms,
        capacity: usize,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self, Error> {
        Ok(match outage {
            Outage::Deny => Self::Deny,
            Outage::Allow => Self::Allow,
            Outage::Local { instances: 0 } => {
                return Err(Error::new("Outage::Local has 0 instances; it needs at least 1"));
            }
            Outage::Local { instances } => {
                let builder = configure(share(terms, instances).local(capacity).adjustable());
                Self::Local { limiter: builder.build().map_err(in_fallback)?, instances }
            }
        })
    }

    pub fn plan(&self, terms: Terms) -> Result<Self, Error> {
        Ok(match *self {
            Self::Deny => Self::Deny,
            Self::Allow => Self::Allow,
            Self::Local { ref limiter, instances } => {
                let limiter = limiter.plan(share(terms, instances).quota).map_err(in_fallback)?;
                Self::Local { limiter, instances }
            }
        })
    }

    pub fn local(&self) -> Option<&Limiter> {
        match self {
            Self::Local { limiter, .. } => Some(limiter),
            _ => None,
        }
    }

    /// The local limiter if it is to judge `cost`, and the decision if not.
    pub fn judge(&self, limit: u64, cost: u64) -> Result<&Limiter, Decision> {
        let outcome = match self {
            _ if cost > limit => Outcome::CostTooLarge,
            Self::Local { limiter, .. } if cost <= limiter.quota().burst_size() => {
                return Ok(limiter);
            }
            Self::Allow => Outcome::Untracked,
            _ if cost == 0 => Outcome::Allowed,
            // A cost above the local share is not too large: it can pass once Redis is back.
            _ => Outcome::Unavailable,
        };
        Err(self.blind(limit, outcome))
    }

    /// A decision that knows nothing of the key.
    pub fn blind(&self, limit: u64, outcome: Outcome) -> Decision {
        let (remaining, wait) = match self {
            Self::Allow => (limit, Duration::ZERO),
            _ => (0, RETRY_AFTER),
        };
        let figures = Figures {
            outcome,
            limit,
            remaining,
            retry_after: (outcome == Outcome::Unavailable).then_some(RETRY_AFTER),
            reset_after: wait,
            next_unit_after: wait,
            delay: Duration::ZERO,
        };
        Decision::known(figures).degraded()
    }
}

fn share(terms: Terms, instances: u32) -> Terms {
    let Terms { quota, refill_every, .. } = terms;
    // The batch is what is divided, so that it stays whole.
    let period = refill_every.unwrap_or(quota.period());
    let count = (u128::from(quota.count()) * period.as_nanos() / quota.period().as_nanos()) as u64;
    let divided = |units: u64| units.div_ceil(instances.into());
    Terms {
        quota: Quota::new(divided(count), period).burst(divided(quota.burst_size())),
        // A log's rings would hold much memory for a limiter that is almost never used.
        algorithm: match terms.algorithm {
            Algorithm::SlidingWindowLog => Algorithm::SlidingWindowCounter,
            other => other,
        },
        ..terms
    }
}

fn in_fallback(cause: Error) -> Error {
    Error::new(format!("the local limiter for outages: {cause}"))
}
