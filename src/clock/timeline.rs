//! A clock as one limiter sees it: in ticks, from the start of the limiter's life to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::system::{self, NANOSECOND_SCALE, SCALE_BITS};
use super::{Choice, Clock, Dial};
use crate::hint::unlikely;
use crate::raw;
use crate::time::{self, END_OF_LIFE, LEAD, TICKS_PER_NANO, Ticks};

/// A reading of a limiter's clock, for [`Limiter::check_at`](crate::Limiter::check_at).
///
/// Any limiter on the same clock can use it. A limiter on another clock reads its own instead.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    reading: u64,
    clock: u64,
}

/// With a plain tag, which is quicker to test than one folded into `Instant`.
#[repr(u8)]
enum Reader {
    Counter,
    Dial(Arc<Dial>),
    Os(Instant),
}

pub(crate) struct Timeline {
    reader: Reader,
    /// The reading at the start of life. It wraps if that is before the clock's own zero.
    first_reading: u64,
    /// How far readings go from there.
    range: u64,
    scale: u64,
    /// The start of life, in nanoseconds since the Unix epoch.
    origin: i128,
    clock: Clock,
}

impl Timeline {
    pub(crate) fn start(clock: Clock) -> Self {
        let (reader, scale) = match &clock.0 {
            Choice::System => match system::counter_scale() {
                Some(scale) => (Reader::Counter, scale),
                None => (Reader::Os(system::origin()), NANOSECOND_SCALE),
            },
            Choice::Cached(cached) => (Reader::Dial(cached.dial().clone()), NANOSECOND_SCALE),
            Choice::Manual(manual) => (Reader::Dial(manual.dial().clone()), NANOSECOND_SCALE),
        };
        let readings_in =
            |ticks: Ticks| ((u128::from(ticks) << SCALE_BITS) / u128::from(scale)) as u64;
        let reading = reader.read();
        let unix_nanos = match reader {
            Reader::Dial(_) => reading.into(),
            _ => clock.unix_time().as_nanos() as i128,
        };
        Self {
            first_reading: reading.wrapping_sub(readings_in(LEAD)),
            range: readings_in(END_OF_LIFE),
            origin: unix_nanos - i128::from(LEAD / TICKS_PER_NANO),
            reader,
            scale,
            clock,
        }
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The start of life, in nanoseconds since the Unix epoch.
    pub(crate) fn origin(&self) -> i128 {
        self.origin
    }

    pub(crate) fn can_step_back(&self) -> bool {
        matches!(self.clock.0, Choice::Manual(_))
    }

    /// The time, perhaps from just before the loads that precede the call: see `CLOCK_SLACK`.
    #[inline(always)]
    pub(crate) fn loose_now(&self) -> Ticks {
        self.ticks_at(self.reader.read())
    }

    /// The time, no earlier than the loads that precede the call.
    #[inline]
    pub(crate) fn now(&self) -> Ticks {
        match self.reader {
            Reader::Counter => self.ticks_at(raw::ordered_counter()),
            _ => self.loose_now(),
        }
    }

    #[inline]
    pub(crate) fn moment(&self) -> Moment {
        Moment { reading: self.reader.read(), clock: self.reader.id() }
    }

    #[inline(always)]
    pub(crate) fn time_of(&self, moment: Moment) -> Ticks {
        if moment.clock == self.reader.id() { self.ticks_at(moment.reading) } else { self.now() }
    }

    #[inline(always)]
    fn ticks_at(&self, reading: u64) -> Ticks {
        let mut elapsed = reading.wrapping_sub(self.first_reading);
        if elapsed > self.range {
            elapsed = self.nearest_end(elapsed);
        }
        ((u128::from(elapsed) * u128::from(self.scale)) >> SCALE_BITS) as u64
    }

    #[cold]
    #[inline(never)]
    fn nearest_end(&self, elapsed: u64) -> u64 {
        if (elapsed as i64) < 0 { 0 } else { self.range }
    }

    pub(crate) fn block_until(&self, time: Ticks) {
        match &self.clock.0 {
            Choice::Manual(clock) if time > self.now() => {
                clock.block_until(self.unix_time_of(time))
            }
            _ => std::thread::sleep(self.time_until(time)),
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn sleep_until(&self, time: Ticks) -> super::Sleep {
        match &self.clock.0 {
            Choice::Manual(clock) if time > self.now() => {
                super::Sleep::until(clock, self.unix_time_of(time))
            }
            _ => super::Sleep::lasting(self.time_until(time)),
        }
    }

    fn time_until(&self, time: Ticks) -> Duration {
        time::duration(time.saturating_sub(self.now()))
    }

    fn unix_time_of(&self, time: Ticks) -> Duration {
        Duration::from_nanos((self.origin + i128::from(time::nanos(time))).max(0) as u64)
    }
}

impl Reader {
    #[inline(always)]
    fn read(&self) -> u64 {
        match self {
            Self::Counter => raw::counter(),
            Self::Dial(dial) => {
                unlikely();
                dial.read()
            }
            Self::Os(origin) => nanos_since(origin),
        }
    }

    #[inline(always)]
    fn id(&self) -> u64 {
        if let Self::Dial(dial) = self { dial.id } else { 0 }
    }
}

#[cold]
#[inline(never)]
fn nanos_since(origin: &Instant) -> u64 {
    origin.elapsed().as_nanos() as u64
}
