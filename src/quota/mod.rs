//! How much is allowed in how long.

mod parse;

use std::fmt;
use std::time::Duration;

use crate::Error;

/// So many units in a period, and how many of them may be spent at once.
///
/// ```
/// use ratecell::Quota;
///
/// let quota: Quota = "150/min burst 300".parse()?;
/// assert_eq!(quota, Quota::per_minute(150).burst(300));
/// assert_eq!(Quota::per_second(10).to_string(), "10/s");
/// # Ok::<(), ratecell::Error>(())
/// ```
///
/// The text form is `COUNT/PERIOD` or `COUNT per PERIOD`, then optionally `burst COUNT`, in any
/// letter case: `100 per minute`, `10r/s`, `5/15min`, `1,000/h`, `10k/day`. A fractional count
/// lengthens the period until the count is whole, so `0.5/s` is `1/2s`.
///
/// A quota with a zero in it can be made, and is refused when a limiter is built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    count: u64,
    period: Duration,
    burst: u64,
}

impl Quota {
    /// `count` units in each `period`, with a burst of `count`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period, burst: count }
    }

    /// `count` units a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` units a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` units an hour.
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(3_600))
    }

    /// `count` units in 24 hours.
    pub const fn per_day(count: u64) -> Self {
        Self::new(count, Duration::from_secs(86_400))
    }

    /// Sets the most that can be spent at once: the whole size of the bucket, not an extra.
    #[must_use]
    pub const fn burst(self, burst: u64) -> Self {
        Self { burst, ..self }
    }

    /// The units allowed in each period.
    pub const fn count(&self) -> u64 {
        self.count
    }

    /// The length of the period.
    pub const fn period(&self) -> Duration {
        self.period
    }

    /// The most that can be spent at once.
    pub const fn burst_size(&self) -> u64 {
        self.burst
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = match self {
            Self { count: 0, .. } => "count is 0; it must be at least 1",
            Self { period: Duration::ZERO, .. } => "period is 0; it must be at least 1 ns",
            Self { burst: 0, .. } => "burst is 0; it is the total capacity and must be at least 1",
            _ => return Ok(()),
        };
        Err(Error::new(format!("the quota's {problem}")))
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.period.as_nanos();
        let divides = |unit: &&parse::Unit| nanos > 0 && nanos.is_multiple_of(unit.nanos);
        let unit = parse::UNITS.iter().filter(|unit| unit.is_printed).rfind(divides);
        let mut text = match unit.map(|unit| (nanos / unit.nanos, unit.names[0])) {
            Some((1, name)) => format!("{}/{name}", self.count),
            Some((length, name)) => format!("{}/{length}{name}", self.count),
            None => format!("{}/0s", self.count),
        };
        if self.burst != self.count {
            text += &format!(" burst {}", self.burst);
        }
        f.pad(&text)
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}
