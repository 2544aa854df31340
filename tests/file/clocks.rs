//! Mapped tables on the system's clock, when the machine changes its mind about the time.

#![allow(unsafe_code)]

use std::path::Path;
use std::time::{Duration, Instant};

use ratecell::{Algorithm, Builder, Clock, ClockSource, ErrorKind, Limiter, Quota};

use crate::bytes::{self, SPAN_END};
use crate::children::{Child, alone};
use crate::{HOUR, Place};

const CLOCK: usize = 10;
const TIME_WHEN_MADE: usize = 12;
const PERIOD: usize = SPAN_END + 5;

/// Has this process judge the counter while it cannot open the kernel's list of clock sources.
fn distrust_the_counter() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) }, 0);
    // SAFETY: the call only reads `limit`.
    let set = |limit| assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    set(libc::rlimit { rlim_cur: 0, ..limit });
    let source = Limiter::new(Quota::per_hour(1), 1).unwrap().clock_source();
    set(limit);
    // Elsewhere the architecture vouches for it.
    assert!(source == ClockSource::Os || !cfg!(target_arch = "x86_64"));
}

#[test]
fn a_table_on_the_counter_is_joined_after_the_kernel_has_dropped_it() {
    alone("clocks::a_table_on_the_counter_is_joined_after_the_kernel_has_dropped_it", || {
        let place = Place::new();
        let builder = Limiter::builder(Quota::per_hour(10), 10).mapped(place.path("t"));
        let charge = || builder.clone().build().unwrap().check_n("ann", 3);
        Child::fork(|| assert_eq!(charge().remaining(), 7)).finish();
        distrust_the_counter();
        assert_eq!(charge().remaining(), 4);
        assert_eq!(Limiter::open(place.path("t")).unwrap().peek("ann").remaining(), 4);
        if bytes::read(&place.path("t"))[CLOCK] != 0 {
            let refusal = builder.clock(Clock::os()).build().unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Mismatch);
        }
    });
}

fn windows(quota: Quota) -> Builder {
    Limiter::builder(quota, 10).algorithm(Algorithm::FixedWindow).adjustable()
}

fn period_in(path: &Path) -> Duration {
    Duration::from_nanos(bytes::read(path)[PERIOD] / 8)
}

#[test]
fn a_file_holds_the_period_of_its_fixed_windows() {
    let place = Place::new();
    let path = place.path("t");
    let limiter = windows(Quota::per_day(1)).mapped(&path).build().unwrap();
    assert_eq!(period_in(&path), 24 * HOUR);
    limiter.control().unwrap().set_quota(Quota::per_hour(1)).unwrap();
    assert_eq!(period_in(&path), HOUR);
    for lost in [0, u64::MAX] {
        bytes::write(&path, PERIOD, &[lost]);
        Limiter::open(&path).unwrap();
        assert_eq!(period_in(&path), HOUR);
    }

    Limiter::builder(Quota::per_day(1), 10).mapped(place.path("gcra")).build().unwrap();
    assert_eq!(period_in(&place.path("gcra")), Duration::ZERO);
    #[cfg(feature = "calendar")]
    {
        Limiter::builder(Quota::per_month(1), 10).mapped(place.path("month")).build().unwrap();
        assert_eq!(period_in(&place.path("month")), 30 * 24 * HOUR);
    }
}

#[test]
fn a_mapped_window_hurries_after_a_wall_clock_that_has_stepped() {
    let place = Place::new();
    let path = place.path("t");
    let builder = windows(Quota::per_day(1)).mapped(&path);
    drop(builder.clone().build().unwrap());
    // To the table, an earlier time is a wall clock that has leapt ahead.
    let (words, step) = (bytes::read(&path), 3 * HOUR.as_nanos() as u64 * 8);
    for index in [TIME_WHEN_MADE, SPAN_END, SPAN_END + 1, SPAN_END + 2] {
        bytes::write(&path, index, &[words[index].wrapping_sub(step)]);
    }
    bytes::reseal(&path, false);

    let limiter = builder.clone().build().unwrap();
    let time = || {
        limiter.now();
        Duration::from_nanos(bytes::read(&path)[SPAN_END] / 8)
    };
    let (before, started) = (time(), Instant::now());
    // Long enough to gain more than a file without windows may.
    std::thread::sleep(Duration::from_millis(1_100));
    let slept = started.elapsed();
    assert!(time() - before > slept.mul_f64(1.9));
    builder.build().unwrap();
}
