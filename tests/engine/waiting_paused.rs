//! Pausing a key.

use std::time::Duration;

use ratecell::Algorithm::*;
use ratecell::Limits;

use crate::races::race;
use crate::support::*;
use crate::waiting_support::*;

#[test]
fn a_pause_holds_plain_checks_of_its_key_alone() {
    for text in ["1/s burst 1", "10/s", "7/s burst 3", "1/h"] {
        let rig = Rig::adjustable(Gcra, text);
        assert!(rig.pauser().unwrap().pause("a", secs(30)));
        assert!(rig.check("b").is_allowed());
        rig.assert_first_passes_at("a", secs(30));
        assert!(!rig.check("a").is_allowed(), "{text}: no burst was saved up");
    }
}

#[test]
fn a_pause_holds_all_who_wait() {
    let turns = [
        (Kind::Plain(Gcra), [2_700, 3_200, 3_700]),
        (Kind::Plain(LeakyBucket), [2_700, 3_200, 3_700]),
        (Kind::Batches, [3_000, 3_000, 4_000]),
    ];
    for (kind, expected) in turns {
        let (rig, mut tasks) = drained(kind, "2/s");
        tasks.wait(&rig, [1; 3]);
        tasks.run_to(200);
        rig.pauser().unwrap().pause("a", millis(2_500));
        assert_eq!(tasks.run_to(5_000).served(), expected, "{kind:?}");
    }
}

#[test]
fn twenty_pauses_for_one_refusal_are_one_pause() {
    let (rig, mut tasks) = drained(Gcra, "1/s");
    tasks.wait(&rig, [1; 2]);
    let pauser = rig.pauser().unwrap();
    race(20, |_| pauser.pause("a", secs(5)));
    tasks.run_to(1_000);
    pauser.pause("a", secs(2));
    assert_eq!(tasks.run_to(9_000).served(), [5_000, 6_000]);
}

#[test]
fn a_pause_holds_a_joint_waiter_and_refuses_one_who_cannot_wait_so_long() {
    let (rig, mut tasks) = drained(Gcra, "1/s");
    let other = rig.beside(Gcra, "1/s");
    let waiter = Limits::new([rig.limiter.clone(), other.clone()]).unwrap().waiter().unwrap();
    for max_wait in [3, 9] {
        tasks.spawn(waiter.wait_async([(&"a", 1), (&"a", 1)], secs(max_wait)));
    }
    other.pauser().unwrap().pause("a", secs(5));
    assert_eq!(tasks.run_to(0).refused, [0]);
    assert_eq!(tasks.run_to(9_000).served(), [5_000]);
}

#[test]
fn a_refund_does_not_shorten_a_pause() {
    let rig = Rig::adjustable(Gcra, "10/s");
    let receipt = rig.ledger().unwrap().charge("a", 10).unwrap();
    rig.pauser().unwrap().pause("a", secs(5));
    assert_eq!(receipt.refund(), 0);
    rig.assert_first_passes_at("a", secs(5));
}

#[test]
fn a_reset_lifts_even_the_longest_pause() {
    let rig = Rig::adjustable(Gcra, "5/s");
    rig.pauser().unwrap().pause("a", Duration::MAX);
    assert!(rig.check("a").retry_after().unwrap() > 2_500 * DAY);
    rig.control().unwrap().reset("a");
    rig.pauser().unwrap().pause("a", Duration::ZERO);
    assert_eq!(rig.flood("a", 9), 5);
}

#[test]
fn a_pause_says_when_the_table_has_no_slot_for_it() {
    let builder = ratecell::Limiter::builder(quota("10/s"), 100).adjustable();
    let rig = Rig::build(builder.when_full(ratecell::WhenFull::Deny));
    let pauser = rig.pauser().unwrap();
    assert!((0..50_000).any(|key| !pauser.pause(key, secs(1))));
}

#[test]
fn a_window_cannot_be_paused() {
    for algorithm in WINDOWS {
        assert_refused(Rig::adjustable(algorithm, "5/s").pauser(), &["pause", "gcra"]);
    }
    assert_refused(Rig::new(Gcra, "5/s").pauser(), &["adjustable"]);
}
