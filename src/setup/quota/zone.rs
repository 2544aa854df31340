//! A time zone that can be copied. Each is read once, and kept for the life of the process.

use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::MAX_ZONE_BYTES;
use super::calendar::Unit;
use crate::Error;
use crate::platform::fork;

/// `None` is UTC, which needs no database.
#[derive(Clone, Copy)]
pub(super) struct Zone(Option<&'static TimeZone>);

impl Zone {
    pub(super) const UTC: Self = Self(None);

    /// Ignores letter case.
    pub(super) fn named(name: &str) -> Result<Self, Error> {
        // The database has locks of its own, and holds them while it reads files.
        fork::hold_off(|| Self::find(name))
    }

    fn find(name: &str) -> Result<Self, Error> {
        /// Only names from the database get here, so it stays small.
        static KNOWN: Mutex<Vec<Zone>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |zone: &&Self| zone.name().eq_ignore_ascii_case(name);
        if let Some(&zone) = [Self::UTC].iter().chain(&*known).find(is_it) {
            return Ok(zone);
        }
        let found = (name.len() <= MAX_ZONE_BYTES).then(|| TimeZone::get(name).ok()).flatten();
        let Some(rules) = found.filter(|rules| rules.iana_name().is_some()) else {
            return Err(Error::new(match jiff::tz::db().is_definitively_empty() {
                true => "this system has no time zones but UTC; install tzdata".to_owned(),
                false => format!("{name:?} is not a time zone; name one like Europe/Berlin"),
            }));
        };
        let zone = Self(Some(Box::leak(Box::new(rules))));
        known.push(zone);
        Ok(zone)
    }

    pub(super) fn name(self) -> &'static str {
        self.0.and_then(TimeZone::iana_name).unwrap_or("UTC")
    }

    pub(super) fn end_after(self, unit: Unit, time: i64) -> i64 {
        static UTC: TimeZone = TimeZone::UTC;
        end_after(self.0.unwrap_or(&UTC), unit, time)
            .expect("a limiter lives within 300 years of 1970")
    }
}

fn end_after(zone: &TimeZone, unit: Unit, time: i64) -> Result<i64, jiff::Error> {
    let today = zone.to_datetime(Timestamp::from_second(time)?).date();
    let in_month_of = |date: Date, day: u8| {
        Date::new(date.year(), date.month(), date.days_in_month().min(day as i8))
    };
    let first_of_next = match unit {
        Unit::Day => today.tomorrow()?,
        Unit::Week => today.checked_add((7 - today.weekday().to_monday_zero_offset()).days())?,
        Unit::Month(day) => match in_month_of(today, day)? {
            later if later > today => later,
            _ => in_month_of(today.last_of_month().tomorrow()?, day)?,
        },
    };
    // A midnight that is skipped gives the end of the gap, and one that comes twice gives the first.
    let midnight = zone.to_ambiguous_timestamp(first_of_next.at(0, 0, 0, 0));
    match midnight.compatible()?.as_second() {
        end if end > time => Ok(end),
        // The clocks have gone back over midnight.
        _ => Ok(midnight.later()?.as_second()),
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
