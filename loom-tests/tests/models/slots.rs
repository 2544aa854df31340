//! Charging a cell, giving a key a slot, and reusing one.

use ratecell::Outcome::{Allowed, Limited, TableFull, Untracked};
use ratecell::{Builder, Quota, WhenFull, hooks};

use crate::model::Answer::{Count, Decided};
use crate::model::Model;
use crate::world::{KINDS, World};

#[test]
fn racing_charges_on_one_key() {
    Model::new(|| World::new("3/min").after(|w| w.check("ann")))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check_n("ann", 2)])
        .afterwards(&[|w| w.peek("ann")])
        .check();
}

#[test]
fn racing_charges_as_the_clock_moves() {
    Model::new(|| World::new("2/2s").after(|w| w.check_n("ann", 2)))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.advance(1), |w| w.check("ann"), |w| w.advance(2), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann")])
        .check();
}

#[test]
fn an_old_reading_denies_nothing() {
    Model::new(|| World::new("2/2s").after(|w| [w.check_n("ann", 2), w.advance(2)]))
        .thread(&[|w| w.check_at_start("ann")])
        .thread(&[|w| w.check("ann")])
        .requiring(|history| history.count(Allowed) == 2)
        .afterwards(&[|w| w.peek("ann")])
        .check();
}

