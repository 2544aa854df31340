//! A clock that costs one load, kept up to date by a thread.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Clock, Dial};
use crate::Error;

const FINEST: Duration = Duration::from_micros(50);
const COARSEST: Duration = Duration::from_secs(1);

/// Trades resolution for the cost of reading the clock.
///
/// A background thread stores the time every `resolution`, and checks load it. Clones and limiters
/// share the thread, which ends after the last of them is dropped.
///
/// Decisions are exact for the times that they read, and those lag by `resolution` plus however
/// long the thread waits for a core. In real time, a request may therefore be denied for that much
/// too long, and an interval may admit that lag's refill on top of the quota. A burst smaller than
/// the refill of one `resolution` lowers the rate that can be reached.
///
/// ```
/// use ratecell::{CachedClock, Limiter, Quota};
/// use std::time::Duration;
///
/// let clock = CachedClock::start(Duration::from_millis(1))?;
/// let limiter = Limiter::builder(Quota::per_second(100), 1_000).clock(clock).build()?;
/// assert!(limiter.check("ann").is_allowed());
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CachedClock(Arc<Dial>);

impl CachedClock {
    /// Starts the thread.
    ///
    /// # Errors
    /// If `resolution` is not between 50 µs and 1 s, or the thread cannot be started.
    pub fn start(resolution: Duration) -> Result<Self, Error> {
        if !(FINEST..=COARSEST).contains(&resolution) {
            return Err(Error::new(format!(
                "the cached clock's resolution is {resolution:?}; it must be from {FINEST:?} to {COARSEST:?}"
            )));
        }
        let (started, unix_start) = (Instant::now(), Clock::default().unix_time());
        let dial = Arc::new(Dial::new(unix_start));
        let weak = Arc::downgrade(&dial);
        let keep_time = move || {
            while weak.upgrade().map(|dial| dial.set(unix_start + started.elapsed())).is_some() {
                thread::sleep(resolution);
            }
        };
        match thread::Builder::new().name("ratecell-clock".into()).spawn(keep_time) {
            Ok(_) => Ok(Self(dial)),
            Err(cause) => {
                Err(Error::new(format!("cannot start the cached clock's thread: {cause}")))
            }
        }
    }

    /// For models: a clock without a thread, which a limiter trusts never to step back.
    #[cfg(ratecell_loom)]
    pub fn following(clock: &super::ManualClock) -> Self {
        Self(clock.dial().clone())
    }

    pub(super) fn dial(&self) -> &Arc<Dial> {
        &self.0
    }
}
