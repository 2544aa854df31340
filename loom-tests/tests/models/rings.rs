//! The algorithms whose state is a word and a ring. Sub-buckets here are a second each.

use ratecell::Outcome::Allowed;

use crate::model::Answer::Decided;
use crate::model::{History, Model, Step};
use crate::world::{World, log, sub_buckets};

#[test]
fn log_charges_race() {
    Model::new(|| World::adjustable_with("3/2s", log).after(|w| w.check("ann")))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("ann"), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), |w| w.advance(2), |w| w.peek("ann")])
        .check();
}

/// The second thread must count, and write, the units that the first has not written yet. It may
/// date them up to a grain late, so no step here falls exactly on an expiry.
#[test]
fn the_log_with_a_stopped_writer() {
    Model::new(|| World::adjustable_with("3/3s", log).after(|w| [w.check("ann"), w.advance(2)]))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("ann"), |w| w.advance(2), |w| w.check("ann"), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), |w| w.advance(2), |w| w.peek("ann")])
        .check();
}

/// The forced charge must first write the units that the stopped check has left unwritten.
#[test]
fn a_forced_log_charge_against_a_check() {
    Model::new(|| {
        World::adjustable_with("3/3s", log).after(|w| [w.charge_jointly("ann"), w.advance(2)])
    })
    .thread(&[|w| w.check("ann")])
    .thread(&[|w| w.settle(2)])
    .afterwards(&[
        |w| w.peek("ann"),
        |w| w.advance(2),
        |w| w.peek("ann"),
        |w| w.advance(2),
        |w| w.peek("ann"),
    ])
    .check();
}

/// Only a ring of six or more is read from the word's hint, which must not miss unwritten units.
#[test]
fn a_hinted_log_with_a_stopped_writer() {
    let set_up = |w: &World| [w.check("ann"), w.advance(2), w.check_n("ann", 4), w.advance(2)];
    Model::new(move || World::adjustable_with("8/3s", log).after(set_up))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("ann"), |w| w.peek("ann")])
        .afterwards(&[|w| w.peek("ann"), |w| w.advance(2), |w| w.peek("ann")])
        .stale_loads(1)
        .check();
    // Once units have expired since the word was written, the entries around the hint are read.
    Model::new(move || World::adjustable_with("8/3s", log).after(set_up))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.advance(2), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann")])
        .stale_loads(1)
        .check();
}

/// The late write meets the next key's newest entry, and then its oldest.
#[test]
fn a_stopped_log_writer_spares_the_next_key() {
    let set_ups: [Step; 2] = [|w| w.check("ann"), |w| [w.check_n("ann", 2), w.advance(2)][0]];
    for set_up in set_ups {
        Model::new(move || World::adjustable_with("2/2s", log).after(set_up))
            .thread(&[|w| w.check("ann")])
            .thread(&[|w| w.advance(3), |w| w.check_n("bob", 2)])
            .afterwards(&[
                |w| w.peek("ann"),
                |w| w.peek("bob"),
                |w| w.peek_n("bob", 2),
                World::slots_taken,
            ])
            .check();
    }
}

#[test]
fn a_late_log_reset_spares_the_next_key() {
    Model::new(|| World::adjustable_with("2/2s", log).after(|w| w.check("ann")))
        .thread(&[|w| w.reset("ann")])
        .thread(&[|w| w.advance(3), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob")])
        .check();
}

/// A check may find the ring half cleared, but the key gets no more than one new budget.
#[test]
fn a_log_reset_against_a_flood() {
    fn gets_one_budget(history: &History) -> bool {
        let Decided(_, left) = history.afterwards[0] else { return false };
        history.count(Allowed) + left == 2
    }
    Model::new(|| World::adjustable_with("2/2s", log).after(|w| w.check_n("ann", 2)))
        .thread(&[|w| w.reset("ann")])
        .thread(&[|w| w.check("ann"), |w| w.check("ann"), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann")])
        .tolerating(gets_one_budget)
        .check();
}

#[test]
fn a_log_peek_against_a_turning_ring() {
    Model::new(|| {
        World::adjustable_with("2/2s", log)
            .after(|w| [w.check("ann"), w.advance(1), w.check("ann")])
    })
    .thread(&[|w| w.peek("ann")])
    .thread(&[|w| w.advance(2), |w| w.check("ann")])
    .check();
}

/// The word may be from before the other charge, and the ring from after it.
#[test]
fn a_log_denial_against_a_turning_ring() {
    Model::new(|| {
        World::adjustable_with("2/2s", log).after(|w| [w.check_n("ann", 2), w.advance(2)])
    })
    .threads(2, &[|w| w.check("ann")])
    .afterwards(&[|w| w.peek("ann")])
    .check();
}

#[test]
fn two_charges_open_a_sub_bucket() {
    Model::new(|| {
        World::adjustable_with("3/2s", sub_buckets).after(|w| [w.check_n("ann", 2), w.advance(1)])
    })
    .threads(2, &[|w| w.check("ann")])
    .afterwards(&[|w| w.peek("ann")])
    .preemptions(3)
    .check();
}

/// The copy in the ring may be made from a word that a late charge then raises.
#[test]
fn a_late_charge_against_the_next_sub_bucket() {
    Model::new(|| World::adjustable_with("3/2s", sub_buckets).after(|w| w.check("ann")))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.advance(1), |w| w.check("ann"), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), |w| w.advance(2), |w| w.peek("ann")])
        .check();
}

/// The ring goes round under a denial, which must neither stand nor trip over what it has read.
#[test]
fn a_sub_bucket_denial_against_a_turning_ring() {
    let set_up = |w: &World| [w.check_n("ann", 2), w.advance(1), w.check("ann")];
    Model::new(move || World::adjustable_with("3/2s", sub_buckets).after(set_up))
        .thread(&[|w| w.check_n("ann", 3)])
        .thread(&[|w| w.advance(3), |w| w.check("ann"), |w| w.advance(1), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann")])
        .check();
}

/// The copy in the ring may be made from a word that the reset then empties.
#[test]
fn a_reset_against_the_next_sub_bucket() {
    Model::new(|| {
        World::adjustable_with("3/2s", sub_buckets).after(|w| [w.check_n("ann", 2), w.advance(1)])
    })
    .thread(&[|w| w.reset("ann")])
    .thread(&[|w| w.check("ann")])
    .afterwards(&[|w| w.peek("ann")])
    .preemptions(3)
    .check();
}

/// A refund at the very end of its sub-bucket can be reported and yet be lost.
#[test]
fn a_refund_against_the_next_sub_bucket() {
    Model::new(|| {
        World::adjustable_with("3/2s", sub_buckets).after(|w| [w.check("ann"), w.charge("ann", 1)])
    })
    .thread(&[World::refund])
    .thread(&[|w| w.advance(1), |w| w.check("ann")])
    .afterwards(&[|w| w.peek_n("ann", 0)])
    .tolerating(|history| history.afterwards == [Decided(Allowed, 0)])
    .check();
}

/// An old reading must not date the stopped writer's unit, whether the key is at home or away. The
/// grain is 64 ns here.
#[test]
fn an_old_reading_against_a_stopped_log_writer() {
    for first in ["ann", "bob"] {
        let set_up =
            move |w: &World| [w.check(first), w.check("ann"), w.advance(1), w.advance_nanos(7)];
        Model::new(move || World::adjustable_with("4/2s", log).after(set_up))
            .thread(&[|w| w.check("ann")])
            .thread(&[|w| {
                [w.check_at_start("ann"), w.advance_nanos(1_999_999_996), w.peek("ann")][2]
            }])
            .stopping_only_the_first()
            .check();
    }
}
