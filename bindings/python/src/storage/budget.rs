//! Counts a hit while other processes count theirs.
//!
//! A key has used the sum of its [entries](super::windows) in the pool, its share of the
//! [overflow](super::overflow), and what an [earlier release](super::earlier) counted. A hit
//!
//! 1. reads the time, and then all of those. If they leave no room, it is denied and writes nothing.
//! 2. charges the first of three *places* that has room: a moving window's detail, the period's
//!    count, or the overflow.
//! 3. reads the other places. If one that comes earlier in that order has been started meanwhile, it
//!    takes the charge back and starts over.
//! 4. reads the time again. If another window or sub-bucket has begun, it does the same.
//! 5. takes the charge back if the sum is now above the limit.
//!
//! Of any two hits that are admitted, one has counted the other:
//!
//! - **In one place,** they change one word, and each gets the sum up to itself. In a log, a hit starts
//!   the stamp after those that it has read, and starts over if it loses that stamp to another hit.
//! - **In two places,** each writes before it reads the other's, with a fence between.
//! - **In two windows or sub-buckets,** step 4 proves that the earlier charge was made before the
//!   later one began, and so before the later hit's step 1.
//! - **In two fixed windows that overlap,** because one's opener stalled until the next period, step 4
//!   reads the other window after the fence. A hit in the earlier starts over if it finds the later,
//!   and a hit in the later does if the earlier's count has changed.
//!
//! By step 3, no hit is admitted through the overflow once the period's count has been started. If its
//! starter then finds the key's share empty, it marks the count as *whole*, and later hits skip the
//! overflow. That is why the floors of a flood do not touch a client that came before it.
//!
//! A charge that will be taken back can get a racing hit denied. A process that dies leaves its
//! charge, and so does a hit that step 5 denies in a log. None of these admits anybody.
//!
//! `loom-tests/tests/models/storage/` has a model for each of these races.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ratecell::Receipt;

use super::earlier::Inherited;
use super::fence;
use super::notices::Notices;
use super::overflow::Share;
use super::roll::Roll;
use super::tally::{NotStarted, Tallies};
use super::terms::MOST;
use super::windows::{Count, Entry, Layout, Name, Reading, Stamp, Window};

/// All that is known of one key under one limit.
pub(super) struct Budget<'a> {
    pub(super) window: Window<'a>,
    pub(super) share: Option<Share<'a, Name<'a>>>,
    pub(super) inherited: Inherited<'a>,
    /// Read from the notices before anything else was.
    pub(super) now: Duration,
    pub(super) notices: &'a Notices,
    pub(super) roll: &'a Roll,
    /// Set when the pool has had no room for an entry.
    pub(super) met_full_pool: Cell<bool>,
}

pub(super) struct Usage {
    pub(super) used: u64,
    /// The time until the first of those units come back.
    pub(super) left: Duration,
}

/// A sliding window counter's two counts.
pub(super) struct Counter {
    pub(super) previous: u64,
    pub(super) current: u64,
    /// The seconds that the current period has left.
    pub(super) left: f64,
}

struct Charge {
    /// What the key has used in the three places, with this charge.
    used: u64,
    receipt: Receipt,
    /// The part of the receipt that stays when the charge is taken back, which is an entry's life.
    kept: u64,
    /// Taking a log's stamp back leaves a gap, which would hide the period's later stamps.
    is_stamp: bool,
}

impl Charge {
    fn new(used: u64, receipt: Receipt, number: u64) -> Self {
        Self { used, kept: receipt.cost() - number, receipt, is_stamp: false }
    }

    fn take_back(self) {
        self.receipt.settle(self.kept);
    }
}

enum Miss {
    /// What was read has changed.
    Stale,
    NoRoom,
    Refused,
}

