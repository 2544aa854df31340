//! How each strategy lays a key's hits out as entries of the pool.
//!
//! Time is divided into numbered periods. An entry is a tally under the key and such a number, so
//! nobody has to set a count back to zero. Every key has a [`Count`] for each period with a hit.
//!
//! | Layout | Beside the count, a period has | A hit finds used |
//! |---|---|---|
//! | `Fixed` | a stamp with the end of the window that began in it | the count of the window that is open |
//! | `Sliding` | | this period's count, and a fading share of the last one's |
//! | `Log` | a stamp for each hit | the stamps that have not ended |
//! | `SubBuckets` | a sum for each fifteenth of it | this sum and the last 15, the oldest in full |
//!
//! The last two are the moving window, and their stamps and sums are its *details*. Its count is a
//! reserve, for hits whose detail finds no room in the pool. Those count until the end of the next
//! period. So under every strategy, a key that has its count cannot be crowded out in that period.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ratecell::key::KeyWriter;

use super::tally::{Tallies, Tally};
use super::terms::{Terms, whole_seconds};

/// The largest limit whose moving window is exact. A longer log or more sub-buckets would let 10,000
/// busy clients under three limits fill the default pool.
const LONGEST_LOG: u64 = 20;
const SUB_BUCKETS: u32 = 15;

/// The numbers are part of every entry's key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layout {
    Fixed = 0,
    Sliding = 1,
    Log = 2,
    SubBuckets = 3,
}

impl Layout {
    pub(super) fn of_moving_window(terms: Terms) -> Self {
        if terms.limit <= LONGEST_LOG { Self::Log } else { Self::SubBuckets }
    }

    /// For how long a hit can count.
    pub(super) fn life_of_a_hit(self, Terms { period, .. }: Terms) -> Duration {
        match self {
            Self::Fixed | Self::Log => period,
            Self::Sliding => period.saturating_mul(2),
            Self::SubBuckets => period.saturating_add(period / SUB_BUCKETS),
        }
    }

    /// The lives of a count's tally and of any other, in seconds. Each is at least two, since a tally
    /// can be started a second time in its last step.
    pub(super) fn lives(self, terms: Terms) -> [u64; 2] {
        let of_a_hit = whole_seconds(self.life_of_a_hit(terms)).max(2);
        match self {
            Self::Fixed | Self::Sliding => [of_a_hit; 2],
            // A tally whose number is zero ends a step early.
            Self::Log | Self::SubBuckets => {
                [whole_seconds(terms.period).saturating_mul(2).saturating_add(1), of_a_hit]
            }
        }
    }
}

/// A key under one limit.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub(super) key: &'a [u8],
    pub(super) layout: Layout,
    pub(super) terms: Terms,
}

impl ratecell::Key for Name<'_> {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        let millis = self.terms.period.as_millis() as u64;
        (self.key, millis << 2 | self.layout as u64).write_key(out);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    name: Name<'a>,
    pub(super) period: u64,
    /// Of a stamp or a sub-bucket within the period, or else [`Self::COUNT`].
    index: u64,
}

impl Entry<'_> {
    const INDEX_BITS: u32 = 5;
    const COUNT: u64 = (1 << Self::INDEX_BITS) - 1;
}

impl ratecell::Key for Entry<'_> {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter<'_>) {
        (self.name, self.period << Self::INDEX_BITS | self.index).write_key(out);
    }
}

/// A key's hits in one period, or their sum in one sub-bucket. The tally's number has the units above
/// one bit for `is_whole`.
#[derive(Clone, Copy)]
pub(super) struct Count {
    pub(super) units: u64,
    /// Spares a hit some reads. For a period, it says that the key has nothing in the overflow. For a
    /// sub-bucket, it says that no earlier sub-bucket or period has anything that still counts.
    pub(super) is_whole: bool,
}

impl Count {
    /// Adding this to a tally's number makes its count whole.
    pub(super) const WHOLE: u64 = 1;

    pub(super) fn number_for(units: u64) -> u64 {
        units << 1
    }

    pub(super) fn in_number(number: u64) -> Self {
        Self { units: number >> 1, is_whole: number & Self::WHOLE != 0 }
    }
}

/// Up to [`LONGEST_LOG`] units that end at an exact time. A tally's life ends on a whole second, so
/// its number holds the low bits of the microsecond, and its life tells the high bits.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) units: u64,
    pub(super) ends_at: Duration,
}

impl Stamp {
    const UNIT_BITS: u32 = 5;
    /// 134 s, which is far more than a tally outlasts its stamp.
    const CYCLE: u64 = 1 << 27;

    pub(super) fn number(self) -> u64 {
        let micros = self.ends_at.as_nanos().div_ceil(1_000) as u64;
        (micros % Self::CYCLE) << Self::UNIT_BITS | self.units
    }

