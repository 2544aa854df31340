//! A clock that moves only when told to.

use alloc::sync::Arc;
use core::time::Duration;

use super::Dial;

#[cfg_attr(not(feature = "std"), path = "manual/no_alarms.rs")]
pub(super) mod alarms;

/// 2026-01-01T00:00:00Z.
const START: Duration = Duration::from_secs(1_767_225_600);

/// A clock for tests and replays. Clones share it, and moving it wakes whoever waits on it. A long
/// step serves a line of waiters just as many short ones would.
///
/// ```
/// use ratecell::{Limiter, ManualClock, Quota};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let limiter = Limiter::builder(Quota::per_minute(1), 100).clock(clock.clone()).build()?;
/// assert!(limiter.check("ann").is_allowed());
/// assert!(!limiter.check("ann").is_allowed());
/// clock.advance(Duration::from_secs(60));
/// assert!(limiter.check("ann").is_allowed());
/// # Ok::<(), ratecell::Error>(())
/// ```
///
/// A limiter follows it from a year before the time at which the limiter was built to ten years
/// after. To replay an older log, set the clock first.
#[derive(Clone, Debug)]
pub struct ManualClock {
    pub(super) dial: Arc<Dial>,
    alarms: Arc<alarms::Alarms>,
}

impl ManualClock {
    /// A clock that stands at 2026-01-01T00:00:00Z.
    pub fn new() -> Self {
        Self { dial: Arc::new(Dial::new(START)), alarms: Arc::default() }
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.dial.read())
    }

    /// Moves the clock, forwards or back, to a time since the Unix epoch. It stops in 2255.
    pub fn set(&self, time: Duration) {
        let woken = self.run_errands(&mut time.saturating_sub(self.now()));
        self.dial.set(time);
        self.wake_sleepers(woken);
    }

    /// Moves the clock forwards.
    pub fn advance(&self, mut by: Duration) {
        let woken = self.run_errands(&mut by);
        self.dial.advance(by);
        self.wake_sleepers(woken);
    }

    /// Moves the clock to a time since the Unix epoch, unless it is past that already.
    ///
    /// Any thread may call it. A time that is wrongly far ahead stops the clock until others have caught
    /// up, so give it only times that you trust, and pass the rest to
    /// [`check_at`](crate::Limiter::check_at).
    ///
    /// ```
    /// use ratecell::{Limiter, ManualClock, Quota};
    /// use std::time::Duration;
    ///
    /// let events = [1_700_000_000, 1_700_000_030, 1_700_000_060].map(Duration::from_secs);
    /// let clock = ManualClock::new();
    /// clock.set(events[0]);
    /// let limiter = Limiter::builder(Quota::per_minute(1), 100).clock(clock.clone()).build()?;
    /// let passed = events.map(|time| {
    ///     clock.advance_to(time);
    ///     limiter.check("ann").is_allowed()
    /// });
    /// assert_eq!(passed, [true, false, true]);
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn advance_to(&self, time: Duration) {
        let woken = self.run_errands(&mut time.saturating_sub(self.now()));
        self.dial.raise(time);
        self.wake_sleepers(woken);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}
