//! Whatever lowers a word: refunds, resets and cancelled waits.

use crate::model::Model;
use crate::world::World;

#[test]
fn a_refund_against_a_charge() {
    Model::new(|| World::adjustable("3/min").after(|w| w.charge("ann", 2)))
        .thread(&[World::refund])
        .thread(&[|w| w.check("ann"), |w| w.check_n("ann", 2)])
        .afterwards(&[|w| w.peek("ann")])
        .preemptions(3)
        .check();
}

/// Without the mark, bob would take the slot and reach the very word that ann's charge expects.
#[test]
fn a_refund_against_slot_reuse() {
    Model::new(|| World::adjustable("3/3s").after(|w| w.charge("ann", 2)))
        .thread(&[|w| w.check("ann")])
        .thread(&[World::refund, |w| w.advance(1), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob")])
        .check();
}

/// Between bob's choice of the slot and his CAS, a charge and its refund leave the word as it was.
#[test]
fn a_mark_rises_after_a_slot_is_chosen() {
    Model::new(|| World::adjustable("3/6s").after(|w| w.check("ann")))
        .thread(&[|w| w.advance(3), |w| w.check("bob")])
        .thread(&[|w| w.charge("ann", 1), World::refund])
        .afterwards(&[World::slots_taken])
        .check();
}

#[test]
fn a_reset_against_slot_reuse() {
    Model::new(|| World::adjustable("3/3s").after(|w| w.check_n("ann", 2)))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.reset("ann"), |w| w.advance(1), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob")])
        .check();
}

#[test]
fn a_late_refund_spares_the_next_key() {
    Model::new(|| World::adjustable("1/s").after(|w| w.charge("ann", 1)))
        .thread(&[World::refund])
        .thread(&[|w| w.advance(2), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

#[test]
fn racing_waiters_get_different_turns() {
    Model::new(|| World::adjustable("1/s"))
        .thread(&[|w| w.queue("ann"), |w| w.queue("ann")])
        .thread(&[|w| w.queue("ann")])
        .afterwards(&[|w| w.queue("ann"), World::slots_taken])
        .check();
}

#[test]
fn a_cancelled_wait_against_a_new_one() {
    Model::new(|| World::adjustable("1/s").after(|w| [w.check("ann"), w.reserve("ann")]))
        .thread(&[World::cancel])
        .thread(&[|w| w.queue("ann")])
        .afterwards(&[|w| w.queue("ann"), |w| w.queue("ann")])
        .requiring(|history| !history.afterwards.contains(&history.threads[1][0]))
        .preemptions(3)
        .check();
}
