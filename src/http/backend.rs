//! What the layer asks for its decisions.

use std::fmt;

use super::BoxFuture;
use crate::policy::charge::Billing;
use crate::policy::permits::NO_OUTCOMES;
use crate::policy::{Bill, Policy, Request, Verdict};
use crate::{Algorithm, Clock, Decision, Error, Limiter, Quota};

/// What a [`RateLimitLayer`](super::RateLimitLayer) asks. Make one with `into()`, from a
/// [`Limiter`], a [`Policy`], or their counterparts on Redis.
pub struct Backend {
    pub(super) judge: Judge,
    /// Times leaky-bucket delays and dates `X-RateLimit-Reset`.
    pub(super) clock: Clock,
    pub(super) is_policy: bool,
}

pub(super) enum Judge {
    Limiter(Limiter),
    /// A limiter that needs more than a plain check, and whether its charges get receipts.
    Billed(Limiter, bool),
    Policy(Policy),
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Remote(Box<dyn Remote>),
}

/// A limiter or a policy whose answers must be awaited.
pub(crate) trait Remote: Send + Sync + 'static {
    /// Charges the request. The future is dropped if the client hangs up.
    fn judge<'a>(
        &'a self,
        request: Request<'a>,
        billing: Billing,
    ) -> BoxFuture<'a, (Judgement, Bill)>;

    /// Why not every charge can be corrected, among the limits that take a cost or among all.
    fn require_receipts(&self, of_rules_too: bool) -> Result<(), Error>;
}

#[cfg_attr(not(feature = "redis"), allow(dead_code))]
#[allow(clippy::large_enum_variant, reason = "lives only from one await to the next line")]
pub(crate) enum Judgement {
    Single { quota: Quota, decision: Decision },
    Policy(Verdict),
}

impl Backend {
    /// Makes it give a bill for every request, or says why it cannot.
    pub(super) fn require_bills(&mut self, of_rules_too: bool) -> Result<(), Error> {
        match &self.judge {
            Judge::Billed(limiter, _) if of_rules_too && limiter.quota().is_in_flight() => {
                Err(Error::new(NO_OUTCOMES))
            }
            Judge::Limiter(limiter) | Judge::Billed(limiter, _) => {
                limiter.ledger()?;
                self.judge = Judge::Billed(limiter.clone(), true);
                Ok(())
            }
            Judge::Policy(policy) => policy.require_receipts(of_rules_too),
            Judge::Remote(remote) => remote.require_receipts(of_rules_too),
        }
    }

    /// Makes it follow each request's billing day, or says why it cannot.
    pub(super) fn require_billing_days(&mut self) -> Result<(), Error> {
        match &self.judge {
            Judge::Limiter(limiter) | Judge::Billed(limiter, _) => {
                limiter.billing_day(1)?;
                self.judge = Judge::Billed(limiter.clone(), false);
            }
            Judge::Policy(_) => {}
            Judge::Remote(_) => {
                return Err(Error::new("only a month has a billing day, and Redis keeps none"));
            }
        }
        Ok(())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let warning = "a client that hangs up keeps its turn in the leaky bucket; to give turns \
                       back, build the limiter with `.adjustable()`";
        let keeps_turns = matches!(&self.judge, Judge::Billed(limiter, false)
            if limiter.algorithm() == Algorithm::LeakyBucket);
        Vec::from_iter(keeps_turns.then(|| warning.to_owned()))
    }
}

impl From<Limiter> for Backend {
    fn from(limiter: Limiter) -> Self {
        let clock = limiter.clock().clone();
        let judge = if matches!(limiter.algorithm(), Algorithm::LeakyBucket | Algorithm::InFlight) {
            let has_receipts = limiter.ledger().is_ok();
            Judge::Billed(limiter, has_receipts)
        } else {
            Judge::Limiter(limiter)
        };
        Self { judge, clock, is_policy: false }
    }
}

impl From<Policy> for Backend {
    fn from(policy: Policy) -> Self {
        Self { clock: policy.clock().clone(), judge: Judge::Policy(policy), is_policy: true }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.judge {
            Judge::Limiter(limiter) | Judge::Billed(limiter, _) => limiter.fmt(f),
            Judge::Policy(policy) => policy.fmt(f),
            Judge::Remote(_) => f.write_str("Remote"),
        }
    }
}
