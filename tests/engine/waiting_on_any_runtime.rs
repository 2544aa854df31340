//! A place in line that the caller polls, with timers of its own.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use ratecell::{Decision, Limiter, Limits, ManualClock, Place, Polled};

use crate::support::secs;

#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Task {
    fn was_woken(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

#[track_caller]
fn waiting<R: Debug>(place: Place<R>, task: &Arc<Task>) -> (Place<R>, Duration) {
    match place.poll(&Arc::clone(task).into()) {
        Polled::Waiting(place, sleep) => (place, sleep),
        Polled::Answered(answer) => panic!("answered with {answer:?}"),
    }
}

#[track_caller]
fn answer<R>(place: Place<R>) -> Result<R, Decision> {
    match place.poll(Waker::noop()) {
        Polled::Answered(answer) => answer,
        Polled::Waiting(_, sleep) => panic!("asked to sleep for {sleep:?}"),
    }
}

fn limiter(quota: &str, clock: impl Into<ratecell::Clock>) -> Limiter {
    Limiter::builder(quota.parse().unwrap(), 10).clock(clock).adjustable().build().unwrap()
}

#[test]
fn a_place_sleeps_until_its_turn_and_a_reset_wakes_it() {
    let (limiter, task) = (limiter("1/h", ratecell::Clock::default()), Arc::default());
    let waiter = limiter.waiter().unwrap();
    assert!(answer(waiter.line_up("a", 1, Duration::ZERO)).is_ok());
    assert!(answer(waiter.line_up("a", 1, secs(60))).is_err());

    let (place, sleep) = waiting(waiter.line_up("a", 1, Duration::MAX), &task);
    assert!((secs(3_000)..=secs(3_601)).contains(&sleep), "{sleep:?}");
    assert!(!task.was_woken());
    limiter.control().unwrap().reset("a");
    assert!(task.was_woken());
    assert_eq!(answer(place).unwrap().cost(), 1);
}

#[test]
fn a_manual_clock_wakes_a_place_at_its_turn() {
    let (clock, task) = (ManualClock::new(), Arc::default());
    let limiter = limiter("1/min", clock.clone());
    assert!(limiter.check("a").is_allowed());
    let (place, sleep) = waiting(limiter.waiter().unwrap().line_up("a", 1, secs(60)), &task);
    assert_eq!(sleep, secs(86_400));
    clock.advance(secs(59));
    assert!(!task.was_woken());
    clock.advance(secs(1));
    assert!(task.was_woken());
    assert!(answer(place).is_ok());
}

#[test]
fn a_manual_clock_wakes_a_place_behind_others_at_its_deadline() {
    let (clock, task) = (ManualClock::new(), Arc::default());
    let waiter = limiter("1 in flight", clock.clone()).waiter().unwrap();
    let _permit = answer(waiter.line_up("a", 1, Duration::MAX)).unwrap();
    let _ahead = waiter.line_up("a", 1, Duration::MAX);
    let (place, _) = waiting(waiter.line_up("a", 1, secs(5)), &task);
    clock.advance(secs(5));
    assert!(task.was_woken());
    assert!(answer(place).is_err());
}

#[test]
fn a_dropped_place_passes_on_a_turn_that_it_never_saw() {
    let clock = ManualClock::new();
    let limiter = limiter("1/min", clock.clone());
    assert!(limiter.check("a").is_allowed());
    let [first, second] = [(); 2].map(|()| limiter.waiter().unwrap().line_up("a", 1, secs(120)));
    clock.advance(secs(60));
    drop(first);
    assert!(answer(second).is_ok());
}

#[test]
fn a_joint_place_waits_for_the_slowest_limit_and_names_one_that_refuses() {
    let (clock, task) = (ManualClock::new(), Arc::default());
    let limits = ["5/s", "2/min"].map(|quota| limiter(quota, clock.clone()));
    let waiter = Limits::new(limits).unwrap().waiter().unwrap();
    let line_up = |max_wait| waiter.line_up([(&"ann", 1), (&"acme", 2)], max_wait);
    assert!(answer(line_up(secs(0))).is_ok());
    assert_eq!(answer(line_up(secs(59))).unwrap_err().refused_by(), Some(1));

    let (place, _) = waiting(line_up(secs(60)), &task);
    clock.advance(secs(60));
    assert_eq!(answer(place).unwrap().receipts().each_ref().map(|it| it.cost()), [1, 2]);
}
