//! A reading of one limiter's clock, and what it means to another.

use super::Timeline;
use super::timeline::is_within_life;
use crate::time::Ticks;

/// A reading of a limiter's clock, for [`Limiter::check_at`](crate::Limiter::check_at).
///
/// Any limiter on the same clock can use it. A limiter on another clock reads its own instead.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// For the timeline that read it.
    time: Ticks,
    timeline: u64,
    /// For other timelines on the same clock.
    reading: u64,
    clock: u64,
}

impl Moment {
    /// Whether the limiter that read this was following its clock.
    ///
    /// A limiter's life runs from 366 days before it was built to 3,660 days after. Beyond either
    /// end its time stands still and nothing refills, so a key that has spent its budget gets
    /// [`Outcome::ClockOutOfRange`](crate::Outcome::ClockOutOfRange).
    ///
    /// ```
    /// use ratecell::{Limiter, ManualClock, Quota};
    /// use std::time::Duration;
    ///
    /// let clock = ManualClock::new();
    /// let limiter = Limiter::builder(Quota::per_second(1), 100).clock(clock.clone()).build()?;
    /// assert!(limiter.now().is_within_life());
    /// clock.set(Duration::ZERO);
    /// assert!(!limiter.now().is_within_life());
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn is_within_life(&self) -> bool {
        is_within_life(self.time)
    }
}

impl Timeline {
    #[inline]
    pub(crate) fn moment(&self) -> Moment {
        let (time, reading);
        if self.system.is_some() {
            time = self.loose_now();
            reading = time.wrapping_sub(self.shared.spans.offset());
        } else {
            reading = self.clock().unix_nanos();
            time = self.ticks_at(reading);
        }
        Moment { time, timeline: self.id, reading, clock: self.clock_id }
    }

    #[inline(always)]
    pub(super) fn time_of(&self, moment: Moment) -> Ticks {
        if moment.timeline == self.id {
            return moment.time;
        }
        self.time_of_reading(moment.reading, moment.clock)
    }

    #[inline(never)]
    fn time_of_reading(&self, reading: u64, clock_id: u64) -> Ticks {
        if clock_id != self.clock_id {
            return self.now();
        }
        if self.system.is_none() {
            return self.ticks_at(reading);
        }
        let spans = &self.shared.spans;
        // A reading from before the counter jumped may seem to come from any time.
        spans.within_span(|| reading).unwrap_or_else(|| {
            let now = self.now();
            reading.wrapping_add(spans.offset()).min(now)
        })
    }
}
