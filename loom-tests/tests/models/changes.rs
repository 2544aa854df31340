//! A change of quota.

use ratecell::Outcome;
use ratecell::hooks::take_in;

use crate::model::{Answer, Model, Step};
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

/// Whoever sees the number of changes rise must not find the bank as it was two changes ago.
#[test]
fn a_new_rule_is_published_with_its_bank() {
    Model::new(|| World::adjustable("9/9s").after(|w| w.set_quota("1/s")))
        .thread(&[|w| w.set_quota("2/min")])
        .thread(&[|w| Answer::Quota(w.limiter.quota())])
        .preemptions(0)
        .stale_loads(5)
        .check();
}

/// The cut notes Ann's arrears before a swap that her check can make it lose.
#[test]
fn a_cut_and_a_raise_against_a_check() {
    Model::new(|| World::adjustable("9/9s").after(|w| w.check_n("ann", 5)))
        .thread(&[|w| w.set_quota("2/9s")])
        .thread(&[|w| w.check("ann")])
        .afterwards(&[|w| w.set_quota("9/9s"), |w| w.peek("ann")])
        .check();
}

fn other(world: &World) -> &ratecell::Limiter {
    world.other.as_ref().unwrap()
}

/// The list may have Ann's cell from before the raise, and must then have her arrears too.
#[test]
fn a_raise_against_a_list_of_the_debts() {
    let set_up = || {
        let world = World::adjustable("9/9s").with_other("9/9s", |gcra| gcra);
        world.after(|w| [w.check_n("ann", 8), w.set_quota("2/9s")])
    };
    Model::new(set_up)
        .thread(&[|w| (take_in(other(w), &w.limiter), Answer::Done).1])
        .thread(&[|w| w.set_quota("9/9s")])
        .afterwards(&[|w| other(w).peek_n("ann", 2).into()])
        .tolerating(|history| history.afterwards == [Answer::Decided(Outcome::Limited, 0)])
        .stale_loads(1)
        .preemptions(1)
        .check();
}
