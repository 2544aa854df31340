//! Days, weeks and months as the clocks of a time zone show them.

use alloc::format;
use core::fmt;
use core::time::Duration;

use super::zone::Zone;
use super::{Kind, Quota};
use crate::Error;

const DAY: Duration = Duration::from_secs(86_400);
const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// What [`Quota::period`] says of a month.
pub(super) const MONTH: Duration = Duration::from_secs(30 * 86_400);

/// Where each period ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Calendar {
    pub(super) unit: Unit,
    pub(super) zone: Zone,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    Day,
    /// From Monday.
    Week,
    /// From this day, or from the last of a month that is too short for it.
    Month(u8),
}

impl Calendar {
    /// The first end of a period after `time`. Both are Unix seconds. It neither locks nor allocates.
    pub(crate) fn end_after(self, time: i64) -> i64 {
        self.zone.end_after(self.unit, time)
    }

    /// `None` unless these are months and a month can have that day.
    pub(crate) fn with_billing_day(self, day: u8) -> Option<Self> {
        (matches!(self.unit, Unit::Month(_)) && (1..=31).contains(&day))
            .then_some(Self { unit: Unit::Month(day), ..self })
    }
}

/// What follows a quota's `/`.
impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Unit::Day => f.write_str("day")?,
            Unit::Week => f.write_str("week")?,
            Unit::Month(1) => f.write_str("month")?,
            Unit::Month(day) => write!(f, "month from day {day}")?,
        }
        match (self.unit, self.zone.name()) {
            (Unit::Month(_), "UTC") => Ok(()),
            (_, zone) => write!(f, " in {zone}"),
        }
    }
}

impl Quota {
    /// `count` units in each calendar month, in UTC.
    #[cfg(feature = "calendar")]
    pub const fn per_month(count: u64) -> Self {
        let calendar = Calendar { unit: Unit::Month(1), zone: Zone::UTC };
        Self { kind: Kind::Calendar(calendar), ..Self::new(count, MONTH) }
    }

    /// Makes a day, a week or a month start at midnight in an IANA time zone, whatever daylight
    /// saving does to its length. A week starts on Monday.
    ///
    /// ```
    /// # #[cfg(feature = "calendar")] {
    /// use ratecell::Quota;
    ///
    /// let quota = Quota::per_day(1_000).in_zone("UTC")?;
    /// assert_eq!(quota, "1000/day in UTC".parse()?);
    /// # }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the period is another, the system does not know the zone, or the feature `calendar` is off.
    pub fn in_zone(self, name: &str) -> Result<Self, Error> {
        let unit = match self.kind {
            Kind::Calendar(calendar) => calendar.unit,
            Kind::Rate if self.period == DAY => Unit::Day,
            Kind::Rate if self.period == WEEK => Unit::Week,
            Kind::Rate | Kind::InFlight { .. } => {
                return Err(Error::new("only a day, a week or a month can have a time zone"));
            }
        };
        self.by_calendar(unit, name)
    }

    /// Makes each month start on this day. The 31st falls on a shorter month's last day.
    ///
    /// Where each key has a day of its own, use [`Limiter::billing_day`](crate::Limiter::billing_day).
    ///
    /// # Errors
    /// If the period is not a month, or the day is not from 1 to 31.
    pub fn billing_day(self, day: u8) -> Result<Self, Error> {
        match self.calendar().and_then(|calendar| calendar.with_billing_day(day)) {
            Some(calendar) => Ok(Self { kind: Kind::Calendar(calendar), ..self }),
            None if self.is_monthly() => {
                Err(Error::new(format!("the billing day is {day}; it must be from 1 to 31")))
            }
            None => Err(Error::new(format!("only a month has a billing day, and {self} is none"))),
        }
    }

    /// The time zone whose days, weeks or months are its periods, if they follow a calendar.
    pub fn zone(&self) -> Option<&'static str> {
        self.calendar().map(|calendar| calendar.zone.name())
    }

    pub(super) fn by_calendar(self, unit: Unit, zone: &str) -> Result<Self, Error> {
        let calendar = Zone::named(zone).map(|zone| Calendar { unit, zone })?;
        Ok(Self { kind: Kind::Calendar(calendar), ..self })
    }

    pub(crate) fn calendar(&self) -> Option<Calendar> {
        match self.kind {
            Kind::Calendar(calendar) => Some(calendar),
            Kind::Rate | Kind::InFlight { .. } => None,
        }
    }

    pub(crate) fn is_monthly(&self) -> bool {
        self.calendar().is_some_and(|calendar| matches!(calendar.unit, Unit::Month(_)))
    }
}
