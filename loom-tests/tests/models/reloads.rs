//! A policy's reload that replaces a table, against checks that began under the old policy.

use ratecell::Outcome::Allowed;
use ratecell::hooks::Succession;
use ratecell::{Builder, Limiter};

use crate::model::Answer::{self, Count, Decided, Done};
use crate::model::Model;
use crate::world::{KINDS, World};

fn tables(w: &World) -> &Succession {
    w.succession.as_ref().unwrap()
}

fn heir(w: &World) -> Limiter {
    tables(w).in_force()
}

fn check_and_pass_on(w: &World) -> Answer {
    assert!(tables(w).check_first("ann").is_allowed());
    Done
}

fn hand_over(w: &World) -> Answer {
    tables(w).reload();
    Done
}

fn with_heir(w: World) -> World {
    with_heirs(w, &[|gcra| gcra])
}

fn with_heirs(mut w: World, kinds: &[fn(Builder) -> Builder]) -> World {
    let builder = Limiter::builder(w.limiter.quota(), 3).clock(w.limiter.clock().clone());
    w.succession =
        Some(Succession::new(&w.limiter, kinds.iter().map(|kind| kind(builder.clone()))));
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
        Model::new(move || {
            with_heirs(World::adjustable("9/9s").after(|w| w.check("ann")), &[kind])
        })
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

/// The table between the two may be in use, being copied or gone when the check passes on.
#[test]
fn the_last_heir_inherits_a_charge_that_spans_two_reloads() {
    let set_up = || World::adjustable("9/min").after(|w| w.check("ann"));
    Model::new(move || with_heirs(set_up(), &[|gcra| gcra, |gcra| gcra]))
        .thread(&[check_and_pass_on])
        .thread(&[hand_over, hand_over])
        .afterwards(&[|w| heir(w).peek("ann").into()])
        .tolerating(|history| matches!(history.afterwards[0], Decided(Allowed, 5 | 6)))
        .requiring(|history| matches!(history.afterwards[0], Decided(Allowed, 5..=7)))
        .stale_loads(0)
        .check();
}

/// Bob displaces Ann from the old table while it is copied.
#[test]
fn an_heir_inherits_the_debt_of_a_displaced_key() {
    Model::new(|| with_heir(World::adjustable("9/min").after(|w| crate::floors::fill(&w.limiter))))
        .thread(&[hand_over])
        .thread(&[|w| w.check("bob")])
        .afterwards(&[|w| heir(w).peek_n("ann", 0).into()])
        .requiring(|history| history.afterwards == [Decided(Allowed, 8)])
        .stopping_only_the_first()
        .check();
}

/// All that the old table has of Ann is a floor of two units. Her check may give her a slot in the heir
/// before that floor has come.
#[test]
fn a_key_that_comes_to_the_heir_meanwhile_inherits_its_floor() {
    let only_a_floor = |w: &World| {
        w.check_n("ann", 3);
        let others = ["one", "two", "bob"];
        assert!(others.iter().all(|key| w.limiter.check(key).is_allowed()));
        others.iter().for_each(|key| _ = w.reset(key));
        w.advance(1);
        assert_eq!(w.left("ann"), Count(7));
    };
    Model::new(move || with_heir(World::adjustable("9/9s").after(only_a_floor)))
        .thread(&[hand_over])
        .thread(&[check_and_pass_on])
        .afterwards(&[|w| heir(w).peek_n("ann", 0).into()])
        .tolerating(|history| history.afterwards == [Decided(Allowed, 5)])
        .stale_loads(1)
        .check();
}
