//! One budget for all callers.

use core::fmt;

use crate::{Decision, Error, Limiter, Quota, Timestamp};

/// A limiter without keys. Clones share the budget.
///
/// [`Builder::build_global`](crate::Builder::build_global) makes one with other settings.
///
/// ```
/// use ratecell::{GlobalLimiter, Quota};
///
/// let alerts = GlobalLimiter::new(Quota::per_hour(1))?;
/// assert!(alerts.check().is_allowed());
/// assert!(!alerts.check().is_allowed());
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone)]
pub struct GlobalLimiter(pub(crate) Limiter);

impl GlobalLimiter {
    /// A GCRA limiter on the system clock.
    ///
    /// # Errors
    /// If the quota has a zero in it, or takes over seven years to refill.
    pub fn new(quota: Quota) -> Result<Self, Error> {
        Limiter::builder(quota, 1).build_global()
    }

    /// Spends one unit, if there is one.
    #[inline]
    pub fn check(&self) -> Decision {
        self.check_n(1)
    }

    /// Spends `cost` units, or none.
    #[inline]
    pub fn check_n(&self, cost: u64) -> Decision {
        self.0.check_n((), cost)
    }

    /// As [`Limiter::check_at`].
    #[inline]
    pub fn check_at(&self, cost: u64, time: impl Timestamp) -> Decision {
        self.0.check_at((), cost, time)
    }

    /// As [`Limiter::stray_timestamps`].
    pub fn stray_timestamps(&self) -> u64 {
        self.0.stray_timestamps()
    }

    /// What [`check`](Self::check) would answer. Nothing is spent.
    pub fn peek(&self) -> Decision {
        self.peek_n(1)
    }

    /// What [`check_n`](Self::check_n) would answer.
    pub fn peek_n(&self, cost: u64) -> Decision {
        self.0.peek_n((), cost)
    }

    /// The quota.
    pub fn quota(&self) -> Quota {
        self.0.quota()
    }
}

impl fmt::Debug for GlobalLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GlobalLimiter").field("quota", &self.quota()).finish_non_exhaustive()
    }
}
