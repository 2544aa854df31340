//! Requests that bring their own time, which here is the start of the set-up.

use ratecell::Outcome::{Allowed, Limited};
use ratecell::{Builder, Limits, Lockout};

use crate::model::Answer::{self, Count, Decided};
use crate::model::Model;
use crate::world::World;

/// The first attempts, and the cold loop, which a lockout forces.
const PATHS: [fn(Builder) -> Builder; 2] = [|plain| plain, |it| it.lockout(never_reached())];

fn never_reached() -> Lockout {
    let minute = std::time::Duration::from_secs(60);
    Lockout::new(9, minute, minute)
}

/// The key has spent its first second, whether or not it is still in the table.
#[test]
fn a_key_that_is_evicted_meanwhile_is_not_dated_before_its_debt() {
    for path in PATHS {
        Model::new(move || World::built("1/s", path).after(|w| [w.check("ann"), w.advance(1)]))
            .thread(&[|w| w.check_at_start("ann")])
            .thread(&[|w| w.check("bob")])
            .afterwards(&[|w| w.peek("ann")])
            .requiring(|history| matches!(history.afterwards[0], Decided(Limited, _)))
            .check();
    }
}

/// One of the two fits only a second later, and is dated then.
#[test]
fn a_request_that_loses_a_race_keeps_its_time() {
    for path in PATHS {
        Model::new(move || World::built("2/2s", path).after(|w| [w.check("ann"), w.advance(9)]))
            .threads(2, &[|w| w.check_at_start("ann")])
            .afterwards(&[|w| w.left("ann")])
            .requiring(|history| history.count(Allowed) == 2 && history.afterwards[0] == Count(2))
            .check();
    }
}

fn check_both_at_start(w: &World) -> Answer {
    let limits = Limits::new([w.limiter.clone(), w.other.clone().unwrap()]).unwrap();
    Count(limits.check_at("ann", 1, w.start).is_allowed().into())
}

#[test]
fn a_request_that_loses_its_second_limit_keeps_its_time() {
    let world = || World::adjustable("3/3s").with_other("3/3s", |gcra| gcra);
    Model::new(move || world().after(|w| [check_both_at_start(w), w.advance(9)]))
        .thread(&[check_both_at_start])
        .thread(&[|w| w.other.as_ref().unwrap().check_at("ann", 1, w.start).into()])
        .afterwards(&[|w| Count(w.other.as_ref().unwrap().peek_n("ann", 0).remaining())])
        .requiring(|history| history.afterwards[0] == Count(3))
        .check();
}
