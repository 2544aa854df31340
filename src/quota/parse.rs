//! Reads a quota as people write one.

use std::str::FromStr;
use std::time::Duration;

use super::Quota;
use crate::Error;

const MAX_LENGTH: usize = 200;
const SECOND: u128 = 1_000_000_000;

pub(super) struct Unit {
    /// The first is the one printed.
    pub(super) names: &'static [&'static str],
    pub(super) nanos: u128,
    pub(super) is_printed: bool,
}

const fn unit(nanos: u128, names: &'static [&'static str]) -> Unit {
    Unit { names, nanos, is_printed: true }
}

/// Shortest first.
pub(super) const UNITS: [Unit; 8] = [
    unit(1, &["ns", "nanosecond", "nanoseconds"]),
    unit(1_000, &["us", "µs", "μs", "microsecond", "microseconds"]),
    unit(1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    unit(SECOND, &["s", "sec", "secs", "second", "seconds"]),
    unit(60 * SECOND, &["min", "m", "mins", "minute", "minutes"]),
    unit(3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    unit(86_400 * SECOND, &["day", "d", "days"]),
    Unit { is_printed: false, ..unit(7 * 86_400 * SECOND, &["week", "w", "wk", "weeks"]) },
];

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const EXAMPLES: &str = "write one like `100/min`, `5/15min` or `150/min burst 300`";
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(Error::new(format!("the quota is over {MAX_LENGTH} bytes; {EXAMPLES}")));
        }
        let quota = Reader(&text.to_lowercase()).quota();
        quota.map_err(|cause| Error::new(format!("{text:?} is not a quota: {cause}; {EXAMPLES}")))
    }
}

/// A number without rounding, in lowest terms.
#[derive(Clone, Copy)]
struct Ratio {
    above: u128,
    below: u128,
}

impl Ratio {
    const ONE: Self = Self { above: 1, below: 1 };

    fn times(self, factor: u128) -> Result<Self, String> {
        let above = self.above.checked_mul(factor).ok_or(TOO_LARGE)?;
        let (mut divisor, mut rest) = (self.below, above);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Ok(Self { above: above / divisor, below: self.below / divisor })
    }

    fn whole(self) -> Option<u128> {
        (self.below == 1).then_some(self.above)
    }
}

const TOO_LARGE: &str = "a number in it is too large";

/// The text not yet read, in lower case.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn quota(mut self) -> Result<Quota, String> {
        let count = self.count()?.ok_or("it does not start with a count")?;
        self.word_among(&["r", "req", "reqs", "request", "requests"]);
        let period = self.period()?.times(count.below)?;
        let nanos = period.whole().ok_or("the period is not a whole number of nanoseconds")?;
        let seconds = u64::try_from(nanos / SECOND).map_err(|_| TOO_LARGE)?;
        let period = Duration::new(seconds, (nanos % SECOND) as u32);
        let mut quota = Quota::new(count.above.try_into().map_err(|_| TOO_LARGE)?, period);
        self.symbol(',');
        if self.word_among(&["burst"]) {
            let _ = self.symbol('=') || self.symbol(':');
            let burst = self.count()?.ok_or("no number follows `burst`")?;
            let burst = burst.whole().ok_or("the burst is not a whole number")?;
            quota = quota.burst(burst.try_into().map_err(|_| TOO_LARGE)?);
        }
        match self.0.trim() {
            "" => Ok(quota),
            rest => Err(format!("{rest:?} was not expected at its end")),
        }
    }

    /// In nanoseconds.
    fn period(&mut self) -> Result<Ratio, String> {
        for (abbreviation, seconds) in [("rps", 1), ("qps", 1), ("rpm", 60)] {
            if self.word_among(&[abbreviation]) {
                return Ratio::ONE.times(seconds * SECOND);
            }
        }
        if !self.symbol('/') && !self.word_among(&["per", "every"]) {
            return Err(match self.0.trim() {
                "" => "it has no period".into(),
                rest => format!("`/` or `per` should follow the count, not {rest:?}"),
            });
        }
        let length = self.number()?.unwrap_or(Ratio::ONE);
        let name = self.take(char::is_alphabetic);
        match (UNITS.iter().find(|unit| unit.names.contains(&name)), name) {
            (Some(unit), _) => length.times(unit.nanos),
            (_, "") => Err("the period has no unit (ms, s, min, h, day or week)".into()),
            (_, "mo" | "month" | "months" | "y" | "yr" | "year" | "years") => {
                Err("months and years vary in length, so give days, as in `1000/30day`".into())
            }
            _ => Err(format!("{name:?} is not a unit of time (ms, s, min, h, day or week)")),
        }
    }

    /// A number, perhaps in thousands or millions.
    fn count(&mut self) -> Result<Option<Ratio>, String> {
        let Some(number) = self.number()? else { return Ok(None) };
        let factor = if self.word_among(&["k", "kr"]) {
            1_000
        } else if self.word_among(&["m", "million"]) {
            1_000_000
        } else {
            1
        };
        number.times(factor).map(Some)
    }

    fn number(&mut self) -> Result<Option<Ratio>, String> {
        let text = self.take(|c| c.is_ascii_digit() || matches!(c, ',' | '_' | '.'));
        if text.is_empty() {
            return Ok(None);
        }
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let (first, later) = whole.split_once(',').unwrap_or((whole, ""));
        let groups_thousands = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && later.split(',').all(|group| group.len() == 3);
        if decimals.contains(',') || whole.contains(',') && !groups_thousands {
            return Err(format!("the comma in {text} is ambiguous: decimals follow a point"));
        }
        let is_one_group = (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        if is_one_group && decimals.len() == 3 && decimals.ends_with("00") {
            return Err(format!("{text} is ambiguous: drop the point, or the zeros at its end"));
        }
        let digits = whole.replace([',', '_'], "") + decimals;
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{text:?} is not a number"));
        }
        let above = digits.parse().map_err(|_| TOO_LARGE)?;
        let below = 10u128.checked_pow(decimals.len() as u32).ok_or(TOO_LARGE)?;
        Ratio { above, below }.times(1).map(Some)
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let taken;
        (taken, self.0) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        taken
    }

    fn word_among(&mut self, words: &[&str]) -> bool {
        let mut ahead = Reader(self.0);
        let is_among = words.contains(&ahead.take(char::is_alphabetic));
        if is_among {
            *self = ahead;
        }
        is_among
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }
}
