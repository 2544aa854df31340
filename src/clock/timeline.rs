//! A clock as one limiter sees it: in ticks, from the start of the limiter's life to its end.

use alloc::sync::Arc;
use core::time::Duration;

use crossbeam_utils::CachePadded;

use super::shared::{Home, Link, SharedTime};
use super::spans::Clocks;
use super::stamps::Stamps;
use super::system::{System, scaled};
use super::{Choice, Clock, Dial, counter};
use crate::Error;
use crate::platform::hint::unlikely;
use crate::platform::sync::serial_number;
use crate::time::{self, END_OF_LIFE, TICKS_PER_NANO, Ticks};

const LIFE_IN_NANOS: u64 = END_OF_LIFE / TICKS_PER_NANO;

#[inline(always)]
pub(super) fn is_within_life(time: Ticks) -> bool {
    0 < time && time < END_OF_LIFE
}

/// The CPU's counter, once a timeline has needed it.
#[derive(Default)]
pub(crate) struct CounterReading {
    /// Zero until then. Only a table in a file can have another scale than the rest.
    scale: u64,
    ticks: u64,
}

#[derive(Clone)]
pub(crate) struct Timeline {
    /// The CPU counter's, or 0 if that is not the clock.
    scale: u64,
    pub(super) shared: Link,
    /// A manual or a cached clock's. For other clocks it is abandoned, which saves a test.
    dial: Arc<Dial>,
    /// Set for the CPU's counter and the OS's clock.
    pub(super) system: Option<System>,
    /// A copy from `shared`, unless the life was resumed.
    origin: i64,
    /// `LIFE_IN_NANOS`, which is too wide for an instruction to hold.
    life: u64,
    pub(super) id: u64,
    /// Timelines with the same one understand each other's readings.
    pub(super) clock_id: u64,
    pub(super) stamps: Arc<CachePadded<Stamps>>,
    clock: Clock,
}

impl Timeline {
    /// Begins a new life.
    pub(crate) fn start(clock: Clock) -> Result<Self, Error> {
        let home = Arc::new(CachePadded::new(SharedTime::default()));
        home.begin(&clock)?;
        Self::join(clock, home)
    }

    /// The life that began at `origin`, on a clock that tells Unix time itself.
    #[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
    pub(crate) fn resume(clock: Clock, origin: i64) -> Result<Self, Error> {
        Ok(Self { origin, ..Self::start(clock)? })
    }

    /// For what cannot fail to be made. Where there is no clock, its time stands still.
    #[cfg(feature = "observe")]
    pub(crate) fn start_or_stand_still(clock: Clock) -> Self {
        let still = |_| Self::start(super::ManualClock::new().into());
        Self::start(clock).or_else(still).expect("a manual clock works everywhere")
    }

