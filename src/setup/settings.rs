//! A limit's settings, as the builder, policies, files, Redis and the command all hold them.

use core::time::Duration;

use crate::{Algorithm, Quota};

/// A client then waits at most 5% of a period too long. It divides any whole number of microseconds
/// into whole ticks, so the engine and Redis start their sub-buckets at the same times.
const STRICT_SUB_BUCKETS: u32 = 20;

/// A quota and how it is counted, wherever the counts are kept.
///
/// ```
/// use ratecell::{Algorithm, Quota, Settings};
///
/// let mut settings = Settings::new(Quota::per_minute(60), Algorithm::Gcra);
/// settings.sub_buckets = Some(6);
/// assert!(settings.validate().is_err());
///
/// settings.algorithm = Algorithm::SlidingWindowCounter;
/// let limiter = settings.builder(100_000).build()?;
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Settings {
    /// How much is allowed.
    pub quota: Quota,
    /// How it is counted.
    pub algorithm: Algorithm,
    /// See [`Builder::refill_every`](crate::Builder::refill_every).
    pub refill_every: Option<Duration>,
    /// See [`Builder::sub_buckets`](crate::Builder::sub_buckets).
    pub sub_buckets: Option<u32>,
}

impl Settings {
    /// The algorithm in its plain form.
    pub const fn new(quota: Quota, algorithm: Algorithm) -> Self {
        Self { quota, algorithm, refill_every: None, sub_buckets: None }
    }

    /// How many sub-buckets a period has, by choice or by default.
    pub(crate) fn parts(&self) -> u32 {
        let is_strict = self.algorithm == Algorithm::StrictWindow;
        self.sub_buckets.unwrap_or(if is_strict { STRICT_SUB_BUCKETS } else { 1 })
    }
}

/// With the default algorithm, or the one that a calendar or a limit on requests in flight needs.
impl From<Quota> for Settings {
    fn from(quota: Quota) -> Self {
        let algorithm = match (quota.is_in_flight(), quota.calendar()) {
            (true, _) => Algorithm::InFlight,
            (_, Some(_)) => Algorithm::FixedWindow,
            _ => Algorithm::default(),
        };
        Self::new(quota, algorithm)
    }
}
