//! A clock that costs one load, kept up to date by a thread.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use super::{Choice, Clock, Dial, Timeline, clamp};
use crate::Error;

const FINEST: Duration = Duration::from_micros(50);
const COARSEST: Duration = Duration::from_secs(1);

/// Trades resolution for the cost of reading the clock.
///
/// A background thread stores the time every `resolution`, and checks load it. Clones and limiters
/// share the thread, which ends after the last of them is dropped. The child of a `fork` has no such
/// thread, so there each check reads the OS's clock.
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
#[derive(Clone)]
pub struct CachedClock {
    dial: Arc<Dial>,
    /// What the thread copies to the dial.
    source: Option<Arc<Timeline>>,
}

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
        let failed = |cause| Error::io("cannot start the cached clock's thread", cause);
        let source = Arc::new(Timeline::start(Clock::os())?);
        let dial = Dial::new(source.unix_now());
        #[cfg(all(unix, not(miri)))]
        let dial = crate::platform::fork::watch(|| Ok(dial)).map_err(failed)?;
        #[cfg(not(all(unix, not(miri))))]
        let dial = Arc::new(dial);
        let weak = Arc::downgrade(&dial);
        let clock = Self { dial, source: Some(source.clone()) };
        let keep_time = move || {
            while weak.upgrade().map(|dial| dial.set(source.unix_now())).is_some() {
                thread::sleep(resolution);
            }
        };
        let thread = thread::Builder::new().name("ratecell-clock".into());
        thread.spawn(keep_time).map(|_| clock).map_err(failed)
    }

    /// For models: a clock without a thread, which a limiter trusts never to step back.
    #[cfg(ratecell_loom)]
    pub fn following(clock: &super::ManualClock) -> Self {
        Self { dial: clock.dial.clone(), source: None }
    }

    pub(super) fn source(&self) -> Option<&Timeline> {
        self.source.as_deref()
    }

    pub(super) fn dial(&self) -> &Arc<Dial> {
        &self.dial
    }

    /// Nanoseconds since the Unix epoch.
    pub(super) fn read(&self) -> u64 {
        match (self.dial.read(), &self.source) {
            (Dial::ABANDONED, Some(source)) => clamp(source.unix_now()),
            (nanos, _) => nanos,
        }
    }
}

impl fmt::Debug for CachedClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedClock").field(&self.dial).finish()
    }
}

impl From<CachedClock> for Clock {
    fn from(clock: CachedClock) -> Self {
        Self(Choice::Cached(clock))
    }
}

/// The thread that moved the dial is not in the child.
#[cfg(unix)]
impl crate::platform::fork::LeaveParent for Dial {
    fn leave_parent(&self) {
        self.abandon();
    }
}
