//! How much is allowed in how long.

mod calendar;
mod parse;
mod words;
#[cfg_attr(not(feature = "calendar"), path = "no_zone.rs")]
mod zone;

use alloc::format;
use core::fmt;
use core::time::Duration;

pub(crate) use calendar::Calendar;

use crate::Error;

/// The lease of `4 in flight` in a mapped file, where its holder's process renews it.
const DEFAULT_LEASE: Duration = Duration::from_secs(60);
/// The longest name in the time zone database has this many.
#[cfg(any(feature = "calendar", feature = "file"))]
const MAX_ZONE_BYTES: usize = 32;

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
/// Two more kinds of quota bring their own algorithm:
///
/// | Text | Meaning |
/// |---|---|
/// | `4 in flight`, `4 in flight lease 30s` | so many [at once](Self::at_once), or the same [with a lease](Self::in_flight) |
/// | `1000/month`, `1000/month from day 17` | calendar months in UTC, perhaps from a [billing day](Self::billing_day) |
/// | `1000/day in Asia/Tokyo`, also with `week` or `month` | the calendar of a [time zone](Self::in_zone) |
///
/// The last two rows need the feature `calendar`. Without a zone, a day is any 24 hours.
///
/// A quota with a zero in it can be made, and is refused when a limiter is built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    count: u64,
    period: Duration,
    burst: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Rate,
    /// The period is the lease. Unless it was `named`, no holder that lives loses its permit.
    InFlight {
        named: bool,
    },
    Calendar(Calendar),
}

impl Quota {
    /// `count` units in each `period`, with a burst of `count`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period, burst: count, kind: Kind::Rate }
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

    /// At most `count` requests at once, as in `4 in flight`. The [`Receipt`](crate::Receipt) of each
    /// is a *permit*, which counts until it is dropped or its process dies.
    ///
    /// A plain check returns no receipt, so it takes no permit, and only says whether one is free.
    ///
    /// ```
    /// use ratecell::{Limiter, Quota};
    ///
    /// let permits = Limiter::new(Quota::at_once(1), 1_000)?.ledger()?;
    /// let permit = permits.charge("ann", 1).expect("nothing is in flight");
    /// assert!(permits.charge("ann", 1).is_err());
    /// drop(permit);
    /// assert!(permits.charge("ann", 1).is_ok());
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub const fn at_once(count: u64) -> Self {
        Self { kind: Kind::InFlight { named: false }, ..Self::new(count, DEFAULT_LEASE) }
    }

    /// As [`at_once`](Self::at_once), but a permit that is neither given back nor
    /// [renewed](crate::Receipt::renew) lapses after one or two times `lease`, as when its holder hangs.
    pub const fn in_flight(count: u64, lease: Duration) -> Self {
        Self { kind: Kind::InFlight { named: true }, ..Self::new(count, lease) }
    }

    /// The same kind of quota over the same period, with this count and a burst to match.
    #[must_use]
    pub const fn with_count(self, count: u64) -> Self {
        Self { count, burst: count, ..self }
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

    /// The length of the period, or of a permit's lease. A calendar's day counts as 24 hours here,
    /// and its month as 30 days.
    pub const fn period(&self) -> Duration {
        self.period
    }

    /// The most that can be spent at once.
    pub const fn burst_size(&self) -> u64 {
        self.burst
    }

    /// Whether it limits [requests in flight](Self::at_once).
    pub const fn is_in_flight(&self) -> bool {
        matches!(self.kind, Kind::InFlight { .. })
    }

    /// Whether it gives permits that count for as long as their holders live.
    pub(crate) fn has_lasting_permits(&self) -> bool {
        self.kind == Kind::InFlight { named: false }
    }

    /// Whether it is so many units in a fixed length of time.
    pub(crate) fn is_rate(&self) -> bool {
        matches!(self.kind, Kind::Rate)
    }

    /// Whether the two differ in count and burst at most.
    pub(crate) fn has_periods_of(&self, other: Self) -> bool {
        (self.period, self.kind) == (other.period, other.kind)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let problem = match self {
            Self { count: 0, .. } => "count is 0; it must be at least 1",
            Self { period: Duration::ZERO, kind: Kind::InFlight { .. }, .. } => {
                "lease is 0; it must be at least 1 ns"
            }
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
        // Weeks are printed as days.
        let [units @ .., _week] = parse::UNITS;
        let unit = units.iter().rfind(|(unit, _)| nanos > 0 && nanos.is_multiple_of(*unit));
        let (length, name) = unit.map_or((0, "s"), |(unit, names)| (nanos / unit, names[0]));
        let count = self.count;
        let mut text = match self.kind {
            Kind::Rate if length == 1 => format!("{count}/{name}"),
            Kind::Rate => format!("{count}/{length}{name}"),
            Kind::InFlight { named: false } => format!("{count} in flight"),
            Kind::InFlight { named: true } => format!("{count} in flight lease {length}{name}"),
            Kind::Calendar(calendar) => format!("{count}/{calendar}"),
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
