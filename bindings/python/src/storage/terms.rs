//! What a limit allows, and the bounds on that.

use std::time::Duration;

/// Limits are below this, and counts stop at it. That leaves most of a tally's room to the amounts
/// of racing processes.
pub(super) const MOST: u64 = 1_000_000_000;

const DAY: u64 = 24 * 3600;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Terms {
    /// [`MOST`] for a plain counter, whose key names no limit.
    pub(super) limit: u64,
    pub(super) period: Duration,
}

impl Terms {
    pub(super) fn new(limit: u64, seconds: f64) -> Result<Self, String> {
        if limit >= MOST {
            return Err(format!("the limit is {limit}; this storage needs it below 1,000,000,000"));
        }
        Ok(Self { limit, ..Self::of_counter(seconds)? })
    }

    pub(super) fn of_counter(seconds: f64) -> Result<Self, String> {
        let period = match seconds as u64 {
            whole if whole as f64 == seconds => Some(Duration::from_secs(whole)),
            _ => Duration::try_from_secs_f64(seconds).ok(),
        };
        match period.filter(|period| period.as_millis() > 0) {
            Some(period) => Ok(Self { limit: MOST, period }),
            None => Err(format!("the period is {seconds} s; it must be from 1 ms to 7 years")),
        }
    }

    /// The limit and the seconds that `RateLimitItem.key_for` puts at the end of a key, as in
    /// `LIMITER/ann/100/5/minute`.
    pub(super) fn named_in(key: &[u8]) -> Option<(u64, f64)> {
        let mut fields = key.rsplitn(4, |&byte| byte == b'/');
        let unit = match fields.next()? {
            b"second" => 1,
            b"minute" => 60,
            b"hour" => 3600,
            b"day" => DAY,
            b"month" => 30 * DAY,
            b"year" => 360 * DAY,
            _ => return None,
        };
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
        let (multiples, limit) = (number()?, number()?);
        Some((limit, multiples.checked_mul(unit)? as f64))
    }
}

/// Rounded up.
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}
