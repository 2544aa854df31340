//! Opening a span of time: no thread sees time go back or stray, and none waits for another.

#[path = "../../../src/clock/spans.rs"]
mod shipped;

use std::sync::Arc;
use std::sync::atomic::AtomicU64 as Unmodelled;

use shipped::{Clocks, SPAN, STEERING, Spans};

use crate::platform::sync::{AtomicU64, Ordering};
use crate::time::{LEAD, TICKS_PER_NANO, Ticks};

/// How long each read of the quick clock takes.
const READ: Ticks = 1_000 * TICKS_PER_NANO;
/// The time that passes as each thread sets out.
const STAGGER: Ticks = 100 * READ;
const HOUR: Ticks = 3_600_000_000_000 * TICKS_PER_NANO;

#[derive(Clone, Copy, Default)]
struct Upset {
    idle: Ticks,
    quick_jump: i64,
    quick_gain: u64,
    wall_step: Ticks,
}

#[derive(Default)]
struct StandIn {
    truth: Unmodelled,
    /// Lets a thread be stopped just before it reads the quick clock.
    step: AtomicU64,
    upset: Upset,
}

impl StandIn {
    fn truth(&self) -> Ticks {
        self.truth.load(Ordering::Relaxed)
    }
}

impl Clocks for StandIn {
    /// It runs fast, so that a later sample gives a much lower offset.
    fn quick(&self) -> u64 {
        self.step.fetch_add(0, Ordering::Relaxed);
        let truth = self.truth.fetch_add(READ, Ordering::Relaxed) + READ;
        (truth * 3 / 2 + truth * self.upset.quick_gain).wrapping_add_signed(self.upset.quick_jump)
    }

    fn steady(&self) -> u64 {
        self.truth()
    }

    fn wall(&self) -> u64 {
        (LEAD + self.truth() + self.upset.wall_step) / TICKS_PER_NANO
    }
}

fn two_threads_read_twice(upset: Upset) {
    let executions = loom_atomics::explore(2, 1, move |first| {
        loom_atomics::clear();
        let (spans, before) = (Spans::default(), StandIn::default());
        let origin = spans.begin(&before, LEAD);
        let clocks = StandIn { truth: (before.truth() + upset.idle).into(), upset, ..before };
        let world = Arc::new((spans, clocks, AtomicU64::new(0)));
        let threads = [(); 2].map(|()| {
            let world = world.clone();
            move || {
                let (spans, clocks, latest) = &*world;
                clocks.step.fetch_add(0, Ordering::Relaxed);
                clocks.truth.fetch_add(STAGGER, Ordering::Relaxed);
                for _ in 0..2 {
                    let (earlier, called) = (latest.load(Ordering::Acquire), clocks.truth());
                    let usual = spans.within_span(|| clocks.quick());
                    let now = usual.unwrap_or_else(|| spans.renew(clocks, origin, 0));
                    let most = LEAD + clocks.truth() + clocks.truth() / STEERING + SPAN;
                    assert!(now >= earlier, "the requirement fails: time goes back");
                    assert!(now + SPAN >= LEAD + called, "the requirement fails: time lags");
                    assert!(now <= most, "the requirement fails: time runs ahead");
                    latest.fetch_max(now, Ordering::Release);
                }
            }
        });
        loom_atomics::race(first, 1, threads);
    });
    println!("{executions} executions");
}

#[test]
fn a_span_ends() {
    two_threads_read_twice(Upset { idle: SPAN + READ, ..Upset::default() });
}

#[test]
fn the_counter_is_set_back() {
    let quick_jump = -(HOUR as i64);
    two_threads_read_twice(Upset { idle: 5 * SPAN, quick_jump, ..Upset::default() });
}

#[test]
fn the_counter_leaps_just_before_a_span_ends() {
    let quick_jump = HOUR as i64;
    two_threads_read_twice(Upset {
        idle: SPAN - STAGGER - 4 * READ,
        quick_jump,
        ..Upset::default()
    });
}

#[test]
fn the_wall_clock_has_stepped() {
    two_threads_read_twice(Upset { idle: HOUR, wall_step: HOUR, ..Upset::default() });
}

#[test]
fn the_counter_leaps_at_every_read() {
    two_threads_read_twice(Upset { quick_gain: 1_000_000, ..Upset::default() });
}