    /// Shares a life that has begun, in this process or another.
    pub(crate) fn join(clock: Clock, home: Arc<dyn Home>) -> Result<Self, Error> {
        let shared = Link::to(home);
        let system = shared.system_for(&clock)?;
        let scale = system.as_ref().map_or(0, |system| system.scale);
        let (dial, clock_id) = match &clock.0 {
            Choice::System | Choice::Os => (Dial::abandoned(), !scale),
            Choice::Cached(cached) => (cached.dial().clone(), cached.dial().id),
            Choice::Manual(manual) => (manual.dial.clone(), manual.dial.id),
            Choice::Custom(custom) => (Dial::abandoned(), custom.id),
        };
        let origin = shared.origin();
        Ok(Self {
            scale,
            shared,
            dial,
            system,
            origin,
            life: LIFE_IN_NANOS,
            id: serial_number(),
            clock_id,
            stamps: Arc::default(),
            clock,
        })
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The start of life, in nanoseconds since the Unix epoch.
    pub(crate) fn origin(&self) -> i128 {
        self.origin.into()
    }

    /// Keeps windows of the period that `current` returns in step with the wall clock. Zero is none.
    pub(crate) fn align_windows(&self, current: impl Fn() -> Ticks) {
        if self.system.is_some() {
            self.shared.set_period(current);
        }
    }

    pub(crate) fn can_step_back(&self) -> bool {
        matches!(self.clock.0, Choice::Manual(_) | Choice::Custom(_))
    }

    /// The time, perhaps from just before the loads that precede the call: see `CLOCK_SLACK`.
    #[inline(always)]
    pub(crate) fn loose_now(&self) -> Ticks {
        self.now_by(|| scaled(counter::read(), self.scale)).unwrap_or_else(|| {
            unlikely();
            self.now_by_call()
        })
    }

    /// [`loose_now`](Self::loose_now), unless the time [stands still](Self::stands_still). Only a reading
    /// that takes a call can be outside the limiter's life, so the usual one tests nothing more.
    #[inline(always)]
    pub(crate) fn running_now(&self) -> Option<Ticks> {
        let usual = self.now_by(|| scaled(counter::read(), self.scale));
        if usual.is_some() {
            return usual;
        }
        unlikely();
        Some(self.now_by_call()).filter(|&now| is_within_life(now))
    }

    /// Whether the clock is outside the limiter's life.
    #[inline]
    pub(crate) fn stands_still(&self) -> bool {
        match self.system {
            Some(_) => self.shared.spans.have_ended(),
            None => !is_within_life(self.loose_now()),
        }
    }

    /// [`loose_now`](Self::loose_now) of each timeline, for one reading of the CPU's counter. `None` if
    /// any would take a call.
    #[inline(always)]
    pub(crate) fn loose_now_of_each<const N: usize>(timelines: [&Self; N]) -> Option<[Ticks; N]> {
        let (scale, mut times) = (timelines[0].scale, [0; N]);
        if scale != 0 && timelines.iter().all(|timeline| timeline.scale == scale) {
            // Every span comes before the reading: see `Spans::current`.
            let spans = timelines.map(|timeline| timeline.shared.spans.current());
            let quick = scaled(counter::read(), scale);
            for (time, span) in times.iter_mut().zip(spans) {
                *time = span.time_at(quick)?;
            }
        } else {
            for (time, timeline) in times.iter_mut().zip(timelines) {
                *time = timeline.now_on_dial()?;
            }
        }
        Some(times)
    }

    /// A time that may be early, and so can only admit. Timelines that are given the same `reading`
    /// read the CPU's counter only once between them.
    #[inline(always)]
    pub(crate) fn early_now(&self, reading: &mut CounterReading) -> Ticks {
        let counter = || {
            let scale = self.scale;
            if reading.scale != scale {
                *reading = CounterReading { scale, ticks: scaled(counter::read(), scale) };
            }
            reading.ticks
        };
        self.now_by(counter).unwrap_or_else(|| self.now_by_call())
    }

    /// The time, no earlier than the loads that precede the call.
    #[inline]
    pub(crate) fn now(&self) -> Ticks {
        let counter = || scaled(counter::ordered_read(), self.scale);
        self.now_by(counter).unwrap_or_else(|| self.now_by_call())
    }

    /// `counter` reads the CPU's, in ticks. `None` if the time takes a call.
    #[inline(always)]
    fn now_by(&self, counter: impl FnOnce() -> u64) -> Option<Ticks> {
        if self.scale != 0 { self.shared.spans.within_span(counter) } else { self.now_on_dial() }
    }

    /// `None` unless the clock is a manual or a cached one, and within the limiter's life.
    #[inline(always)]
    fn now_on_dial(&self) -> Option<Ticks> {
        let elapsed = self.dial.read().wrapping_sub(self.origin as u64);
        (elapsed <= self.life).then(|| elapsed * TICKS_PER_NANO)
    }

    /// Not cold: on the OS's clock, every check comes here.
    #[inline(never)]
    fn now_by_call(&self) -> Ticks {
        let Some(system) = &self.system else { return self.ticks_at(self.clock.unix_nanos()) };
        let shared = &*self.shared;
        let usual = shared.spans.within_span(|| system.quick());
        usual.unwrap_or_else(|| shared.renew(system, self.origin))
    }

    /// For a clock that tells Unix time itself.
    #[inline]
    pub(super) fn ticks_at(&self, unix_nanos: u64) -> Ticks {
        let elapsed = unix_nanos.wrapping_sub(self.origin as u64) as i64;
        elapsed.clamp(0, LIFE_IN_NANOS as i64) as u64 * TICKS_PER_NANO
    }

    /// The time since the Unix epoch, which does not step with the wall clock.
    pub(super) fn unix_now(&self) -> Duration {
        self.unix_time_of(self.now())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn sleep_until(&self, time: Ticks) -> super::Sleep {
        match self.on_manual_clock(time) {
            Some((clock, unix_time)) if time > self.now() => {
                super::Sleep::Manual(clock.clone(), unix_time, None)
            }
            _ => super::Sleep::lasting(self.time_until(time)),
        }
    }

    pub(super) fn time_until(&self, time: Ticks) -> Duration {
        time::duration(time.saturating_sub(self.now()))
    }

    pub(super) fn unix_time_of(&self, time: Ticks) -> Duration {
        Duration::from_nanos((self.origin() + i128::from(time::nanos(time))).max(0) as u64)
    }
}
