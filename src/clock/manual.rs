//! A clock that moves only when told to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::Dial;

/// 2026-01-01T00:00:00Z.
const START: Duration = Duration::from_secs(1_767_225_600);

/// A clock for tests and replays. Clones share it, and moving it wakes whoever waits on it.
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
    dial: Arc<Dial>,
    sleepers: Arc<Mutex<Vec<Waker>>>,
}

impl ManualClock {
    /// A clock that stands at 2026-01-01T00:00:00Z.
    pub fn new() -> Self {
        Self { dial: Arc::new(Dial::new(START)), sleepers: Arc::default() }
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.dial.read())
    }

    /// Moves the clock, forwards or back, to a time since the Unix epoch. It stops in 2255.
    pub fn set(&self, time: Duration) {
        self.dial.set(time);
        self.wake_sleepers();
    }

    /// Moves the clock forwards.
    pub fn advance(&self, by: Duration) {
        self.dial.advance(by);
        self.wake_sleepers();
    }

    pub(super) fn dial(&self) -> &Arc<Dial> {
        &self.dial
    }

    pub(super) fn poll_until(&self, time: Duration, waker: &Waker) -> Poll<()> {
        // Reading the time under the lock means that no move can slip in before `waker` is listed.
        let mut sleepers = self.sleepers();
        if self.now() >= time {
            return Poll::Ready(());
        }
        if !sleepers.last().is_some_and(|last| last.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
        Poll::Pending
    }

    pub(super) fn block_until(&self, time: Duration) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while self.poll_until(time, &waker).is_pending() {
            thread::park();
        }
    }

    fn wake_sleepers(&self) {
        let sleepers = std::mem::take(&mut *self.sleepers());
        sleepers.into_iter().for_each(Waker::wake);
    }

    fn sleepers(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
