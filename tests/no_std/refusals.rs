//! What is refused without `std`, each time with the fix.

use alloc::string::ToString;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use once_cell::race::OnceBox;
use ratecell::{Clock, Control, Error, ErrorKind, GlobalLimiter, Limiter, ManualClock, Quota};

const NO_CLOCK: &str = "there is no system clock without ratecell's feature `std`; bring one with \
    `.clock(Clock::from_fn(..))` on the builder";
const NO_SEED: &str = "there is no random seed without ratecell's feature `std`; bring a secret, \
    random number with `.seed(..)` on the builder";
const NO_WAITING: &str = "another change of the quota is under way, and only ratecell's feature \
    `std` can wait for it; try again when it has ended";

const QUOTA: Quota = Quota::per_minute(10);

pub fn run() {
    a_limiter_needs_a_clock_and_a_seed();
    a_change_that_interrupts_another_is_refused();
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, message: &str) {
    let error = result.err().expect("it must be refused");
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Unsupported, message));
}

fn a_limiter_needs_a_clock_and_a_seed() {
    let builder = || Limiter::builder(QUOTA, 10);
    assert_refused(Limiter::new(QUOTA, 10), NO_CLOCK);
    assert_refused(GlobalLimiter::new(QUOTA), NO_CLOCK);
    assert_refused(builder().seed(1).build(), NO_CLOCK);
    assert_refused(builder().seed(1).clock(Clock::os()).build(), NO_CLOCK);
    assert_refused(builder().clock(ManualClock::new()).build(), NO_SEED);
    assert_refused(builder().clock(ManualClock::new()).build_global(), NO_SEED);
}

/// The clock plays the interrupt, since a change reads it.
fn a_change_that_interrupts_another_is_refused() {
    static CONTROL: OnceBox<Control> = OnceBox::new();
    // Relaxed, throughout: there is one thread.
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    let clock = Clock::from_fn(|| {
        if IS_ARMED.swap(false, Relaxed) {
            assert_refused(CONTROL.get().unwrap().set_quota(QUOTA.with_count(1)), NO_WAITING);
        }
        Duration::from_secs(1_800_000_000)
    });
    let limiter = Limiter::builder(QUOTA, 10).adjustable().clock(clock).seed(1).build().unwrap();
    let control = CONTROL.get_or_init(|| limiter.control().unwrap().into());
    assert!(limiter.check("ann").is_allowed());

    IS_ARMED.store(true, Relaxed);
    control.set_quota(QUOTA.with_count(5)).unwrap();
    assert!(!IS_ARMED.load(Relaxed), "the change was not interrupted");
    assert_eq!(limiter.peek("ann").remaining(), 4);
    control.set_quota(QUOTA.with_count(2)).unwrap();
    assert_eq!(limiter.peek("ann").remaining(), 1);
}
