//! A change of quota, and a change of table.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use loom_atomics::fence;
use ratecell::Outcome::Allowed;
use ratecell::{Builder, Limiter, hooks};

use crate::model::Answer::{self, Count, Decided, Done};
use crate::model::{Model, Step};
use crate::world::{KINDS, World, fixed_window};

#[test]
fn a_quota_change_against_a_charge_in_every_algorithm() {
    for kind in KINDS {
        Model::new(move || World::adjustable_with("4/2s", kind).after(|w| w.check("ann")))
            .thread(&[|w| w.set_quota("2/2s")])
            .thread(&[|w| w.check("ann"), |w| w.check("ann")])
            .afterwards(&[|w| w.peek("ann"), |w| w.advance(5), |w| w.peek("ann")])
            .stale_loads(1)
            .check();
    }
}

fn a_quota_change_against(steps: &'static [Step]) {
    Model::new(|| World::adjustable("4/4s").after(|w| w.check("ann")))
        .thread(&[|w| w.set_quota("3/min")])
        .thread(steps)
        .afterwards(&[|w| w.peek("ann"), |w| w.advance(25), |w| w.peek("ann")])
        .check();
}

#[test]
fn a_quota_change_against_a_charge() {
    a_quota_change_against(&[|w| w.check("ann")]);
}

/// A ledger makes no first attempt, and so finds its rule in the loop.
#[test]
fn a_quota_change_against_a_ledger_charge() {
    a_quota_change_against(&[|w| w.charge("ann", 1)]);
}

/// The check may read the first rule's word and the third rule, which together would deny it.
#[test]
fn two_quota_changes_against_a_check() {
    Model::new(|| World::adjustable("9/9s").after(|w| [w.set_quota("4/h"), w.check("ann")]))
        .thread(&[|w| w.set_quota("5/min"), |w| w.set_quota("6/6s")])
        .thread(&[|w| w.check("ann")])
        .preemptions(1)
        .check();
}

#[test]
fn a_quota_change_against_a_new_key() {
    Model::new(|| World::adjustable("4/4s"))
        .thread(&[|w| w.set_quota("3/min")])
        .thread(&[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        .check();
}

/// The first attempt may claim a slot for a cost that the new quota then refuses outright.
#[test]
fn a_lower_burst_against_a_new_key() {
    Model::new(|| World::adjustable("4/4s"))
        .thread(&[|w| w.set_quota("2/2s")])
        .thread(&[|w| w.check_n("ann", 3)])
        .afterwards(&[|w| w.advance(60), World::slots_taken])
        .check();
}

/// A faster rate lowers the word, as a refund does, and the second change brings back the epoch.
#[test]
fn a_quota_change_against_slot_reuse() {
    Model::new(|| World::adjustable("3/9s").after(|w| w.check("ann")))
        .thread(&[|w| w.check("ann")])
        .thread(&[
            |w| w.set_quota("4/4s"),
            |w| w.set_quota("3/3s"),
            |w| w.advance(2),
            |w| w.check("bob"),
        ])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob")])
        .preemptions(1)
        .check();
}

/// The second change rewrites the bank that the reader is in.
#[test]
fn a_rule_is_never_read_half_written() {
    Model::new(|| World::adjustable("9/9s").after(|w| w.set_quota("1/s")))
        .thread(&[|w| w.set_quota("2/min"), |w| w.set_quota("3/h")])
        .thread(&[|w| Answer::Quota(w.limiter.quota())])
        .check();
}

#[test]
fn two_quota_changes_against_a_peek() {
    Model::new(|| World::adjustable("9/9s").after(|w| [w.set_quota("4/4s"), w.check("ann")]))
        .thread(&[|w| w.set_quota("5/min"), |w| w.set_quota("6/h")])
        .thread(&[|w| w.peek("ann")])
        .stale_loads(1)
        .check();
}

/// The reset may read the first rule's word and the third rule. Its mark must not come from those.
#[test]
fn two_quota_changes_against_a_reset() {
    Model::new(|| {
        World::adjustable_with("9/s", fixed_window).after(|w| [w.set_quota("4/s"), w.check("ann")])
    })
    .thread(&[|w| w.set_quota("5/s"), |w| w.set_quota("6/1250ms")])
    .thread(&[|w| w.reset("ann")])
    .afterwards(&[|w| w.peek("ann"), |w| w.advance(2), World::slots_taken])
    .preemptions(1)
    .check();
}

fn heir(w: &World) -> &Limiter {
    w.other.as_ref().unwrap()
}

/// As `policy::table` does it, with a flag for its `OnceLock`.
fn check_and_pass_on(w: &World) -> Answer {
    assert!(w.limiter.check("ann").is_allowed());
    fence(SeqCst); // The check's side.
    if w.has_heir.load(Acquire) {
        assert!(heir(w).check("ann").is_allowed());
    }
    Done
}

fn hand_over(w: &World) -> Answer {
    w.has_heir.store(true, Release);
    fence(SeqCst); // The reload's side.
    hooks::inherit_debts(heir(w), &w.limiter);
    Done
}

fn with_heir(w: World) -> World {
    with_heir_of(w, |gcra| gcra)
}

fn with_heir_of(mut w: World, kind: fn(Builder) -> Builder) -> World {
    let builder = Limiter::builder(w.limiter.quota(), 3).clock(w.limiter.clock().clone());
    w.other = Some(hooks::heir_to(&w.limiter, kind(builder)).build().unwrap());
    w
}

/// Ann has eight units before the race. Its one charge may count twice, but must count.
fn hand_over_during_a_charge(set_up: fn() -> World) {
    Model::new(move || with_heir(set_up()))
        .thread(&[check_and_pass_on])
        .thread(&[hand_over])
        .afterwards(&[|w| heir(w).peek("ann").into()])
        .tolerating(|history| history.afterwards == [Decided(Allowed, 6)])
        .stale_loads(1)
        .check();
}

#[test]
fn an_heir_inherits_every_charge() {
    hand_over_during_a_charge(|| World::adjustable("9/min").after(|w| w.check("ann")));
}

#[test]
fn an_heir_inherits_a_new_key() {
    hand_over_during_a_charge(|| World::adjustable("8/min"));
}

#[test]
fn an_heir_of_any_algorithm_inherits() {
    for kind in KINDS {
        Model::new(move || with_heir_of(World::adjustable("9/9s").after(|w| w.check("ann")), kind))
            .thread(&[hand_over])
            .thread(&[check_and_pass_on])
            .afterwards(&[|w| heir(w).peek("ann").into(), |w| Count(heir(w).keys_in_debt() as u64)])
            .tolerating(|history| history.afterwards == [Decided(Allowed, 6), Count(1)])
            .requiring(|history| matches!(history.afterwards[0], Decided(Allowed, 6 | 7)))
            .preemptions(1)
            .stale_loads(0)
            .check();
    }
}

/// The old debt is the same before the charge and after the refill, so comparing the two misses it.
#[test]
fn an_heir_inherits_a_charge_during_a_refill() {
    Model::new(|| with_heir(World::adjustable("9/9s").after(|w| w.check_n("ann", 3))))
        .thread(&[hand_over])
        .thread(&[check_and_pass_on])
        .thread(&[|w| w.advance(1)])
        .afterwards(&[|w| heir(w).peek("ann").into()])
        .tolerating(|history| matches!(history.afterwards[0], Decided(Allowed, 4 | 5)))
        .stale_loads(0)
        .check();
}
