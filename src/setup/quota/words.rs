//! A quota as a table's header and a file record it.

use core::time::Duration;

use super::Quota;
#[cfg(feature = "file")]
use super::{DEFAULT_LEASE, Kind, MAX_ZONE_BYTES, calendar::Unit};
use crate::time::nanos_in;

impl Quota {
    /// All that a quota change can alter.
    pub(crate) fn numbers(&self) -> [u64; 3] {
        [self.count, nanos_in(self.period), self.burst]
    }

    pub(crate) fn with_numbers(self, [count, nanos, burst]: [u64; 3]) -> Self {
        Self { count, period: Duration::from_nanos(nanos), burst, ..self }
    }
}

/// A code, and the name of a time zone. All are zero for a plain rate.
#[cfg(feature = "file")]
type KindWords = [u64; 1 + MAX_ZONE_BYTES / 8];

#[cfg(feature = "file")]
impl Quota {
    /// All but its numbers. Files hold these, so a code never changes its meaning.
    pub(crate) fn kind_words(&self) -> KindWords {
        let code = match self.kind {
            Kind::Rate => 0,
            Kind::InFlight { .. } => 1,
            Kind::Calendar(calendar) => match calendar.unit {
                Unit::Day => 2,
                Unit::Week => 3,
                Unit::Month(day) => 100 + u64::from(day),
            },
        };
        let mut zone = [0; MAX_ZONE_BYTES];
        zone.iter_mut().zip(self.zone().unwrap_or_default().bytes()).for_each(|(to, it)| *to = it);
        core::array::from_fn(|index| match index {
            0 => code,
            _ => u64::from_le_bytes(zone.as_chunks().0[index - 1]),
        })
    }

    /// A file does not say whether a lease of a minute was named. Each process goes by its `own` quota.
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    pub(crate) fn as_named_in(self, own: Self) -> Self {
        let is_same_lease = self.is_in_flight() && own.is_in_flight() && self.period == own.period;
        if is_same_lease { Self { kind: own.kind, ..self } } else { self }
    }

    pub(crate) fn with_kind_words(self, words: KindWords) -> Result<Self, crate::Error> {
        let [code, zone @ ..] = words;
        let unit = match code {
            0 => return Ok(Self { kind: Kind::Rate, ..self }),
            1 => {
                let named = self.period != DEFAULT_LEASE;
                return Ok(Self { kind: Kind::InFlight { named }, ..self });
            }
            2 => Unit::Day,
            3 => Unit::Week,
            101..=131 => Unit::Month((code - 100) as u8),
            _ => return Err(crate::Error::new("its quota is of no known kind")),
        };
        let zone = zone.map(u64::to_le_bytes);
        self.by_calendar(unit, String::from_utf8_lossy(zone.as_flattened()).trim_end_matches('\0'))
    }
}
