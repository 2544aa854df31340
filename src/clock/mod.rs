//! Where time comes from.

mod cached;
mod manual;
#[cfg(feature = "tokio")]
mod sleep;
mod system;
mod timeline;

use std::time::{Duration, SystemTime};

pub use cached::CachedClock;
pub use manual::ManualClock;
#[cfg(feature = "tokio")]
pub(crate) use sleep::Sleep;
pub use timeline::Moment;
pub(crate) use timeline::Timeline;

use crate::sync::{AtomicU64, Ordering, SerialNumbers};

/// The clock of a limiter: by default the system's, or a [`ManualClock`] or a [`CachedClock`].
#[derive(Clone, Debug, Default)]
pub struct Clock(Choice);

#[derive(Clone, Debug, Default)]
enum Choice {
    #[default]
    System,
    Cached(CachedClock),
    Manual(ManualClock),
}

/// Which clock is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClockSource {
    /// The CPU's counter. It is used on x86-64 Linux when the kernel keeps its own time with it.
    CpuCounter,
    /// [`std::time::Instant`].
    Os,
    /// A [`CachedClock`].
    Cached,
    /// A [`ManualClock`].
    Manual,
}

impl Clock {
    /// The time since the Unix epoch.
    ///
    /// For the system clock this is the wall clock, which can step. Limiters read that once, to
    /// align their windows, and count on a clock that cannot.
    pub fn unix_time(&self) -> Duration {
        match &self.0 {
            Choice::System => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Choice::Cached(clock) => Duration::from_nanos(clock.dial().read()),
            Choice::Manual(clock) => clock.now(),
        }
    }

    /// Which clock this is.
    pub fn source(&self) -> ClockSource {
        match &self.0 {
            Choice::System if system::counter_scale().is_some() => ClockSource::CpuCounter,
            Choice::System => ClockSource::Os,
            Choice::Cached(_) => ClockSource::Cached,
            Choice::Manual(_) => ClockSource::Manual,
        }
    }

    /// Ends when this clock has moved on by `duration`.
    #[cfg(feature = "tower")]
    pub(crate) fn sleep(&self, duration: Duration) -> Sleep {
        match &self.0 {
            Choice::Manual(clock) => Sleep::until(clock, clock.now().saturating_add(duration)),
            _ => Sleep::lasting(duration),
        }
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Choice::Manual(clock))
    }
}

impl From<CachedClock> for Clock {
    fn from(clock: CachedClock) -> Self {
        Self(Choice::Cached(clock))
    }
}

/// A time in memory, in nanoseconds since the Unix epoch, on a cache line of its own.
#[derive(Debug)]
#[repr(align(128))]
struct Dial {
    nanos: AtomicU64,
    /// Tells this clock's readings from any other's. The system clock is 0.
    id: u64,
}

impl Dial {
    /// In 2255. The difference between two readings then always fits an `i64`.
    const LATEST: u64 = 9_000_000_000_000_000_000;

    fn new(time: Duration) -> Self {
        static IDS: SerialNumbers = SerialNumbers::new(1);
        // Relaxed: only uniqueness matters.
        Self { nanos: AtomicU64::new(Self::clamp(time)), id: IDS.fetch_add(1, Ordering::Relaxed) }
    }

    fn clamp(time: Duration) -> u64 {
        time.as_nanos().min(Self::LATEST.into()) as u64
    }

    #[inline(always)]
    fn read(&self) -> u64 {
        // Relaxed: a check loads its cell with Acquire first, so by coherence it reads a time no
        // earlier than the one that the cell's writer read.
        self.nanos.load(Ordering::Relaxed)
    }

    fn set(&self, time: Duration) {
        // Relaxed: the time publishes nothing else. A swap keeps it in order with `advance`.
        self.nanos.swap(Self::clamp(time), Ordering::Relaxed);
    }

    fn advance(&self, by: Duration) {
        let later = |nanos| Some(Self::clamp(Duration::from_nanos(nanos).saturating_add(by)));
        // Relaxed: as in `set`.
        let _ = self.nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }
}
