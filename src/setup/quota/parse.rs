//! Reads a quota as people write one.

use alloc::format;
use alloc::string::String;
use alloc::string::ToString;
use core::str::FromStr;
use core::time::Duration;

use super::Quota;
use super::calendar::{self, MONTH};
use crate::{Error, ErrorKind};

const MAX_LENGTH: usize = 200;
const SECOND: u128 = 1_000_000_000;

/// Nanoseconds and names, shortest first. The first name is the one printed.
pub(super) const UNITS: [(u128, &[&str]); 8] = [
    (1, &["ns", "nanosecond", "nanoseconds"]),
    (1_000, &["us", "µs", "μs", "microsecond", "microseconds"]),
    (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (60 * SECOND, &["min", "m", "mins", "minute", "minutes"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (86_400 * SECOND, &["day", "d", "days"]),
    (7 * 86_400 * SECOND, &["week", "w", "wk", "weeks"]),
];

/// What a count may be given in.
const MULTIPLES: [(u128, &[&str]); 11] = [
    (1_000, &["k", "kr"]),
    (1_000_000, &["m", "million"]),
    (1, &["b", "byte", "bytes"]),
    (1_000, &["kb"]),
    (1_000_000, &["mb"]),
    (1_000_000_000, &["gb"]),
    (1_000_000_000_000, &["tb"]),
    (1 << 10, &["kib"]),
    (1 << 20, &["mib"]),
    (1 << 30, &["gib"]),
    (1 << 40, &["tib"]),
];

/// Whether `word`, in the case in which it was typed, is how bits are written: `Mb`, `kbit`, `Gbps`.
fn means_bits(word: &str) -> bool {
    let unit = word.trim_start_matches(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T', 'i']);
    unit == "b" && word.starts_with(char::is_uppercase)
        || unit == "bps"
        || ["bit", "bits"].contains(&&*unit.to_lowercase())
}

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const EXAMPLES: &str = "write one like `100/min`, `5/15min` or `150/min burst 300`";
        let text = text.trim();
        if text.len() > MAX_LENGTH {
            return Err(Error::of(
                ErrorKind::Syntax,
                format!("the quota is over {MAX_LENGTH} bytes; {EXAMPLES}"),
            ));
        }
        let quota = match text.split(|c: char| !c.is_alphabetic()).find(|word| means_bits(word)) {
            Some(word) => Err(format!("{word:?} means bits, so give bytes, as in `10MB/s`")),
            None => Reader(&text.to_lowercase()).quota(),
        };
        quota.map_err(|cause| {
            Error::of(ErrorKind::Syntax, format!("{text:?} is not a quota: {cause}; {EXAMPLES}"))
        })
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

    /// Of so many nanoseconds.
    fn duration(self) -> Result<Duration, String> {
        let nanos = self.whole().ok_or("the period is not a whole number of nanoseconds")?;
        let seconds = u64::try_from(nanos / SECOND).map_err(|_| TOO_LARGE)?;
        Ok(Duration::new(seconds, (nanos % SECOND) as u32))
    }
}

const TOO_LARGE: &str = "a number in it is too large";

/// The text not yet read, in lower case.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn quota(mut self) -> Result<Quota, String> {
        let count = self.count()?.ok_or("it does not start with a count")?;
        self.word_among(&["r", "req", "reqs", "request", "requests"]);
        let units = count.above.try_into().map_err(|_| TOO_LARGE)?;
        let mut quota = if self.is_next(Self::in_flight) {
            self.lease()?.map_or(Quota::at_once(units), |lease| Quota::in_flight(units, lease))
        } else if self.is_next(Self::per_month) {
            self.months(units)?
        } else {
            Quota::new(units, self.period()?.times(count.below)?.duration()?)
        };
        if count.whole().is_none() && !quota.is_rate() {
            return Err("the count is not a whole number".into());
        }
        if self.word_among(&["in"]) {
            let zone = self.take(|c| !c.is_whitespace() && c != ',');
            quota = quota.in_zone(zone).map_err(|cause| cause.to_string())?;
        }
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

    fn in_flight(&mut self) -> bool {
        self.word_among(&["in"]) && (self.symbol('-'), self.word_among(&["flight"])).1
    }

    fn lease(&mut self) -> Result<Option<Duration>, String> {
        self.symbol(',');
        if !self.word_among(&["lease"]) {
            return Ok(None);
        }
        let _ = self.symbol('=') || self.symbol(':');
        self.length()?.duration().map(Some)
    }

    fn per(&mut self) -> bool {
        self.symbol('/') || self.word_among(&["per", "every"])
    }

    fn per_month(&mut self) -> bool {
        self.per() && (self.symbol('1'), self.word_among(&["mo", "month"])).1
    }

    fn months(&mut self, count: u64) -> Result<Quota, String> {
        let months = Quota::new(count, MONTH).by_calendar(calendar::Unit::Month(1), "UTC");
        let mut day = 1;
        if self.word_among(&["from"]) {
            let digits = self.word_among(&["day"]).then(|| self.take(|c| c.is_ascii_digit()));
            day = (digits.and_then(|digits| digits.parse().ok()))
                .ok_or("a billing day is from 1 to 31, as in `1000/month from day 17`")?;
        }
        months.and_then(|quota| quota.billing_day(day)).map_err(|cause| cause.to_string())
    }

    /// In nanoseconds.
    fn period(&mut self) -> Result<Ratio, String> {
        for (abbreviation, seconds) in [("rps", 1), ("qps", 1), ("rpm", 60)] {
            if self.word_among(&[abbreviation]) {
                return Ratio::ONE.times(seconds * SECOND);
            }
        }
        if !self.per() {
            return Err(match self.0.trim() {
                "" => "it has no period".into(),
                rest => format!("`/` or `per` should follow the count, not {rest:?}"),
            });
        }
        self.length()
    }

    /// In nanoseconds.
    fn length(&mut self) -> Result<Ratio, String> {
        let length = self.number()?.unwrap_or(Ratio::ONE);
        let name = self.take(char::is_alphabetic);
        match (UNITS.iter().find(|(_, names)| names.contains(&name)), name) {
            (Some(&(nanos, _)), _) => length.times(nanos),
            (_, "") => Err("the period has no unit (ms, s, min, h, day or week)".into()),
            (_, "mo" | "month" | "months" | "y" | "yr" | "year" | "years") => {
                Err("months and years vary in length, so give days, as in `1000/90day`, or one calendar month".into())
            }
            _ => Err(format!("{name:?} is not a unit of time (ms, s, min, h, day or week)")),
        }
    }

    /// A number, perhaps in thousands, in millions or with a unit of bytes.
    fn count(&mut self) -> Result<Option<Ratio>, String> {
        let Some(number) = self.number()? else { return Ok(None) };
        let multiple = MULTIPLES.iter().find(|(_, names)| self.word_among(names));
        number.times(multiple.map_or(1, |&(factor, _)| factor)).map(Some)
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
        self.is_next(|ahead| words.contains(&ahead.take(char::is_alphabetic)))
    }

    /// Moves on only if `read` finds what it looks for.
    fn is_next(&mut self, read: impl FnOnce(&mut Self) -> bool) -> bool {
        let mut ahead = Reader(self.0);
        let is_found = read(&mut ahead);
        if is_found {
            *self = ahead;
        }
        is_found
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }
}
