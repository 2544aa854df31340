//! The wall clock for hot paths: read once a millisecond, and carried forward by the CPU's counter.

use std::cell::Cell;

use super::system::{counter_scale, scaled};
use super::{Choice, Clock, counter};
use crate::time::{self, TICKS_PER_NANO, Ticks};

/// How long a step of the wall clock can go unseen. The counter drifts by some 50 ns in this time.
const LONGEST_CARRY: Ticks = 1_000_000 * TICKS_PER_NANO;

impl Clock {
    /// [`unix_time`](Self::unix_time) in nanoseconds, mostly without asking the OS.
    #[inline]
    pub(crate) fn quick_unix_nanos(&self) -> u64 {
        thread_local! {
            /// The counter in ticks, and the wall clock just after it.
            static READ_LAST: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
        }
        let Some(scale) = matches!(self.0, Choice::System).then(counter_scale).flatten() else {
            return self.unix_nanos();
        };
        let count = scaled(counter::read(), scale);
        match READ_LAST.get() {
            Some((then, wall)) if count.wrapping_sub(then) < LONGEST_CARRY => {
                wall + time::nanos(count.wrapping_sub(then))
            }
            _ => {
                let wall = self.unix_nanos();
                READ_LAST.set(Some((count, wall)));
                wall
            }
        }
    }
}

#[test]
fn the_carried_time_is_never_behind_the_wall_clock_nor_ahead_by_more_than_a_reading_took() {
    let (clock, slack) = (Clock::default(), time::nanos(time::CLOCK_SLACK));
    let (start, mut slowest) = (clock.unix_nanos(), 0);
    while clock.unix_nanos() < start + 5 * time::nanos(LONGEST_CARRY) {
        let [before, carried, after] =
            [Clock::unix_nanos, Clock::quick_unix_nanos, Clock::unix_nanos]
                .map(|read| read(&clock));
        slowest = slowest.max(after - before);
        assert!((before - slack..=after + slowest + slack).contains(&carried));
    }
}
