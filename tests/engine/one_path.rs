//! Checks, receipts, waits and pacers all charge a request in one way, whatever its limits are.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use ratecell::Algorithm::*;
use ratecell::{Builder, Clock, GlobalLimiter, Limiter, Limits, Lockout, Outcome};

use crate::support::*;

fn global(rig: &Rig, text: &str) -> GlobalLimiter {
    Limiter::builder(quota(text), 1).clock(rig.clock.clone()).build_global().unwrap()
}

#[test]
fn a_limiter_that_is_named_twice_is_charged_twice_by_every_call() {
    for kind in Kind::refundable().filter(|kind| *kind != Kind::Plain(LeakyBucket)) {
        let rig = Rig::adjustable(kind, "100/h");
        let limits = Limits::new([rig.clone(), rig.clone()]).unwrap();
        let (waiter, both) = (limits.waiter().unwrap(), [(&"a" as _, 1); 2]);
        let calls: [&dyn Fn(); 5] = [
            &|| assert!(limits.check("a").is_allowed()),
            &|| drop(limits.charge(both).unwrap()),
            &|| drop(waiter.wait(both, secs(0)).unwrap()),
            &|| drop(waiter.reserve(both, secs(0)).unwrap().keep()),
            &|| assert_eq!(waiter.pace([&"a"; 2], 0..1).count(), 1),
        ];
        for (call, count) in calls.into_iter().zip(1..) {
            call();
            assert_eq!(rig.peek("a").remaining(), 100 - 2 * count, "{kind:?}, call {count}");
        }
        assert_eq!(limits.check_n("b", 51).outcome(), Outcome::CostTooLarge, "{kind:?}");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_pacer_pays_a_budget_that_is_named_twice_one_unit_at_a_time_if_it_holds_no_more() {
    use futures_util::{FutureExt, StreamExt, stream};

    let rig = Rig::adjustable(Gcra, "1/s");
    let waiter = Limits::new([rig.clone(), rig.clone()]).unwrap().waiter().unwrap();
    let mut items = waiter.pace_stream([&"a"; 2], stream::iter(0..9));
    for item in [None, Some(0), None, Some(1)] {
        assert_eq!(items.next().now_or_never().flatten(), item);
        rig.clock.advance(secs(1));
    }
}

#[test]
fn a_global_limit_joins_keyed_ones_and_keeps_its_one_budget() {
    for kind in Kind::all() {
        let users = Rig::adjustable(kind, "2/h");
        let everybody = global(&users, "6/h");
        let limits = Limits::new((users.clone(), everybody.clone())).unwrap();
        let refusers = ["a", "a", "a", "b"].map(|key| limits.check(key).refused_by());
        assert_eq!(refusers, [None, None, Some(0), None], "{kind:?}");
        assert_eq!(everybody.peek().remaining(), 3);

        drop(limits.charge([(&"c", 1), (&"any", 1)]).unwrap());
        drop(limits.waiter().unwrap().wait([(&"d", 1), (&(), 1)], secs(0)).unwrap());
        assert!(everybody.check().is_allowed());
        assert_eq!([limits.peek("e"), limits.check("e")].map(|it| it.refused_by()), [Some(1); 2]);
        assert_eq!(users.peek("e").remaining(), 2, "{kind:?}");
    }
}

#[test]
fn a_global_limiter_takes_a_new_quota_also_among_limits() {
    let users = Rig::adjustable(Gcra, "100/h");
    let everybody = global(&users, "3/h");
    let limits = Limits::new((users.clone(), everybody.clone())).unwrap();
    let passes = || (0..20).filter(|key| limits.check(key).is_allowed()).count();
    assert_eq!(passes(), 3);
    everybody.set_quota(quota("10/h")).unwrap();
    assert_eq!((passes(), everybody.quota()), (7, quota("10/h")));
    assert!(everybody.set_quota(quota("4 in flight")).is_err());
}

#[test]
fn blocks_join_keyed_limits_all_or_none() {
    let users = Rig::adjustable(Gcra, "3/h");
    let everybody = global(&users, "10/h");
    let blocks = everybody.in_blocks(4).unwrap();
    let limits = Limits::new((blocks.clone(), users.clone())).unwrap();
    let first = limits.check("a");
    assert_eq!((first.limit(), first.remaining()), (3, 2));
    assert_eq!(everybody.peek().remaining(), 10 - 1 - 4);

    assert_eq!((0..9).filter(|_| limits.check("a").is_allowed()).count(), 2);
    assert_eq!((0..20).filter(|key| limits.check(key).is_allowed()).count(), 7);
    assert_eq!([limits.peek("b"), limits.check("b")].map(|it| it.refused_by()), [Some(0); 2]);
    assert_eq!((users.peek("b").remaining(), blocks.give_back()), (3, 0));
}

#[test]
fn a_receipt_beside_blocks_is_for_the_budget_behind_them() {
    let users = Rig::adjustable(Gcra, "9/h");
    let everybody = global(&users, "10/h");
    let limits = Limits::new((users.clone(), everybody.in_blocks(4).unwrap())).unwrap();
    let receipt = limits.charge([(&"a", 2), (&(), 2)]).unwrap();
    assert_eq!(everybody.peek().remaining(), 8);
    assert_eq!(receipt.refund(), [2, 2]);
}

#[test]
fn blocks_cannot_join_another_limit_that_has_no_undo() {
    let log = Rig::adjustable(SlidingWindowLog, "5/s");
    let blocks = || global(&log, "10/s").in_blocks(2).unwrap();
    for refusal in [Limits::new((log.clone(), blocks())), Limits::new((blocks(), blocks()))] {
        assert!(refusal.unwrap_err().to_string().contains("blocks cannot be undone"));
    }
}

#[test]
fn threads_that_race_for_blocks_and_keys_lose_no_unit_of_either() {
    let users = Rig::adjustable(Gcra, "1,000/h");
    let limits =
        Limits::new((users.clone(), global(&users, "2,500/h").in_blocks(16).unwrap())).unwrap();
    let passes = || (0..4_000).filter(|key| limits.check(key % 3).is_allowed()).count() as u64;
    let passed: u64 = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(passes)).into_iter().map(|it| it.join().unwrap()).sum()
    });
    let spent: u64 = (0..3).map(|key| 1_000 - users.peek(key).remaining()).sum();
    assert_eq!((passed, spent), (2_500, 2_500));
}