#[test]
fn two_threads_meet_a_new_key() {
    Model::new(|| World::new("1/min"))
        .threads(2, &[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        .requiring(|history| history.count(Allowed) == 1 && history.afterwards[1] == Count(1))
        .preemptions(3)
        .check();
}

/// If both gave way, one would have to reserve a second slot, and they could go on so for ever.
#[test]
fn of_two_rivals_only_one_gives_way() {
    Model::new(|| World::new("1/min").after(|w| hooks::draw_ticket(&w.limiter)))
        .threads(2, &[|w| w.check("ann")])
        .afterwards(&[|w| Count((hooks::draw_ticket(&w.limiter) - 1).max(2))])
        .preemptions(4)
        .stale_loads(0)
        .check();
}

#[test]
fn three_threads_meet_a_new_key() {
    Model::new(|| World::new("2/min"))
        .threads(3, &[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        .requiring(|history| history.count(Allowed) == 2 && history.afterwards[1] == Count(1))
        .check();
}

/// One thread finds the home slot taken and the other finds it free, so the later slot can be first.
#[test]
fn a_new_key_while_its_home_falls_free() {
    Model::new(|| World::new("1/min").after(|w| [w.check("bob"), w.advance(59)]))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.advance(1), |w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        .check();
}

#[test]
fn slot_reuse_against_a_late_charge() {
    for kind in KINDS {
        Model::new(move || World::built("2/2s", kind).after(|w| w.check("ann")))
            .thread(&[|w| w.check("ann")])
            .thread(&[|w| w.advance(5), |w| w.check("bob")])
            .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
            .check();
    }
}

/// The key comes, pays its debt and is forgotten, all during another thread's first sight of it.
#[test]
fn a_key_comes_and_goes_during_an_insert() {
    Model::new(|| World::new("1/s"))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("ann"), |w| w.advance(1), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .stale_loads(3)
        .check();
}

/// A ledger makes no first attempt, and so reads the clock after the scan.
#[test]
fn a_key_comes_and_goes_during_a_ledger_charge() {
    Model::new(|| World::adjustable("1/s"))
        .thread(&[|w| w.charge("ann", 1)])
        .thread(&[|w| w.check("ann"), |w| w.advance(2), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

#[test]
fn two_new_keys_and_one_free_slot() {
    Model::new(|| World::new("2/min").crowded(2))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

#[test]
fn a_full_window_evicts_nobody_in_debt() {
    Model::new(|| World::new("2/2s").crowded(2).after(|w| w.check("ann")))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("bob"), |w| w.advance(1), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

/// The shared quota is one cell in the region's header.
#[test]
fn keys_without_a_slot_share_one_quota() {
    let shared = WhenFull::Shared(Quota::per_minute(1));
    Model::new(move || World::built("9/min", |builder| builder.when_full(shared)).crowded(3))
        .thread(&[|w| w.check("ann")])
        .thread(&[|w| w.check("bob")])
        .requiring(|history| history.count(Untracked) == 1)
        .check();
}

/// The loser may be told that the table is full, since a reserved slot does not name its key yet.
#[test]
fn one_new_key_twice_and_one_free_slot() {
    Model::new(|| World::new("1/min").crowded(2))
        .threads(2, &[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        .tolerating(|history| {
            (history.count(Allowed), history.count(TableFull)) == (1, 1)
                && history.afterwards == [Decided(Limited, 0), Count(3)]
        })
        .check();
}

/// The key is absent when the peek looks for it, and fills the window before it looks for room.
/// A check of several limits would take that peek's denial as its own.
#[test]
fn a_peek_while_its_key_takes_the_last_slot() {
    for when_full in [WhenFull::Deny, WhenFull::Spill] {
        Model::new(move || World::built("2/min", |it| it.when_full(when_full)).crowded(2))
            .thread(&[|w| w.peek("ann")])
            .thread(&[|w| w.check("ann")])
            .stopping_only_the_first()
            .check();
    }
}

/// One preemption stops the first thread at any step, and the second must end without it.
#[test]
fn a_thread_stopped_mid_insert_delays_nobody() {
    Model::new(|| World::new("2/2s"))
        .thread(&[|w| w.check("ann")])
        .thread(&[
            |w| w.check("ann"),
            |w| w.check("ann"),
            |w| w.check("bob"),
            |w| w.advance(2),
            |w| w.check("ann"),
        ])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

#[test]
fn the_horizon_denies_nothing_while_the_clock_advances() {
    Model::new(|| World::rewindable("1/s").after(|w| w.check("ann")))
        .thread(&[|w| w.check("eve")])
        .thread(&[|w| w.advance(1), |w| w.check("bob")])
        .afterwards(&[|w| w.peek("eve"), |w| w.peek("bob"), World::slots_taken])
        .check();
}

#[test]
fn a_clock_that_steps_back_refills_no_forgotten_key() {
    Model::new(|| World::rewindable("1/s").after(|w| [w.check("ann"), w.advance(1)]))
        .thread(&[|w| w.check("bob")])
        .thread(&[|w| w.rewind(1), |w| w.check("ann")])
        .requiring(|history| history.threads[1][1] == Decided(Limited, 0))
        .check();
}

/// The check misses its key, and then finds the window full because that key has filled it.
#[test]
fn a_check_while_its_key_takes_the_last_slot() {
    for when_full in [WhenFull::Deny, WhenFull::Spill] {
        Model::new(move || World::built("2/min", |it| it.when_full(when_full)).crowded(2))
            .thread(&[|w| w.check("ann")])
            .thread(&[|w| w.check("ann")])
            // The stopped thread may hold the slot reserved.
            .tolerating(|history| {
                history.threads == [[Decided(Allowed, 1)], [Decided(TableFull, 0)]]
            })
            .stopping_only_the_first()
            .check();
    }
}

/// Whoever sees the horizon that an eviction has raised must see a time that is not before it.
#[test]
fn the_horizon_denies_no_peek_while_the_clock_advances() {
    Model::new(|| World::rewindable("1/s").after(|w| w.check("ann")))
        .thread(&[|w| w.peek("eve")])
        .thread(&[|w| w.advance(1), |w| w.check("bob")])
        .check();
}

/// Once another thread has made the key live, the horizon has nothing to say about it.
#[test]
fn a_clock_that_steps_back_denies_no_key_that_has_gone_live() {
    let set_up = |w: &World| [w.check("ann"), w.advance(2)];
    Model::new(move || World::rewindable_with("9/9s", Builder::adjustable).after(set_up))
        .thread(&[|w| w.charge("eve", 1)])
        .thread(&[|w| [w.check("eve"), w.rewind(1)][0]])
        .stopping_only_the_first()
        .check();
}

/// With outdated loads, the new tag could be paired with the last key's cell and time.
#[test]
fn a_new_key_never_shows_the_last_keys_debt() {
    Model::new(|| World::new("2/2s").after(|w| w.check("ann")))
        .thread(&[|w| w.peek("bob")])
        .thread(&[|w| w.advance(1), |w| w.check_n("bob", 2)])
        .preemptions(1)
        .stale_loads(4)
        .check();
}

/// Or the old tag with the next key's pending cell.
#[test]
fn an_evicted_key_never_takes_the_next_keys_ticket() {
    Model::new(|| World::new("2/2s").after(|w| [w.check("ann"), w.advance(1)]))
        .thread(&[|w| w.check("bob")])
        .thread(&[|w| w.check_n("ann", 2)])
        .afterwards(&[|w| w.peek("ann"), |w| w.peek("bob")])
        .preemptions(1)
        .stale_loads(5)
        .check();
}

/// A check that overlaps a clear is forgotten or kept, and no slot is lost.
#[test]
fn a_clear_against_a_charge() {
    Model::new(|| World::adjustable("3/min").after(|w| w.check("ann")))
        .thread(&[|w| w.clear()])
        .thread(&[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("ann"), World::slots_taken])
        // It can find the key cleared, take a later slot, and be cleared again.
        .tolerating(|history| history.afterwards == [Decided(Allowed, 3), Count(0)])
        .check();
}

/// A slot that looked vacant may have been reserved since, and must not get a second owner.
#[test]
fn a_clear_against_a_new_key() {
    Model::new(|| World::adjustable("3/min"))
        .thread(&[|w| w.clear(), |w| w.check("bob")])
        .thread(&[|w| w.check("ann")])
        .afterwards(&[|w| w.peek("bob")])
        .stale_loads(0)
        .check();
}