impl Budget<'_> {
    /// Gives what the key has used, with `amount`. The hit is admitted if that is within the limit.
    /// As in `limits`, only a fixed window counts a hit that it denies.
    pub(super) fn hit(&self, amount: u64) -> u64 {
        let Name { layout, terms, .. } = self.window.name;
        let mut first_time = Some(self.now);
        loop {
            let now = first_time.take().unwrap_or_else(|| self.notices.now());
            let reading = self.window.read(now);
            if let Some(count) = self.inherited.add_to_open_window(amount) {
                return count.saturating_add(reading.used());
            }
            let beside = self.used_beside(&reading, now);
            let in_places = reading.in_detail() + self.used_with(reading.count);
            let expected = (beside + in_places).saturating_add(amount);
            let is_denied = expected > terms.limit;
            let units = amount.min(MOST.saturating_sub(reading.in_count()));
            if units == 0 || is_denied && layout != Layout::Fixed {
                return expected;
            }
            let charged = match self.charge_pool(&reading, units, now) {
                Err(Miss::NoRoom) if !is_denied => self.charge_overflow(&reading, units),
                charged => charged,
            };
            let charge = match charged {
                Ok(charge) => charge,
                Err(Miss::Stale) => continue,
                Err(Miss::NoRoom | Miss::Refused) => return expected.max(terms.limit + 1),
            };
            if !self.window.is_current(&reading, self.notices.now()) {
                charge.take_back();
                continue;
            }
            let used = (beside + charge.used).saturating_add(amount - units);
            if used > terms.limit && layout != Layout::Fixed && !charge.is_stamp {
                charge.take_back();
            }
            return used;
        }
    }

    /// What a fixed or a moving window's next hit would find.
    pub(super) fn usage(&self) -> Usage {
        let now = self.now;
        let reading = self.window.read(now);
        let (inherited, overflowed) = (self.inherited.usage(), self.overflowed_for_a_hit(&reading));
        let in_overflow = self.share.as_ref().filter(|_| overflowed > 0).map(Share::left);
        let in_pool = reading.ends_at.map(|end| end.saturating_sub(now));
        let first = in_pool.into_iter().chain(inherited.as_ref().map(|usage| usage.left)).min();
        Usage {
            used: reading.used() + overflowed + inherited.map_or(0, |usage| usage.used),
            // The overflow may be all that denies, so a client is never told to come before its end.
            left: first.max(in_overflow).unwrap_or_default(),
        }
    }

    /// What a sliding window counter's next hit would find.
    pub(super) fn counter(&self) -> Counter {
        let now = self.now;
        let reading = self.window.read(now);
        let mut counter = self.counter_beside(&reading, now);
        counter.current += reading.used() + self.overflowed_for_a_hit(&reading);
        counter
    }

    pub(super) fn forget(&self) {
        self.window.forget(self.now);
        self.inherited.forget(self.window.period_at(self.now));
        self.share.iter().for_each(Share::forget);
    }

    /// What counts beside the three places.
    fn used_beside(&self, reading: &Reading<'_>, now: Duration) -> u64 {
        let Name { layout, terms, .. } = self.window.name;
        if layout != Layout::Sliding {
            return reading.others + self.inherited.usage().map_or(0, |usage| usage.used);
        }
        // The very arithmetic of `limits`, so that its `test` agrees with a hit.
        let Counter { previous, current, left } = self.counter_beside(reading, now);
        (previous as f64 * left / terms.period.as_secs_f64()) as u64 + current
    }

    fn counter_beside(&self, reading: &Reading<'_>, now: Duration) -> Counter {
        let (current, period) = (reading.entry.period, self.window.name.terms.period);
        let last = current.wrapping_sub(1);
        let passed = Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64);
        Counter {
            previous: self.window.units(last) + self.inherited.units(last),
            current: self.inherited.units(current),
            left: (period - passed).as_secs_f64(),
        }
    }

    fn overflowed(&self, count: Option<Count>) -> u64 {
        let is_whole = count.is_some_and(|count| count.is_whole);
        self.share.as_ref().filter(|_| !is_whole).map_or(0, Share::used)
    }

    /// The count and the overflow together.
    fn used_with(&self, count: Option<Count>) -> u64 {
        count.map_or(0, |count| count.units) + self.overflowed(count)
    }

    /// A key that would be refused for lack of room has used its whole limit. Otherwise an app that
    /// tests first and hits afterwards would let that key through for ever.
    fn overflowed_for_a_hit(&self, reading: &Reading<'_>) -> u64 {
        let Window { name, counts, details } = &self.window;
        let has_room = reading.count.is_some()
            || counts.has_room_for(reading.entry)
                && self.missing_opening(reading).is_none_or(|entry| details.has_room_for(entry));
        // A plain counter has no limit that it could have used.
        if has_room || name.terms.limit == MOST {
            return self.overflowed(reading.count);
        }
        self.met_full_pool.set(true);
        self.share.as_ref().map_or(name.terms.limit, Share::used_before_a_hit)
    }

    /// The entry for a fixed window's stamp, if a hit would be the window's first.
    fn missing_opening(&self, reading: &Reading<'_>) -> Option<Entry<'_>> {
        let is_first = self.window.name.layout == Layout::Fixed && reading.ends_at.is_none();
        is_first.then(|| self.window.opening(reading.entry.period))
    }

    fn stamp(&self, units: u64, now: Duration) -> u64 {
        Stamp { units, ends_at: now + self.window.name.terms.period }.number()
    }

    fn charge_pool(
        &self,
        reading: &Reading<'_>,
        units: u64,
        now: Duration,
    ) -> Result<Charge, Miss> {
        let Some((detail, _)) = reading.detail else {
            if reading.count.is_some() {
                return self.add_to_count(reading, units);
            }
            if let Some(opening) = self.missing_opening(reading)
                && let Err(Miss::NoRoom) =
                    self.start(&self.window.details, opening, self.stamp(1, now))
            {
                return Err(Miss::NoRoom);
            }
            return self.start_count(reading, units);
        };
        if reading.count.is_none() {
            self.start_count(reading, 0)?;
        }
        match self.charge_detail(reading, detail, units, now) {
            Err(Miss::NoRoom) => {
                let charge = self.add_to_count(reading, units)?;
                Self::unless_started(&self.window.details, detail, charge)
            }
            charged => charged,
        }
    }

    fn charge_detail(
        &self,
        reading: &Reading<'_>,
        detail: Entry<'_>,
        units: u64,
        now: Duration,
    ) -> Result<Charge, Miss> {
        let (details, number) = (&self.window.details, Count::number_for(units));
        let mut charge = if self.window.name.layout == Layout::Log {
            let receipt = self.start(details, detail, self.stamp(units, now))?;
            Charge { used: units, receipt, kept: 0, is_stamp: true }
        } else if let Some((_, Some(_))) = reading.detail {
            let (sum, receipt) = Self::add(details, detail, number)?;
            Charge::new(sum.units, receipt, number)
        } else {
            let whole = if reading.others == 0 { Count::WHOLE } else { 0 };
            Charge::new(units, self.start(details, detail, number + whole)?, number)
        };
        charge.used += self.used_with(self.window.count(detail.period));
        Ok(charge)
    }

    fn start_count(&self, reading: &Reading<'_>, units: u64) -> Result<Charge, Miss> {
        let (counts, number) = (&self.window.counts, Count::number_for(units));
        let receipt = self.start(counts, reading.entry, number)?;
        let overflowed = self.overflowed(None);
        if overflowed == 0 {
            counts.add(reading.entry, Count::WHOLE);
        }
        Ok(Charge::new(units + overflowed, receipt, number))
    }

    fn add_to_count(&self, reading: &Reading<'_>, units: u64) -> Result<Charge, Miss> {
        let number = Count::number_for(units);
        let (sum, receipt) = Self::add(&self.window.counts, reading.entry, number)?;
        Ok(Charge::new(self.used_with(Some(sum)), receipt, number))
    }

    fn charge_overflow(&self, reading: &Reading<'_>, units: u64) -> Result<Charge, Miss> {
        let charged = self.share.as_ref().and_then(|share| share.charge(units));
        let (used, receipt) = charged.ok_or(Miss::Refused)?;
        // With the fences in `start` and `add`.
        fence(Ordering::SeqCst);
        self.enter_on_roll();
        let charge = Charge { used, receipt, kept: 0, is_stamp: false };
        Self::unless_started(&self.window.counts, reading.entry, charge)
    }

    fn start(&self, tallies: &Tallies, entry: Entry<'_>, number: u64) -> Result<Receipt, Miss> {
        match tallies.start(entry, number) {
            Ok(receipt) => {
                // With the fences in `add` and `charge_overflow`.
                fence(Ordering::SeqCst);
                self.enter_on_roll();
                Ok(receipt)
            }
            Err(NotStarted::Taken) => Err(Miss::Stale),
            Err(NotStarted::NoRoom) => {
                self.met_full_pool.set(true);
                Err(Miss::NoRoom)
            }
        }
    }

    fn add(tallies: &Tallies, entry: Entry<'_>, number: u64) -> Result<(Count, Receipt), Miss> {
        let (sum, receipt) = tallies.add(entry, number).ok_or(Miss::Refused)?;
        // With the fence of any other charge. The entry's starter may not have come to its own yet.
        fence(Ordering::SeqCst);
        Ok((Count::in_number(sum), receipt))
    }

    /// For a charge that was made elsewhere because `entry` had no room.
    fn unless_started(tallies: &Tallies, entry: Entry<'_>, charge: Charge) -> Result<Charge, Miss> {
        if tallies.number(entry).is_none() {
            return Ok(charge);
        }
        charge.take_back();
        Err(Miss::Stale)
    }

    fn enter_on_roll(&self) {
        let Name { key, layout, terms } = self.window.name;
        self.roll.enter(key, layout.life_of_a_hit(terms));
    }
}