    fn in_tally(Tally { number, left }: Tally, now: Duration) -> Self {
        let latest = (now + left).as_micros() as u64 + Self::CYCLE / 2;
        let before_latest = latest.wrapping_sub(number >> Self::UNIT_BITS) % Self::CYCLE;
        let ends_at = Duration::from_micros(latest.saturating_sub(before_latest));
        Self { units: Self::units_in(number), ends_at }
    }

    fn units_in(number: u64) -> u64 {
        number % (1 << Self::UNIT_BITS)
    }
}

/// What the pool holds for a key at one time.
pub(super) struct Reading<'a> {
    /// The current count's entry, and that count if it has been started.
    pub(super) entry: Entry<'a>,
    pub(super) count: Option<Count>,
    /// Where a moving window would note a hit, and the sum there if it has been started.
    pub(super) detail: Option<(Entry<'a>, Option<Count>)>,
    /// What the other entries count for.
    pub(super) others: u64,
    /// When the first of the units come back. `None` if there are none, and under `Sliding`.
    pub(super) ends_at: Option<Duration>,
}

impl Reading<'_> {
    pub(super) fn in_count(&self) -> u64 {
        self.count.map_or(0, |count| count.units)
    }

    pub(super) fn in_detail(&self) -> u64 {
        self.detail.and_then(|(_, sum)| sum).map_or(0, |sum| sum.units)
    }

    pub(super) fn used(&self) -> u64 {
        self.others + self.in_count() + self.in_detail()
    }

    fn note_end(&mut self, units: u64, ends_at: impl FnOnce() -> Duration) {
        if units > 0 {
            self.ends_at = self.ends_at.into_iter().chain([ends_at()]).min();
        }
    }

    fn note_other(&mut self, units: u64, ends_at: impl FnOnce() -> Duration) {
        self.others += units;
        self.note_end(units, ends_at);
    }
}

/// A key's entries.
pub(super) struct Window<'a> {
    pub(super) name: Name<'a>,
    pub(super) counts: Arc<Tallies>,
    /// A fixed window's stamps too.
    pub(super) details: Arc<Tallies>,
}

impl<'a> Window<'a> {
    /// The number of the span that `now` is in, if a period has that many `parts`.
    fn span_at(&self, now: Duration, parts: u32) -> u64 {
        (now.as_nanos() * u128::from(parts) / self.name.terms.period.as_nanos()) as u64
    }

    /// A period after the end of such a span.
    fn period_after(&self, span: u64, parts: u32) -> Duration {
        let nanos = (u128::from(span) + 1) * self.name.terms.period.as_nanos();
        Duration::from_nanos(nanos.div_ceil(parts.into()) as u64) + self.name.terms.period
    }

    pub(super) fn period_at(&self, now: Duration) -> u64 {
        self.span_at(now, 1)
    }

