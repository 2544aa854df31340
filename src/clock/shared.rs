//! What all users of one limiter must agree on to agree on the time.

#![allow(unsafe_code)]

use alloc::format;
use alloc::sync::Arc;
use core::ops::Deref;
use core::panic::RefUnwindSafe;
use core::ptr::NonNull;

use super::os::{self, Os};
use super::spans::Spans;
use super::system::{self, System};
use super::{Choice, Clock, counter};
use crate::platform::sync::{AtomicU64, Ordering};
use crate::time::{LEAD, TICKS_PER_NANO, Ticks};
use crate::{Error, ErrorKind};

/// Plain words, which mean the same in every process until the machine restarts. Only `spans` and
/// `period` change after [`begin`](Self::begin). Whoever hands the struct on orders the rest: Relaxed.
#[derive(Default)]
#[repr(C)]
pub(crate) struct SharedTime {
    pub(super) spans: Spans,
    /// The CPU counter's scale, or `OS` or `GIVEN`.
    kind: AtomicU64,
    /// The start of life, in nanoseconds since the Unix epoch. Signed.
    origin: AtomicU64,
    /// The period of a fixed window, in ticks. Zero for other algorithms.
    period: AtomicU64,
}

const OS: u64 = 0;
/// The clock tells Unix time itself, and `spans` is not used.
const GIVEN: u64 = u64::MAX;

