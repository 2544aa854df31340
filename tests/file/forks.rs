//! A fork while other threads are in the middle of something.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ratecell::{Limiter, Quota};

use crate::children::{Child, alone, shared_words, wait_until};
use crate::{HOUR, Place};

/// Fails, where `finish` would hang, if the child does.
fn in_child(work: impl FnOnce()) {
    let is_done = &shared_words(1)[0];
    let child = Child::fork(|| {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(1, Ordering::Relaxed);
        result.unwrap();
    });
    wait_until(|| is_done.load(Ordering::Relaxed) == 1);
    child.finish();
}

/// In processes that have never run `first_use`, forks at various points of another thread's call.
fn child_can_repeat(first_use: impl Fn() + Sync) {
    for delay in (0..10).map(|step| Duration::from_micros(100 * step)) {
        let work = || {
            let has_begun = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    has_begun.store(true, Ordering::Relaxed);
                    first_use();
                });
                wait_until(|| has_begun.load(Ordering::Relaxed));
                thread::sleep(delay);
                in_child(&first_use);
            });
        };
        Child::fork(work).finish();
    }
}

#[test]
fn a_child_forked_during_the_first_build_can_build() {
    alone("forks::a_child_forked_during_the_first_build_can_build", || {
        child_can_repeat(|| {
            assert!(Limiter::new(Quota::per_second(1), 10).unwrap().check("ann").is_allowed());
        });
    });
}

#[test]
#[cfg(feature = "calendar")]
fn a_child_forked_while_a_time_zone_is_read_can_read_one() {
    alone("forks::a_child_forked_while_a_time_zone_is_read_can_read_one", || {
        // A system without the zone searches for it under the same locks.
        child_can_repeat(|| drop(Quota::per_day(1).in_zone("Europe/Berlin")));
    });
}

#[cfg(feature = "tokio")]
mod waiting {
    use std::pin::{Pin, pin};
    use std::task::{Context, Poll, Waker};

    use super::*;

    const TURN: Duration = Duration::from_millis(100);

    /// Ten a second, one at a time, with the first taken.
    fn busy_limiter(place: &Place) -> Limiter {
        let builder = place.builder(Quota::per_second(10).burst(1), 10).adjustable();
        let limiter = builder.mapped(place.path("t")).build().unwrap();
        assert!(limiter.check("ann").is_allowed());
        limiter
    }

    fn poll<F: Future>(wait: Pin<&mut F>) -> Poll<F::Output> {
        wait.poll(&mut Context::from_waker(Waker::noop()))
    }

    /// How many turns pass before `wait` is admitted.
    fn turns_until<T, E>(place: &Place, wait: impl Future<Output = Result<T, E>>) -> u32 {
        let (mut wait, mut turns) = (pin!(wait), 0);
        loop {
            if let Poll::Ready(answer) = poll(wait.as_mut()) {
                assert!(answer.is_ok());
                return turns;
            }
            assert!(turns < 100, "it is never served");
            place.clock.advance(TURN);
            turns += 1;
        }
    }

    #[test]
    fn a_child_does_not_serve_its_parents_sleepers() {
        alone("forks::waiting::a_child_does_not_serve_its_parents_sleepers", || {
            let place = Place::new();
            let limiter = busy_limiter(&place);
            let waiter = limiter.waiter().unwrap();
            let wait = || waiter.wait_async("ann", 1, HOUR);
            let mut sleepers: Vec<_> = (0..20).map(|_| Box::pin(wait())).collect();
            assert!(sleepers.iter_mut().all(|it| poll(it.as_mut()).is_pending()));
            // Only the parent's front has booked a turn. Each child's clock starts from the parent's.
            for child in 1..=4 {
                in_child(|| assert_eq!(turns_until(&place, wait()), 1 + child));
            }
            assert_eq!(limiter.peek("ann").retry_after(), Some(6 * TURN));
            let turns: u32 = sleepers.into_iter().map(|it| turns_until(&place, it)).sum();
            assert_eq!(turns, 24);
        });
    }

    #[test]
    fn a_wait_that_a_child_inherits_takes_a_new_place_there() {
        alone("forks::waiting::a_wait_that_a_child_inherits_takes_a_new_place_there", || {
            let place = Place::new();
            let waiter = busy_limiter(&place).waiter().unwrap();
            let wait = || waiter.wait_async("ann", 1, HOUR);
            let mut sleepers: Vec<_> = (0..5).map(|_| Box::pin(wait())).collect();
            assert!(sleepers.iter_mut().all(|it| poll(it.as_mut()).is_pending()));
            in_child(|| {
                assert_eq!(turns_until(&place, sleepers.pop().unwrap()), 2);
                sleepers.clear();
                in_child(|| assert_eq!(turns_until(&place, wait()), 1));
            });
            assert_eq!(turns_until(&place, sleepers.remove(0)), 1);
        });
    }
}

#[test]
fn a_child_can_wait_though_a_line_was_locked_at_the_fork() {
    alone("forks::a_child_can_wait_though_a_line_was_locked_at_the_fork", || {
        let place = Place::new();
        let limiter = place.builder(Quota::per_day(1), 10).adjustable().build().unwrap();
        assert!(limiter.check("ann").is_allowed());
        let waiter = limiter.waiter().unwrap();
        // A refusal is worked out under the line's lock.
        let be_refused = || assert!(waiter.wait("ann", 1, HOUR).is_err());
        thread::scope(|scope| {
            let forks = scope.spawn(|| (0..20).for_each(|_| in_child(be_refused)));
            while !forks.is_finished() {
                be_refused();
            }
        });
    });
}
