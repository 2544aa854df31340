//! A request's own time, as the caller has it, put on a limiter's timeline.

use core::time::Duration;

use super::spans::{SPAN, WIDEST_SAMPLE};
use super::{Choice, CounterReading, Moment, Timeline, clamp, os};
use crate::platform::hint::unlikely;
use crate::platform::sync::{AtomicU64, Ordering};
use crate::time::{self, MOST_DISORDER, Ticks};

/// When a request was made, for [`Limiter::check_at`](crate::Limiter::check_at) and its like.
///
/// | Type | Is |
/// |---|---|
/// | [`Duration`] | a time as the limiter's [`Clock`](crate::Clock) tells it: by default since the Unix epoch, as in `SO_TIMESTAMPNS` |
/// | `SystemTime` | the same |
/// | `Instant` | as long before the limiter's present as it is before `Instant::now()` |
/// | [`Moment`] | a reading from [`Limiter::now`](crate::Limiter::now), which spares the check its own |
pub trait Timestamp: Copy {
    #[doc(hidden)]
    fn into_stamp(self) -> Stamp;
}

/// It cannot be named outside the crate, which seals [`Timestamp`].
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    Reading(Moment),
    /// Nanoseconds since the Unix epoch.
    Unix(u64),
    /// Ticks before the present. Negative in the future.
    Age(i64),
}

impl Timestamp for Moment {
    #[inline(always)]
    fn into_stamp(self) -> Stamp {
        Stamp::Reading(self)
    }
}

impl Timestamp for Duration {
    #[inline(always)]
    fn into_stamp(self) -> Stamp {
        Stamp::Unix(clamp(self))
    }
}

#[cfg(feature = "std")]
mod of_std {
    use std::time::{Instant, SystemTime};

    use super::{Stamp, Timestamp, time};

    impl Timestamp for SystemTime {
        #[inline]
        fn into_stamp(self) -> Stamp {
            self.duration_since(Self::UNIX_EPOCH).unwrap_or_default().into_stamp()
        }
    }

    impl Timestamp for Instant {
        #[inline]
        fn into_stamp(self) -> Stamp {
            let now = Self::now();
            let [behind, ahead] =
                [now - self, self - now].map(|span| time::ticks(span).min(i64::MAX as u64) as i64);
            Stamp::Age(behind - ahead)
        }
    }
}

/// All threads read the latest stamp, so it is written only once in this long: 1 ms.
const STRIDE: Ticks = time::SECOND / 1_000;

/// After so many strays, only one in each `STRIDE` is counted. In a long backlog every stamp is a stray,
/// and all cores would fight over the count.
const STRAYS_COUNTED_IN_FULL: u64 = 1_000;

/// What a timeline keeps for stamps. Each word stands alone and publishes nothing: Relaxed.
#[derive(Default)]
pub(super) struct Stamps {
    /// The wall clock less the timeline's Unix time, in nanoseconds. Signed. A limiter does not follow a
    /// step of the wall clock at once, but the kernel's stamps do.
    wall_ahead: AtomicU64,
    /// When that was last measured.
    measured_at: AtomicU64,
    /// The latest stamp that could be believed, to within `STRIDE`, and the present when it came.
    latest: AtomicU64,
    latest_came_at: AtomicU64,
    strays: AtomicU64,
    /// The present when the last of them was counted.
    stray_came_at: AtomicU64,
}

impl Timeline {
    /// The time of `stamp`. It is not after the present, except for a `Moment` of a clock that has since
    /// stepped back.
    #[inline(always)]
    pub(crate) fn date(&self, stamp: Stamp, reading: &mut CounterReading) -> Ticks {
        let (now, time);
        match stamp {
            Stamp::Reading(moment) => return self.time_of(moment),
            Stamp::Unix(nanos) => {
                now = self.early_now(reading);
                time = self.ticks_at(nanos.wrapping_sub(self.wall_ahead(now)));
            }
            Stamp::Age(age) => {
                now = self.early_now(reading);
                time = now.saturating_add_signed(-age);
            }
        }
        if time.abs_diff(now) > MOST_DISORDER {
            unlikely();
            self.stamps.note_stray(now);
        }
        // The counter and the wall clock can disagree by up to a span.
        if time == 0 || time > now + SPAN {
            unlikely();
            return self.stamps.stand_in(now);
        }
        self.stamps.note(time.min(now), now);
        time.min(now)
    }

