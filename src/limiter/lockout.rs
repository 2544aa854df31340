//! The terms of a lockout.

use alloc::format;
use core::time::Duration;

use crate::Error;
use crate::engine::algorithm::Strikes;
use crate::time::{self, MAX_SPAN};

/// After so many denials in a period, a key is refused for a set time, whatever its budget.
///
/// The period starts at the first of the denials. Requests during a lockout do not lengthen it.
///
/// ```
/// use ratecell::{Limiter, Lockout, Outcome, Quota};
/// use std::time::Duration;
///
/// let lockout = Lockout::new(2, Duration::from_secs(60), Duration::from_secs(900));
/// let logins = Limiter::builder(Quota::per_hour(1), 10_000).lockout(lockout).build()?;
/// assert!(logins.check("ann").is_allowed());
/// assert!(!logins.check("ann").began_lockout());
/// assert!(logins.check("ann").began_lockout());
/// assert_eq!(logins.check("ann").outcome(), Outcome::LockedOut);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lockout {
    pub(super) denials: u64,
    pub(super) period: Duration,
    pub(super) duration: Duration,
}

impl Lockout {
    /// `denials` within `period` lock a key out for `duration`.
    pub const fn new(denials: u64, period: Duration, duration: Duration) -> Self {
        Self { denials, period, duration }
    }

    pub(super) fn validate(self) -> Result<(), Error> {
        let (denials, most) = (self.denials, Strikes::MAX_DENIALS);
        if !(1..=most).contains(&denials) {
            return Err(Error::new(format!(
                "the lockout takes {denials} denials; it must take from 1 to {most}"
            )));
        }
        for (name, length) in [("period", self.period), ("duration", self.duration)] {
            if length < Duration::from_millis(1) || time::ticks(length) > MAX_SPAN {
                return Err(Error::new(format!(
                    "the lockout's {name} is {length:?}; it must be from 1 ms to 7 years"
                )));
            }
        }
        Ok(())
    }

    /// Past 2^40 denials, which nobody reaches, the count would crowd out the time.
    pub(super) fn strikes(self) -> Strikes {
        Strikes::new(
            self.denials.min(1 << 40),
            time::ticks(self.period),
            time::ticks(self.duration),
        )
    }
}
