//! The table of denials and lockouts.

use std::time::Duration;

use ratecell::Lockout;

use crate::model::Answer::{self, Count};
use crate::model::Model;
use crate::world::World;

/// Ann and bob have spent a budget that does not come back.
fn locking_out(denials: u64, period: u64, duration: u64) -> World {
    let lockout = Lockout::new(denials, Duration::from_secs(period), Duration::from_secs(duration));
    World::built("1/h", |builder| builder.lockout(lockout).adjustable())
        .after(|w| [w.check("ann"), w.check("bob")])
}

/// Answers 1 if the denial began a lockout.
fn denied(w: &World, key: &str) -> Answer {
    Count(w.limiter.check(key).began_lockout().into())
}

#[test]
fn racing_first_denials_both_count() {
    Model::new(|| locking_out(2, 60, 60))
        .threads(2, &[|w| denied(w, "ann")])
        .afterwards(&[|w| w.peek("ann")])
        .stale_loads(1)
        .check();
}

#[test]
fn a_lockout_begins_once() {
    Model::new(|| locking_out(2, 60, 60).after(|w| w.check("ann")))
        .threads(2, &[|w| denied(w, "ann")])
        .afterwards(&[|w| w.peek("ann")])
        .check();
}

/// Cid has taken ann's idle slot. Her refused checks must leave none pending.
#[test]
fn a_key_that_is_locked_out_takes_no_slot() {
    let set_up = |w: &World| [w.check("ann"), w.advance(3_601), w.check("cid"), w.check("bob")];
    Model::new(move || locking_out(1, 60, 9_000).after(set_up))
        .threads(2, &[|w| w.check("ann")])
        .afterwards(&[World::slots_taken])
        .check();
}

/// Without the mark, bob's first denial would make the very word that ann's second expects.
#[test]
fn a_lifted_lockout_against_slot_reuse() {
    Model::new(|| locking_out(2, 60, 60).after(|w| w.check("ann")))
        .thread(&[check_ann])
        .thread(&[|w| w.reset("ann"), |w| denied(w, "bob")])
        .afterwards(&[|w| w.peek("bob")])
        .stale_loads(1)
        .check();
}

/// A reset is two steps, one in each table, so the answer may be from between them.
fn check_ann(w: &World) -> Answer {
    w.check("ann");
    Answer::Done
}
