//! Reserving a place in line, and blocking until it comes up.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ratecell::Algorithm::{Gcra, LeakyBucket};
use ratecell::{Limiter, Outcome, Reservation};

use crate::support::*;

fn drained(kind: impl Into<Kind>, text: &str) -> Rig {
    let rig = Rig::adjustable(kind, text);
    rig.drain("a");
    rig
}

#[track_caller]
fn reserve(rig: &Rig, cost: u64) -> Reservation {
    rig.waiter().unwrap().reserve("a", cost, Duration::MAX).unwrap()
}

#[test]
fn waiters_are_served_in_order_of_arrival() {
    for kind in BUCKETS.map(Kind::from).into_iter().chain([Kind::Batches]) {
        let rig = drained(kind, "1/s");
        let line = [(); 4].map(|()| reserve(&rig, 1));
        assert_eq!(line.each_ref().map(Reservation::delay), [1, 2, 3, 4].map(secs), "{kind:?}");
        assert_eq!(rig.check("a").retry_after(), Some(secs(5)), "{kind:?}");
    }
}

#[test]
fn what_is_there_now_needs_no_wait() {
    let rig = Rig::adjustable(Gcra, "5/s");
    let receipt = rig.waiter().unwrap().wait("a", 5, Duration::ZERO).unwrap();
    assert_eq!((receipt.cost(), receipt.decision().remaining()), (5, 0));
    assert_eq!(receipt.refund(), 5);
}

#[test]
fn a_leaky_bucket_spaces_waiters_evenly_within_its_burst() {
    let rig = Rig::adjustable(LeakyBucket, "1/s burst 3");
    let line = [(); 5].map(|()| reserve(&rig, 1));
    assert_eq!(line.each_ref().map(Reservation::delay), [0, 1, 2, 3, 4].map(secs));
}

#[test]
fn a_wait_past_the_deadline_is_refused_at_once_and_charges_nothing() {
    let rig = drained(Gcra, "1/s");
    let waiter = rig.waiter().unwrap();
    let refused = waiter.wait("a", 1, secs(1) - NANO).unwrap_err();
    assert_eq!((refused.outcome(), refused.retry_after()), (Outcome::Limited, Some(secs(1))));
    assert_eq!(waiter.wait("a", 2, Duration::MAX).unwrap_err().outcome(), Outcome::CostTooLarge);
    assert_eq!(waiter.reserve("a", 1, secs(1)).unwrap().delay(), secs(1));
}

#[test]
fn the_last_in_line_gives_its_place_back() {
    let rig = drained(Gcra, "1/s burst 1");
    let first = reserve(&rig, 1);
    rig.at(millis(500));
    drop(first);
    assert_eq!(reserve(&rig, 1).delay(), millis(500));
}

#[test]
fn cancelling_any_waiter_never_lets_two_run_in_one_second() {
    for cancelled in [0, 4, 9] {
        let rig = drained(Gcra, "1/s burst 1");
        let mut line: Vec<_> = (0..10).map(|_| reserve(&rig, 1)).collect();
        drop(line.remove(cancelled));
        line.extend([reserve(&rig, 1), reserve(&rig, 1)]);
        let turns: Vec<_> = line.iter().map(Reservation::delay).collect();
        assert!(turns.windows(2).all(|pair| pair[1] >= pair[0] + secs(1)), "{turns:?}");
        assert_eq!(turns[10], secs(if cancelled == 9 { 11 } else { 12 }));
    }
}

#[test]
fn a_cancelled_wait_gives_back_no_more_than_its_cost_after_quota_changes() {
    let rig = Rig::adjustable(Gcra, "1/s burst 9");
    let reservation = reserve(&rig, 1);
    for text in ["4/s burst 9", "2/s burst 9"] {
        rig.control().unwrap().set_quota(quota(text)).unwrap();
    }
    // The bucket is once more full in a second, as it was right after the reservation.
    assert_eq!(rig.check("a").reset_after(), secs(1));
    drop(reservation);
    assert!(rig.peek("a").remaining() <= 8);
}

#[test]
fn a_batch_that_overflows_the_bucket_does_not_pay_for_a_waiter() {
    let rig = Rig::adjustable(Kind::Batches, "10/s");
    assert!(rig.check("a").is_allowed());
    let whole_bucket = reserve(&rig, 10);
    assert_eq!(whole_bucket.delay(), secs(1));
    assert_eq!(rig.at(secs(1)).flood("a", 10), 0);
}

#[test]
fn small_requests_do_not_starve_a_large_one() {
    let rig = drained(Gcra, "10/s");
    let large = reserve(&rig, 10);
    assert_eq!(large.delay(), secs(1));
    assert!((1..=10).all(|tenth| !rig.at(millis(100 * tenth)).check("a").is_allowed()));
    assert_eq!(large.wait().cost(), 10);
    rig.assert_first_passes_at("a", millis(1_100));
}

#[test]
fn a_blocked_thread_wakes_when_the_clock_reaches_its_turn() {
    let rig = drained(Gcra, "1/h");
    let reservation = reserve(&rig, 1);
    let (woke, wakings) = mpsc::channel();
    let clock = rig.clock.clone();
    thread::spawn(move || woke.send((reservation.wait().cost(), clock.now())));
    rig.at(secs(3_600) - NANO);
    assert!(wakings.recv_timeout(millis(50)).is_err(), "woke early");
    rig.at(secs(3_600));
    assert_eq!(wakings.recv_timeout(secs(60)), Ok((1, START + secs(3_600))));
    assert!(!rig.check("a").is_allowed(), "a finished wait keeps its charge");
}

#[test]
fn a_paced_iterator_yields_at_the_quota() {
    let rig = Rig::adjustable(Gcra, "1/s burst 2");
    let waiter = rig.waiter().unwrap();
    let (yielded, items) = mpsc::channel();
    let clock = rig.clock.clone();
    let pacer = thread::spawn(move || {
        waiter.pace("a", 0..5).for_each(|item| yielded.send((item, clock.now())).unwrap());
    });
    for (item, second) in [0, 0, 1, 2, 3].into_iter().enumerate() {
        rig.at(secs(second));
        assert_eq!(items.recv_timeout(secs(60)), Ok((item, START + secs(second))));
    }
    pacer.join().unwrap();
    assert!(rig.at(secs(4)).check("a").is_allowed(), "the end of the items costs nothing");
}

#[test]
fn waiting_on_the_system_clock_takes_real_time() {
    let limiter = Limiter::builder(quota("100/s burst 1"), 1).adjustable().build().unwrap();
    let started = std::time::Instant::now();
    assert_eq!(limiter.waiter().unwrap().pace("a", 0..6).count(), 6);
    assert!(started.elapsed() >= millis(49), "{:?}", started.elapsed());
}