impl SharedTime {
    /// Starts a limiter's life. Nobody else may be using `self`.
    pub(crate) fn begin(&self, clock: &Clock) -> Result<(), Error> {
        let kind = match clock.0 {
            Choice::System | Choice::Os if !os::HAS_CLOCKS => {
                return Err(Error::of(ErrorKind::Unsupported, os::NO_CLOCK));
            }
            Choice::System => system::counter_scale().unwrap_or(OS),
            Choice::Os => OS,
            Choice::Cached(_) | Choice::Manual(_) | Choice::Custom(_) => GIVEN,
        };
        let origin = match kind {
            GIVEN => clock.unix_nanos().wrapping_sub(LEAD / TICKS_PER_NANO),
            scale => self.spans.begin(&System { machine: Os::new(), scale }, LEAD) as u64,
        };
        self.kind.store(kind, Ordering::Relaxed);
        self.origin.store(origin, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn origin(&self) -> i64 {
        self.origin.load(Ordering::Relaxed) as i64
    }

    fn period(&self) -> Ticks {
        // Relaxed: a period that is out of date steers one span the wrong way, and no more.
        self.period.load(Ordering::Relaxed)
    }

    /// Stores what `current` returns, which another process may be changing meanwhile.
    pub(super) fn set_period(&self, current: impl Fn() -> Ticks) {
        loop {
            let period = current();
            // AcqRel: whoever overwrites a newer period then sees the quota that it came from.
            self.period.swap(period, Ordering::AcqRel);
            if current() == period {
                return;
            }
        }
    }

    /// The time, in a new span if need be.
    #[cold]
    #[inline(never)]
    pub(super) fn renew(&self, system: &System, origin: i64) -> Ticks {
        self.spans.renew(system, origin, self.period())
    }

    /// The machine's clocks as `spans` expects them, or `None` if `clock` tells the time itself.
    pub(super) fn system_for(&self, clock: &Clock) -> Result<Option<System>, Error> {
        let (kind, is_system) = (self.kind.load(Ordering::Relaxed), clock.is_system());
        // Even if the kernel has stopped trusting the counter: the table's other users still read
        // it, and it cannot put the time out by more than a span.
        let may_count = matches!(clock.0, Choice::System) && counter::IS_READABLE;
        let needed = match kind {
            GIVEN if !is_system => return Ok(None),
            GIVEN => "a manual, cached or custom clock",
            scale if is_system && (scale == OS || may_count) => {
                return Ok(Some(System { machine: Os::new(), scale }));
            }
            OS => "the OS's clock",
            _ => "the CPU's counter",
        };
        Err(Error::new(format!(
            "the limiter keeps time with {needed}, and this process has the clock {:?}; \
             give all its users the same kind",
            clock.source()
        )))
    }
}

impl SharedTime {
    /// After [`begin`](Self::begin), goes on with an earlier life instead: from where the wall clock
    /// says that has got to, but on the system's clock never from before `last_seen`.
    pub(crate) fn resume(&self, clock: &Clock, origin: i64, last_seen: u64) -> Result<(), Error> {
        if let Some(system) = self.system_for(clock)? {
            let nanos = clock.unix_nanos().saturating_add_signed(origin.saturating_neg());
            self.spans.begin(&system, nanos.saturating_mul(TICKS_PER_NANO).max(last_seen));
        }
        self.origin.store(origin as u64, Ordering::Relaxed);
        Ok(())
    }
}

impl Clock {
    /// Whether a limiter on this clock keeps its own time, which never goes back.
    pub(crate) fn is_system(&self) -> bool {
        matches!(self.0, Choice::System | Choice::Os)
    }
}

#[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
impl SharedTime {
    pub(crate) fn kind(&self) -> u64 {
        self.kind.load(Ordering::Relaxed)
    }

    /// Whether the table keeps time by the CPU's counter, and a new one in this process would not.
    pub(crate) fn counter_is_distrusted(&self) -> bool {
        !matches!(self.kind(), OS | GIVEN) && system::counter_scale().is_none()
    }

    pub(crate) fn is_given(kind: u64) -> bool {
        kind == GIVEN
    }

    /// A time that has been reached. Zero for a clock that tells Unix time itself.
    pub(crate) fn last_seen(&self) -> u64 {
        self.spans.start()
    }

    /// Ties the time to the machine's steady clock, for [`follows_from`](Self::follows_from).
    pub(crate) fn bearing(&self) -> [u64; 2] {
        if self.kind() == GIVEN { [0; 2] } else { self.spans.bearing(&without_counter()) }
    }

    /// Whether the time can have got to where it is since `bearing`, which is from this boot.
    pub(crate) fn follows_from(&self, bearing: [u64; 2]) -> bool {
        self.kind() == GIVEN || self.spans.follows_from(&without_counter(), bearing, self.period())
    }

    /// Whether words from a file are what its checksummed header says, and in range.
    pub(crate) fn is_sound(&self, kind: u64, origin: i64) -> bool {
        (self.kind(), self.origin()) == (kind, origin)
            && self.last_seen() <= crate::time::END_OF_LIFE + TICKS_PER_NANO * 2
    }
}

#[cfg(all(feature = "file", any(target_os = "linux", target_os = "macos")))]
fn without_counter() -> System {
    System { machine: Os::new(), scale: OS }
}

/// Memory that holds a [`SharedTime`].
pub(crate) trait Home: Send + Sync + RefUnwindSafe {
    fn time(&self) -> &SharedTime;
}

/// Apart from its neighbours, which others may write while every check reads this.
impl Home for crossbeam_utils::CachePadded<SharedTime> {
    fn time(&self) -> &SharedTime {
        self
    }
}

/// Reaches a [`SharedTime`] with one load, and keeps its home alive.
#[derive(Clone)]
pub(super) struct Link {
    time: NonNull<SharedTime>,
    _home: Arc<dyn Home>,
}

// SAFETY: a link is an `Arc` of a home, which is `Send` and `Sync`, and a reference to atomics.
unsafe impl Send for Link {}
// SAFETY: as above.
unsafe impl Sync for Link {}

impl Link {
    pub(super) fn to(home: Arc<dyn Home>) -> Self {
        Self { time: home.time().into(), _home: home }
    }
}

impl Deref for Link {
    type Target = SharedTime;

    #[inline(always)]
    fn deref(&self) -> &SharedTime {
        // SAFETY: it was borrowed from the home, which cannot move, be dropped or be borrowed
        // mutably while this `Arc` lives.
        unsafe { self.time.as_ref() }
    }
}
