//! A denial as an error, for `?`.

use core::fmt;
use core::time::Duration;

use super::{Decision, Outcome};

/// A decision that did not admit the request. [`Decision::into_result`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied(Decision);

impl Decision {
    /// `Ok` if the request may go ahead.
    ///
    /// ```
    /// use ratecell::{Denied, Limiter, Quota};
    ///
    /// fn greet(limiter: &Limiter, user: &str) -> Result<String, Denied> {
    ///     limiter.check(user).into_result()?;
    ///     Ok(format!("hello, {user}"))
    /// }
    ///
    /// let limiter = Limiter::new(Quota::per_hour(1), 1_000)?;
    /// assert!(greet(&limiter, "ann").is_ok());
    /// assert!(greet(&limiter, "ann").unwrap_err().retry_after().is_some());
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    #[inline]
    pub fn into_result(self) -> Result<Self, Denied> {
        if self.is_allowed() { Ok(self) } else { Err(Denied(self)) }
    }
}

impl Denied {
    /// The decision, with its outcome and figures.
    pub fn decision(&self) -> Decision {
        self.0
    }

    /// When the same request would first pass. `None` if it can never fit.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.outcome() {
            Outcome::CostTooLarge => write!(f, "the cost is above the limit of {}", self.0.limit()),
            Outcome::TableFull => f.write_str("the limiter has no room for another key"),
            Outcome::LockedOut => f.write_str("locked out after too many denials"),
            Outcome::Unavailable => f.write_str("the store of limits did not answer"),
            Outcome::ClockOutOfRange => f.write_str(
                "the limiter's time stands still: its clock is over a year before, or ten years after, \
                 what it read when the limiter was built; set the clock before building",
            ),
            _ => f.write_str("over the rate limit"),
        }?;
        self.retry_after().map_or(Ok(()), |wait| write!(f, "; retry in {wait:?}"))
    }
}

impl core::error::Error for Denied {}
