//! The fixed window, the sliding window counter and the sliding window log.

use ratecell::Algorithm::{FixedWindow, SlidingWindowCounter, SlidingWindowLog};
use ratecell::ManualClock;

use crate::support::*;

#[test]
fn a_fixed_window_waits_for_its_end() {
    let rig = Rig::new(FixedWindow, "5/min");
    rig.at(secs(20)).drain("a");
    let denied = rig.at(secs(45)).check("a");
    assert_eq!(denied.retry_after(), Some(secs(15)));
    assert_eq!((denied.next_unit_after(), denied.reset_after()), (secs(15), secs(15)));
    rig.assert_first_passes_at("a", secs(60));
}

#[test]
fn a_fixed_window_admits_twice_its_limit_across_a_boundary() {
    let rig = Rig::new(FixedWindow, "5/min");
    assert_eq!(rig.at(secs(60) - NANO).flood("a", 10), 5);
    assert_eq!(rig.at(secs(60)).flood("a", 10), 5);
}

#[test]
fn windows_follow_the_epoch_and_not_the_time_of_building() {
    let clock = ManualClock::new();
    clock.set(secs(7 * 250_000_000 + 2));
    let builder = Kind::from(FixedWindow).builder(quota("1/7s"), 1);
    let limiter = builder.clock(clock).build().unwrap();
    assert_eq!(limiter.check("a").reset_after(), secs(5));
}

#[test]
fn a_log_waits_for_its_oldest_entry() {
    let rig = Rig::new(SlidingWindowLog, "2/min");
    assert!(rig.check("a").is_allowed());
    assert!(rig.at(secs(10)).check("a").is_allowed());
    let denied = rig.at(secs(20)).check("a");
    assert_eq!((denied.retry_after(), denied.reset_after()), (Some(secs(40)), secs(50)));
    assert_eq!(rig.check_n("a", 2).retry_after(), Some(secs(50)));
    rig.assert_first_passes_at("a", secs(60));
}

#[test]
fn a_log_does_not_record_denials() {
    let rig = Rig::new(SlidingWindowLog, "2/4s");
    let passed: Vec<u64> = (0..12).filter(|&s| rig.at(secs(s)).check("a").is_allowed()).collect();
    assert_eq!(passed, [0, 1, 4, 5, 8, 9]);
}

#[test]
fn a_log_counts_each_request_of_one_instant() {
    assert_eq!(Rig::new(SlidingWindowLog, "5/min").flood("a", 100), 5);
}

#[test]
fn a_log_frees_each_cost_when_it_expires() {
    let rig = Rig::new(SlidingWindowLog, "10/min");
    assert_eq!(rig.check_n("a", 3).remaining(), 7);
    assert_eq!(rig.at(secs(15)).check_n("a", 6).remaining(), 1);
    assert_eq!(rig.check_n("a", 4).retry_after(), Some(secs(45)));
    assert_eq!(rig.check_n("a", 5).retry_after(), Some(secs(60)));
    assert_eq!(rig.at(secs(60)).peek("a").remaining(), 4);
}

#[test]
fn a_counter_weighs_the_previous_window() {
    let rig = Rig::new(SlidingWindowCounter, "100/min");
    assert!(rig.check_n("a", 50).is_allowed());
    assert_eq!(rig.at(secs(66)).check_n("a", 10).remaining(), 45);
}

#[test]
fn a_counter_forgets_after_two_windows() {
    let rig = Rig::new(SlidingWindowCounter, "10/min");
    rig.drain("a");
    assert!(!rig.at(secs(120) - NANO).peek_n("a", 10).is_allowed());
    assert_eq!(rig.at(secs(120)).flood("a", 11), 10);
}

#[test]
fn a_counter_does_not_round_the_previous_window_down() {
    let rig = Rig::new(SlidingWindowCounter, "10/min");
    rig.drain("a");
    assert_eq!(rig.check("a").retry_after(), Some(secs(66)));
    assert_eq!(rig.at(secs(105)).flood("a", 10), 7);
}

#[test]
fn sub_buckets_forget_one_at_a_time() {
    let rig = Rig::new(Kind::SubBuckets(6), "10/min");
    assert!(rig.at(secs(5)).check_n("a", 4).is_allowed());
    assert!(rig.at(secs(35)).check_n("a", 6).is_allowed());
    let remaining = |second| rig.at(secs(second)).peek("a").remaining();
    assert_eq!([60, 65, 70, 90, 95, 100].map(remaining), [0, 2, 4, 4, 7, 10]);
}

#[test]
fn a_window_number_does_not_wrap_around() {
    for kind in WINDOWS.map(Kind::from).into_iter().chain([Kind::SubBuckets(4)]) {
        for bits in 2..38 {
            let rig = Rig::new(kind, "3/1ms");
            rig.drain("a");
            assert_eq!(rig.at(millis(1 << bits)).flood("a", 4), 3, "{kind:?}, 2^{bits} windows");
        }
    }
}

#[test]
fn a_step_back_into_an_earlier_window_refills_nothing() {
    for kind in Kind::all() {
        let rig = Rig::new(kind, "4/min");
        rig.at(secs(600)).drain("a");
        for second in [599, 600, 500, 600, 0, 600] {
            assert_eq!(rig.at(secs(second)).flood("a", 4), 0, "{kind:?} at {second} s");
        }
    }
}
