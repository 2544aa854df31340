//! The operating system's clocks.

#![allow(unsafe_code)]

pub(super) use std::thread::sleep;
use std::time::{Duration, SystemTime};

use super::system::OsClock;
pub(super) use platform::Os;

/// In a browser the standard library panics when it is asked for the time.
pub(super) const HAS_CLOCKS: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// The error for a limiter that is given no clock, unless [`HAS_CLOCKS`].
pub(super) const NO_CLOCK: &str = "this target has no system clock; bring one with \
    `.clock(Clock::from_fn(..))`, from `Date.now()` for instance";

/// The time since the Unix epoch.
pub(super) fn wall() -> Duration {
    if HAS_CLOCKS { SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() } else { Duration::ZERO }
}

#[cfg(all(unix, not(miri)))]
#[inline(always)]
fn nanos_of(clock: libc::clockid_t) -> u64 {
    // SAFETY: a `timespec` is integers, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &raw mut time);
        time
    };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

#[cfg(all(target_os = "linux", not(miri)))]
mod platform {
    use super::{OsClock, nanos_of};

    /// What this process's time namespace adds to the host's clocks. Taking it off again gives all
    /// processes the same readings.
    #[derive(Clone, Copy, Default)]
    pub struct Os {
        monotonic_shift: u64,
        boot_shift: u64,
    }

    impl Os {
        pub fn new() -> Self {
            thread_local! {
                /// With the process that read it, since a child can be born into another namespace.
                static KNOWN: std::cell::Cell<Option<(u32, Os)>> = const { std::cell::Cell::new(None) };
            }
            let process = std::process::id();
            let known = KNOWN.get().filter(|known| known.0 == process).unwrap_or_else(|| {
                let offsets = std::fs::read_to_string("/proc/self/timens_offsets");
                (process, Self::shifted_by(&offsets.unwrap_or_default()))
            });
            KNOWN.set(Some(known));
            known.1
        }

        /// Each line has a clock's name, seconds and nanoseconds.
        fn shifted_by(offsets: &str) -> Self {
            let shift = |name: &str| {
                let line = offsets.lines().find_map(|line| line.strip_prefix(name))?;
                let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
                let (seconds, nanos) = (numbers.next()??, numbers.next()??);
                Some(seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos) as u64)
            };
            let [monotonic_shift, boot_shift] =
                ["monotonic", "boottime"].map(|name| shift(name).unwrap_or(0));
            Self { monotonic_shift, boot_shift }
        }

        #[inline(always)]
        pub(in crate::clock) fn nanos(&self, clock: OsClock) -> u64 {
            match clock {
                OsClock::Monotonic => {
                    nanos_of(libc::CLOCK_MONOTONIC).wrapping_sub(self.monotonic_shift)
                }
                OsClock::Raw => {
                    nanos_of(libc::CLOCK_MONOTONIC_RAW).wrapping_sub(self.monotonic_shift)
                }
                OsClock::Boot => nanos_of(libc::CLOCK_BOOTTIME).wrapping_sub(self.boot_shift),
            }
        }
    }

    #[test]
    fn a_time_namespace_shifts_each_clock_either_way() {
        let os =
            Os::shifted_by("monotonic      172800         5\nboottime           -2 500000000\n");
        assert_eq!(os.monotonic_shift, 172_800_000_000_005);
        assert_eq!(os.boot_shift as i64, -1_500_000_000);
        assert_eq!(Os::shifted_by("").boot_shift, 0);
    }
}

/// One clock serves for all three, and reads the same in every process.
#[cfg(all(unix, not(target_os = "linux"), not(miri)))]
mod platform {
    /// It is never slewed, and runs on while the machine sleeps.
    #[cfg(target_os = "macos")]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_RAW;
    #[cfg(not(target_os = "macos"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

    #[derive(Clone, Copy)]
    pub struct Os;

    impl Os {
        pub fn new() -> Self {
            Self
        }

        #[inline(always)]
        pub(in crate::clock) fn nanos(&self, _: super::OsClock) -> u64 {
            super::nanos_of(CLOCK)
        }
    }
}

/// Nothing forks here, so no child can inherit the lock around the zero.
#[cfg(any(miri, not(unix)))]
mod platform {
    use std::time::Instant;

    use super::OsClock;

    #[derive(Clone, Copy)]
    pub struct Os(Instant);

    impl Os {
        pub fn new() -> Self {
            static ZERO: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
            Self(*ZERO.get_or_init(Instant::now))
        }

        #[inline(always)]
        pub(in crate::clock) fn nanos(&self, _: OsClock) -> u64 {
            self.0.elapsed().as_nanos() as u64
        }
    }
}
