//! Where time comes from.

#[cfg_attr(not(feature = "std"), path = "no_cached.rs")]
mod cached;
#[cfg_attr(
    any(not(feature = "std"), miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "no_counter.rs"
)]
mod counter;
mod custom;
mod dial;
mod manual;
mod moment;
#[cfg_attr(not(feature = "std"), path = "no_os.rs")]
mod os;
mod shared;
#[cfg(feature = "tokio")]
mod sleep;
mod spans;
mod stamps;
mod system;
#[cfg(all(test, not(ratecell_loom)))]
mod tests;
mod timeline;

use alloc::sync::Arc;
use core::time::Duration;

pub use cached::CachedClock;
pub use manual::ManualClock;
#[cfg(feature = "std")]
pub(crate) use manual::alarms::Alarm;
pub use moment::Moment;
pub(crate) use shared::{Home, SharedTime};
#[cfg(feature = "tokio")]
pub(crate) use sleep::Sleep;
#[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
pub(crate) use spans::SPAN;
pub use stamps::Timestamp;
pub(crate) use timeline::{CounterReading, Timeline};

use custom::Custom;
use dial::Dial;

/// The clock of a limiter: by default the system's, or a [`ManualClock`], a [`CachedClock`] or one
/// of your own.
#[derive(Clone, Debug, Default)]
pub struct Clock(Choice);

#[derive(Clone, Debug, Default)]
enum Choice {
    #[default]
    System,
    Os,
    Cached(CachedClock),
    Manual(ManualClock),
    Custom(Arc<Custom>),
}

/// Which clock is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClockSource {
    /// The CPU's counter. It is the default where the kernel or the architecture vouches for it.
    CpuCounter,
    /// The OS's monotonic clock.
    Os,
    /// A [`CachedClock`].
    Cached,
    /// A [`ManualClock`].
    Manual,
    /// A function given to [`Clock::from_fn`].
    Custom,
    /// Tokio's clock, which tests can pause.
    Tokio,
}

impl Clock {
    /// The OS's monotonic clock, even where the default would be the CPU's counter. It is slower.
    pub fn os() -> Self {
        Self(Choice::Os)
    }

    /// A clock of your own, such as `Date.now()` in a browser.
    ///
    /// `unix_time` gives the time since the Unix epoch, and is called in every check. A limiter
    /// believes it: a step forwards refills, and after a step back keys wait until it has caught up.
    /// Waits sleep in real time.
    pub fn from_fn(unix_time: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Choice::Custom(Arc::new(Custom::new(ClockSource::Custom, unix_time))))
    }

    /// Follows [`tokio::time::Instant`], so that a test's paused clock drives the limiter.
    ///
    /// It starts at the wall clock's time. Make it and use it inside the runtime: any other thread
    /// sees real time.
    #[cfg(feature = "tokio")]
    pub fn tokio() -> Self {
        let (started, unix_start) = (tokio::time::Instant::now(), Self::default().unix_time());
        let unix_time = move || unix_start.saturating_add(started.elapsed());
        Self(Choice::Custom(Arc::new(Custom::new(ClockSource::Tokio, unix_time))))
    }

    /// The time since the Unix epoch.
    ///
    /// For the system clock this is the wall clock, which can step. Limiters count on a clock that
    /// cannot, and follow the wall clock gradually.
    pub fn unix_time(&self) -> Duration {
        Duration::from_nanos(self.unix_nanos())
    }

    /// Whether `other` can stand in for this clock. Any can for the default, which nobody chose.
    #[cfg(all(feature = "policy", feature = "redis"))]
    pub(crate) fn gives_way_to(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Choice::System, _) | (Choice::Os | Choice::Cached(_), Choice::System) => true,
            (Choice::Manual(own), Choice::Manual(other)) => Arc::ptr_eq(&own.dial, &other.dial),
            _ => false,
        }
    }

    fn unix_nanos(&self) -> u64 {
        match &self.0 {
            Choice::System | Choice::Os => clamp(os::wall()),
            Choice::Cached(clock) => clock.read(),
            Choice::Manual(clock) => clock.dial.read(),
            Choice::Custom(clock) => clock.read(),
        }
    }

    /// Which clock this is.
    pub fn source(&self) -> ClockSource {
        match &self.0 {
            Choice::System if system::counter_scale().is_some() => ClockSource::CpuCounter,
            Choice::System | Choice::Os => ClockSource::Os,
            Choice::Cached(_) => ClockSource::Cached,
            Choice::Manual(_) => ClockSource::Manual,
            Choice::Custom(clock) => clock.source,
        }
    }

    /// Ends when this clock has moved on by `duration`.
    #[cfg(feature = "tower")]
    pub(crate) fn sleep(&self, duration: Duration) -> Sleep {
        match &self.0 {
            Choice::Manual(clock) => {
                Sleep::Manual(clock.clone(), clock.now().saturating_add(duration), None)
            }
            _ => Sleep::lasting(duration),
        }
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Choice::Manual(clock))
    }
}

/// Nanoseconds, up to 2255. The difference between two readings then always fits an `i64`.
#[inline]
fn clamp(time: Duration) -> u64 {
    time.as_nanos().min(9_000_000_000_000_000_000) as u64
}
