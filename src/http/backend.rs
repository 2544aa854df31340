//! What the layer asks for its decisions.

use std::fmt;

use super::BoxFuture;
use crate::policy::{Policy, Request, Verdict};
use crate::{Clock, Decision, Limiter, Quota};

/// What a [`RateLimitLayer`](super::RateLimitLayer) asks. Make one with `into()`, from a
/// [`Limiter`], a [`Policy`], or their counterparts on Redis.
pub struct Backend {
    pub(super) judge: Judge,
    pub(super) clock: Clock,
    pub(super) is_policy: bool,
}

pub(super) enum Judge {
    Limiter(Limiter),
    Policy(Policy),
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    Remote(Box<dyn Remote>),
}

/// A limiter or a policy whose answers must be awaited.
pub(crate) trait Remote: Send + Sync + 'static {
    /// Charges the request. The future is dropped if the client hangs up.
    fn judge<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Judgement>;
}

#[cfg_attr(not(feature = "redis"), allow(dead_code))]
#[allow(clippy::large_enum_variant, reason = "lives only from one await to the next line")]
pub(crate) enum Judgement {
    Single { quota: Quota, decision: Decision },
    Policy(Verdict),
}

#[cfg_attr(not(feature = "redis"), allow(dead_code))]
impl Backend {
    /// `clock` times leaky-bucket delays and dates `X-RateLimit-Reset`.
    pub(crate) fn remote_limiter(remote: impl Remote, clock: Clock) -> Self {
        Self { judge: Judge::Remote(Box::new(remote)), clock, is_policy: false }
    }

    pub(crate) fn remote_policy(remote: impl Remote, clock: Clock) -> Self {
        Self { judge: Judge::Remote(Box::new(remote)), clock, is_policy: true }
    }
}

impl From<Limiter> for Backend {
    fn from(limiter: Limiter) -> Self {
        Self { clock: limiter.clock().clone(), judge: Judge::Limiter(limiter), is_policy: false }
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
            Judge::Limiter(limiter) => limiter.fmt(f),
            Judge::Policy(policy) => policy.fmt(f),
            Judge::Remote(_) => f.write_str("Remote"),
        }
    }
}