    fn entry(&self, period: u64, index: u64) -> Entry<'a> {
        Entry { name: self.name, period, index }
    }

    /// Where a fixed window's stamp is.
    pub(super) fn opening(&self, period: u64) -> Entry<'a> {
        self.entry(period, 0)
    }

    fn sub_bucket(&self, number: u64) -> Entry<'a> {
        self.entry(number / u64::from(SUB_BUCKETS), number % u64::from(SUB_BUCKETS))
    }

    pub(super) fn count(&self, period: u64) -> Option<Count> {
        self.counts.number(self.entry(period, Entry::COUNT)).map(Count::in_number)
    }

    pub(super) fn units(&self, period: u64) -> u64 {
        self.count(period).map_or(0, |count| count.units)
    }

    fn stamp(&self, entry: Entry<'_>, now: Duration) -> Option<Stamp> {
        self.details.get(entry).map(|tally| Stamp::in_tally(tally, now))
    }

    /// The end of the fixed window that began in `period`, if it is open.
    fn open_until(&self, period: u64, now: Duration) -> Option<Duration> {
        self.stamp(self.opening(period), now).map(|stamp| stamp.ends_at).filter(|&end| end > now)
    }

    /// Whether a hit at `now` belongs in the same window or sub-bucket as `reading`, and would find
    /// the same units in a fixed window that overlaps it.
    pub(super) fn is_current(&self, reading: &Reading<'_>, now: Duration) -> bool {
        let period = self.period_at(now);
        let last = period.wrapping_sub(1);
        match (self.name.layout, reading.detail) {
            (Layout::Fixed, _) => {
                let current = match self.open_until(last, now) {
                    None => (period, 0),
                    Some(_) if self.open_until(period, now).is_none() => (last, 0),
                    Some(_) => (period, self.units(last)),
                };
                (reading.entry.period, reading.others) == current
            }
            (Layout::SubBuckets, Some((then, _))) => {
                let current = self.sub_bucket(self.span_at(now, SUB_BUCKETS));
                (then.period, then.index) == (current.period, current.index)
            }
            _ => reading.entry.period == period,
        }
    }

    /// Under `Sliding`, this leaves the last period to the caller, which weighs it.
    pub(super) fn read(&self, now: Duration) -> Reading<'a> {
        let period = self.period_at(now);
        match self.name.layout {
            Layout::Fixed => self.read_fixed(period, now),
            Layout::Sliding => self.read_count(period),
            Layout::Log | Layout::SubBuckets => self.read_moving(period, now),
        }
    }

    fn read_count(&self, period: u64) -> Reading<'a> {
        let (entry, count) = (self.entry(period, Entry::COUNT), self.count(period));
        Reading { entry, count, detail: None, others: 0, ends_at: None }
    }

    fn read_fixed(&self, period: u64, now: Duration) -> Reading<'a> {
        let last = period.wrapping_sub(1);
        match [last, period].map(|opened_in| self.open_until(opened_in, now)) {
            [ends_at @ Some(_), None] => Reading { ends_at, ..self.read_count(last) },
            [None, ends_at] => Reading { ends_at, ..self.read_count(period) },
            // A process that stalled has opened the last period's window while somebody else opened
            // this period's. Hits go to the later, or it would be empty for the moment that it
            // outlasts the other.
            [Some(earlier_end), ends_at] => {
                let mut reading = Reading { ends_at, ..self.read_count(period) };
                reading.note_other(self.units(last), || earlier_end);
                reading
            }
        }
    }

    fn read_moving(&self, period: u64, now: Duration) -> Reading<'a> {
        let mut reading = self.read_count(period);
        reading.note_end(reading.in_count(), || self.period_after(period, 1));
        match self.name.layout {
            Layout::Log => self.read_log(&mut reading, now),
            _ => self.read_sub_buckets(&mut reading, now),
        }
        reading
    }

    /// Whether the last period has a count. Without one, it has no details either.
    fn read_last_count(&self, reading: &mut Reading<'a>) -> bool {
        let last = reading.entry.period.wrapping_sub(1);
        let count = self.count(last);
        reading.note_other(count.map_or(0, |count| count.units), || self.period_after(last, 1));
        count.is_some()
    }

    fn read_log(&self, reading: &mut Reading<'a>, now: Duration) {
        let (period, limit) = (reading.entry.period, self.name.terms.limit);
        if self.read_last_count(reading) {
            // The last period has gaps where stamps have ended.
            let stamps =
                (0..limit).filter_map(|index| self.stamp(self.entry(period - 1, index), now));
            for Stamp { units, ends_at } in stamps.filter(|stamp| stamp.ends_at > now) {
                reading.note_other(units, || ends_at);
            }
        }
        // This period's stamps all outlast it, and the first ends first.
        let mut taken = 0;
        if let Some(first) = self.stamp(self.entry(period, 0), now) {
            reading.note_other(first.units, || first.ends_at);
            let later =
                (1..limit).map_while(|index| self.details.number(self.entry(period, index)));
            taken = 1;
            for number in later {
                reading.others += Stamp::units_in(number);
                taken += 1;
            }
        }
        reading.detail = Some((self.entry(period, taken), None));
    }

    fn read_sub_buckets(&self, reading: &mut Reading<'a>, now: Duration) {
        let (current, parts) = (self.span_at(now, SUB_BUCKETS), u64::from(SUB_BUCKETS));
        let (sum, first_of_period) = (self.sum(current), current - current % parts);
        reading.detail = Some((self.sub_bucket(current), sum));
        reading.note_end(reading.in_detail(), || self.period_after(current, SUB_BUCKETS));
        let has_all = sum.is_some_and(|sum| sum.is_whole)
            || self.read_sums(reading, first_of_period..current);
        if !has_all && self.read_last_count(reading) {
            self.read_sums(reading, current.saturating_sub(parts)..first_of_period);
        }
    }

    /// From the newest. Gives whether it has stopped at a whole sum.
    fn read_sums(&self, reading: &mut Reading<'a>, numbers: Range<u64>) -> bool {
        let mut sums = numbers.rev().filter_map(|number| Some((number, self.sum(number)?)));
        sums.any(|(number, sum)| {
            reading.note_other(sum.units, || self.period_after(number, SUB_BUCKETS));
            sum.is_whole
        })
    }

    fn sum(&self, number: u64) -> Option<Count> {
        self.details.number(self.sub_bucket(number)).map(Count::in_number)
    }

    pub(super) fn forget(&self, now: Duration) {
        let details = match self.name.layout {
            Layout::Fixed => 1,
            Layout::Sliding => 0,
            Layout::Log => self.name.terms.limit,
            Layout::SubBuckets => SUB_BUCKETS.into(),
        };
        let current = self.period_at(now);
        for period in [current.wrapping_sub(1), current] {
            // From the last, so that a log has no gap for a racing hit to stop at.
            (0..details).rev().for_each(|index| self.details.forget(self.entry(period, index)));
            self.counts.forget(self.entry(period, Entry::COUNT));
        }
    }
}