    /// A count of the stamps that were further than `MOST_DISORDER` from the present.
    pub(crate) fn strays(&self) -> u64 {
        self.stamps.strays.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn wall_ahead(&self, now: Ticks) -> u64 {
        if now.abs_diff(self.stamps.measured_at.load(Ordering::Relaxed)) > SPAN {
            self.measure_wall(now);
        }
        self.stamps.wall_ahead.load(Ordering::Relaxed)
    }

    #[cold]
    #[inline(never)]
    fn measure_wall(&self, now: Ticks) {
        let real = match &self.clock().0 {
            Choice::System | Choice::Os => Some(self),
            Choice::Cached(clock) => clock.source(),
            Choice::Manual(_) | Choice::Custom(_) => None,
        };
        if let Some(real) = real {
            let [before, wall, after] = [real.unix_now(), os::wall(), real.unix_now()].map(clamp);
            if !self.stamps.note_wall(before, wall, after) {
                return;
            }
        }
        self.stamps.measured_at.store(now, Ordering::Relaxed);
    }
}

impl Stamps {
    #[inline(always)]
    fn note(&self, time: Ticks, now: Ticks) {
        if time > self.latest.load(Ordering::Relaxed) + STRIDE {
            unlikely();
            self.latest.fetch_max(time, Ordering::Relaxed);
            self.latest_came_at.store(now, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    fn note_stray(&self, now: Ticks) {
        if self.strays.load(Ordering::Relaxed) < STRAYS_COUNTED_IN_FULL
            || now.abs_diff(self.stray_came_at.load(Ordering::Relaxed)) >= STRIDE
        {
            self.stray_came_at.store(now, Ordering::Relaxed);
            self.strays.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The time for a stamp that cannot be right: that of the requests around it, or the present if
    /// there are none. During a backlog the present would put a shared budget ahead of all that is queued.
    fn stand_in(&self, now: Ticks) -> Ticks {
        let [latest, came_at] =
            [&self.latest, &self.latest_came_at].map(|it| it.load(Ordering::Relaxed));
        if now.abs_diff(came_at) <= MOST_DISORDER && latest > 0 { latest.min(now) } else { now }
    }

    /// Takes a reading of the wall clock between two of the timeline's, all in nanoseconds. Returns
    /// false if it was interrupted, and so must be taken again.
    ///
    /// The offset changes only if it must, or the noise of measuring would move stamps against each other.
    fn note_wall(&self, before: u64, wall: u64, after: u64) -> bool {
        let width = after.wrapping_sub(before);
        let known = self.wall_ahead.load(Ordering::Relaxed);
        let ahead = wall.wrapping_sub(before.midpoint(after));
        if (ahead.wrapping_sub(known) as i64).unsigned_abs() > width.saturating_add(1_000) {
            self.wall_ahead.store(ahead, Ordering::Relaxed);
        }
        width <= time::nanos(WIDEST_SAMPLE)
    }
}

#[cfg(all(test, not(ratecell_loom)))]
mod tests {
    use super::*;
    use crate::Clock;
    use crate::time::SECOND;

    const HOUR: u64 = 3_600_000_000_000;

    #[test]
    fn the_offset_follows_a_step_either_way_and_ignores_noise() {
        let stamps = Stamps::default();
        let note = |wall: u64, width: u64| {
            let is_taken = stamps.note_wall(10 * HOUR, wall + width / 2, 10 * HOUR + width);
            (is_taken, stamps.wall_ahead.load(Ordering::Relaxed) as i64)
        };
        assert_eq!(note(10 * HOUR + 900, 100), (true, 0));
        assert_eq!(note(10 * HOUR + 40_000, 50_000), (false, 0));
        assert_eq!(note(13 * HOUR, 100), (true, 3 * HOUR as i64));
        assert_eq!(note(9 * HOUR, 100), (true, -(HOUR as i64)));
    }

    /// A life that is resumed after the wall clock was set back goes on from where it had got to.
    #[test]
    fn a_stamp_means_the_same_age_on_a_timeline_that_is_hours_from_the_wall_clock() {
        let home = alloc::sync::Arc::new(crossbeam_utils::CachePadded::new(Default::default()));
        let (shared, clock): (&super::super::SharedTime, _) = (&home, Clock::default());
        shared.begin(&clock).unwrap();
        shared.resume(&clock, shared.origin(), time::LEAD + 3 * 3_600 * SECOND).unwrap();
        let timeline = Timeline::join(clock, home).unwrap();

        let before = timeline.now();
        let stamp = (os::wall() - Duration::from_secs(600)).into_stamp();
        let date = timeline.date(stamp, &mut CounterReading::default()) + 600 * SECOND;
        assert!((before - SECOND..timeline.now() + SECOND).contains(&date));
    }
}
