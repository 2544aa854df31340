//! Clocks, and the span of time in which a limiter works.

use std::time::{Duration, Instant, SystemTime};

use ratecell::{Algorithm, CachedClock, Clock, ClockSource, Limiter, ManualClock};

use crate::support::*;

#[test]
fn a_manual_clock_starts_in_2026_and_its_clones_move_together() {
    let clock = ManualClock::new();
    assert_eq!(clock.now(), START);
    clock.clone().advance(NANO);
    assert_eq!(clock.now(), START + NANO);
    assert_eq!(Rig::new(Algorithm::Gcra, "1/s").clock_source(), ClockSource::Manual);
}

#[test]
fn a_manual_clock_can_be_set_to_today_after_building() {
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    for algorithm in BUCKETS {
        let rig = Rig::new(algorithm, "5/s");
        rig.clock.set(today);
        assert_eq!(rig.flood("a", 9), 5);
        rig.clock.advance(secs(1));
        assert_eq!(rig.flood("a", 9), 5);
    }
}

#[test]
fn a_limiter_is_exact_from_a_year_before_it_is_built_to_ten_years_after() {
    for kind in Kind::all() {
        let first_wait = {
            let rig = Rig::new(kind, "4/min");
            rig.drain("a");
            rig.check("a").retry_after().unwrap()
        };
        let rig = Rig::new(kind, "4/min");
        for time in [START - 365 * DAY, START, START + 1_000 * DAY, START + 3_652 * DAY] {
            rig.clock.set(time);
            assert_eq!(rig.flood("a", 9), 4, "{kind:?} at {time:?}");
            assert_eq!(rig.check("a").retry_after(), Some(first_wait), "{kind:?} at {time:?}");
            rig.clock.advance(first_wait);
            assert!(rig.check("a").is_allowed(), "{kind:?} at {time:?}");
        }
    }
}

#[test]
fn time_stands_still_outside_a_limiters_life() {
    for kind in Kind::all() {
        let before = [Duration::ZERO, DAY, START - 400 * DAY];
        let after = [START + 20 * 365 * DAY, START + 600 * 365 * DAY, Duration::MAX];
        for times in [before, after] {
            let rig = Rig::new(kind, "4/min");
            let passed = times.map(|time| {
                rig.clock.set(time);
                rig.flood("a", 9)
            });
            assert_eq!(passed, [4, 0, 0], "{kind:?} at {times:?}");
        }
    }
}

#[test]
fn a_limiter_can_be_built_at_any_time_since_the_epoch() {
    for kind in Kind::all() {
        for time in [Duration::ZERO, secs(807_256_800), START + 100 * 365 * DAY] {
            let clock = ManualClock::new();
            clock.set(time);
            let limiter = kind.builder(quota("4/min"), 1).clock(clock.clone()).build().unwrap();
            let rig = Rig { clock, limiter };
            assert_eq!(rig.flood("a", 9), 4, "{kind:?} at {time:?}");
            rig.clock.advance(secs(120));
            assert_eq!(rig.flood("a", 9), 4, "{kind:?} at {time:?}");
        }
    }
}

#[test]
fn the_system_clock_tells_unix_time() {
    let apart = Clock::default().unix_time().abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap());
    assert!(apart < secs(5), "{apart:?} from the wall clock");
    let source = Limiter::new(quota("1/s"), 1).unwrap().clock_source();
    assert!(matches!(source, ClockSource::CpuCounter | ClockSource::Os), "{source:?}");
}

#[test]
fn real_clocks_refill_and_do_not_run_fast() {
    let cached = CachedClock::start(millis(1)).unwrap();
    for clock in [Clock::default(), cached.into()] {
        let started = Instant::now();
        let first_reading = clock.unix_time();
        let limiter = Limiter::builder(quota("1/50ms"), 1).clock(clock.clone()).build().unwrap();
        assert!(limiter.check("a").is_allowed());
        while !limiter.check("a").is_allowed() {
            assert!(started.elapsed() < secs(60), "{:?} stands still", clock.source());
            std::thread::sleep(millis(1));
        }
        assert!(clock.unix_time() - first_reading >= millis(49), "{:?}", clock.source());
        // A cached reading may be stale by however long its thread was kept waiting.
        assert!(clock.source() == ClockSource::Cached || started.elapsed() >= millis(49));
    }
}