/// A request charges `first`, and then loses its log to a rival. Meanwhile `bystander`, which has
/// the same table as `first`, is denied by the charge that is about to be undone.
fn deny_during_an_undone_charge(first: Limiter, bystander: Limiter, by_waiting: bool) {
    let (log, has_raced) = (Arc::new(OnceLock::<Limiter>::new()), AtomicBool::new(false));
    let (rival, during) = (Arc::clone(&log), bystander.clone());
    // The log is charged last, and reads this clock as it is.
    let clock = Clock::from_fn(move || {
        if !during.peek("a").is_allowed() && !has_raced.swap(true, SeqCst) {
            assert!(rival.get().unwrap().check("a").is_allowed());
            let denial = during.check("a");
            assert_eq!((denial.outcome(), denial.began_lockout()), (Outcome::Limited, false));
        }
        START
    });
    let builder = Limiter::builder(quota("1/h"), 10).algorithm(SlidingWindowLog).clock(clock);
    let built = builder.adjustable().build().unwrap();
    let limits = Limits::new([first, log.get_or_init(|| built).clone()]).unwrap();
    let denial = match by_waiting {
        true => limits.waiter().unwrap().reserve([(&"a", 1); 2], secs(0)).unwrap_err(),
        false => limits.check("a"),
    };
    assert_eq!(denial.refused_by(), Some(1));
    assert_eq!(bystander.peek("a").outcome(), Outcome::Allowed);

    assert!(bystander.check("a").is_allowed());
    assert!(bystander.check("a").began_lockout(), "a true denial still counts");
}

fn locking_out_at_once() -> Builder {
    let builder = Limiter::builder(quota("1/h"), 10).algorithm(FixedWindow);
    builder.clock(ratecell::ManualClock::new()).lockout(Lockout::new(1, DAY, DAY)).adjustable()
}

#[test]
fn a_denial_by_a_charge_that_is_undone_counts_towards_no_lockout() {
    for by_waiting in [false, true] {
        let limiter = locking_out_at_once().build().unwrap();
        deny_during_an_undone_charge(limiter.clone(), limiter, by_waiting);
    }
}

#[cfg(all(feature = "file", target_os = "linux"))]
#[test]
fn a_denial_by_an_undone_charge_counts_towards_no_lockout_in_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let open = || locking_out_at_once().mapped(directory.path().join("table")).build().unwrap();
    deny_during_an_undone_charge(open(), open(), false);
}

#[test]
fn a_paced_item_has_its_permit_until_the_next_is_asked_for() {
    let permits = Limiter::new(quota("2 in flight"), 10).unwrap();
    let (waiter, at_work, most) =
        (permits.waiter().unwrap(), AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        for _ in waiter.pace("a", 0..25) {
            most.fetch_max(at_work.fetch_add(1, SeqCst) + 1, SeqCst);
            assert!(permits.peek("a").remaining() < 2);
            std::thread::yield_now();
            at_work.fetch_sub(1, SeqCst);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    assert!(most.into_inner() <= 2);
    assert_eq!(permits.peek("a").remaining(), 2);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_third_paced_stream_waits_for_one_of_two_permits() {
    use futures_util::{FutureExt, StreamExt, stream};

    let waiter = Limiter::new(quota("2 in flight"), 10).unwrap().waiter().unwrap();
    let [mut first, mut second, mut third] =
        [(); 3].map(|()| waiter.pace_stream("a", stream::iter(0..100)));
    let items = [&mut first, &mut second, &mut third].map(|it| it.next().now_or_never());
    assert_eq!(items, [Some(Some(0)), Some(Some(0)), None]);
    assert_eq!(first.next().now_or_never(), None, "the third stood in line first");
    assert_eq!(third.next().now_or_never(), Some(Some(0)));
    drop(second);
    assert_eq!(first.next().now_or_never(), Some(Some(1)));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn permits_cannot_pace_bytes() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let waiter = Limiter::new(quota("2 in flight"), 10).unwrap().waiter().unwrap();
    let read = waiter.pace_reads("a", &b"text"[..]).read_u8().await.unwrap_err();
    let written = waiter.pace_writes("a", Vec::new()).write_u8(1).await.unwrap_err();
    for error in [read, written] {
        assert!(error.to_string().contains("in-flight counts requests at once"), "{error}");
    }
}
