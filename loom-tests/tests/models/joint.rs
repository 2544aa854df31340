//! Several limits on one request. Each limit is a key of one limiter, so they are charged in the
//! order of their tags. Two tables would go by their addresses, which loom cannot replay.

use std::sync::LazyLock;
use std::time::Duration;

use ratecell::Outcome::{Allowed, Limited};
use ratecell::{Limits, hooks};

use crate::model::Answer::{self, Count, Decided};
use crate::model::Model;
use crate::world::{SEED, World, batches};

/// In the order in which they are charged. Tags differ from one build to another.
static KEYS: LazyLock<[&str; 2]> = LazyLock::new(|| {
    let mut keys = ["ann", "acme"];
    keys.sort_by_key(|key| hooks::tag(SEED, key));
    keys
});

/// Answers 1 if both keys were charged.
fn check_both(w: &World, one: &str, other: &str) -> Answer {
    let limits = Limits::new([w.limiter.clone(), w.limiter.clone()]).unwrap();
    Count(limits.check_each([(&one, 1), (&other, 1)]).is_allowed().into())
}

/// Both keys have a slot and one unit, and gain another each second.
fn one_unit_each(w: World) -> World {
    w.after(|w| [w.check(KEYS[0]), w.check(KEYS[1]), w.advance(1)])
}

fn steady() -> World {
    one_unit_each(World::adjustable("1/s"))
}

/// If each began with the key that it names first, both could be denied.
#[test]
fn two_checks_name_the_limits_in_opposite_orders() {
    Model::new(steady)
        .thread(&[|w| check_both(w, KEYS[0], KEYS[1])])
        .thread(&[|w| check_both(w, KEYS[1], KEYS[0])])
        .afterwards(&[|w| w.peek(KEYS[0]), |w| w.peek(KEYS[1])])
        .check();
}

#[test]
fn the_loser_of_its_last_limit_keeps_its_first() {
    Model::new(steady)
        .thread(&[|w| check_both(w, KEYS[0], KEYS[1])])
        .thread(&[|w| w.check(KEYS[1])])
        .afterwards(&[|w| w.peek(KEYS[0]), |w| w.peek(KEYS[1])])
        .preemptions(3)
        .check();
}

/// Until it is undone, the first charge of a request that is then denied can deny another.
#[test]
fn a_charge_shows_until_it_is_undone() {
    Model::new(steady)
        .thread(&[|w| check_both(w, KEYS[0], KEYS[1])])
        .thread(&[|w| w.check(KEYS[1]), |w| w.check(KEYS[0])])
        .afterwards(&[|w| w.peek(KEYS[0])])
        .tolerating(|history| {
            history.threads == [vec![Count(0)], vec![Decided(Allowed, 0), Decided(Limited, 0)]]
                && history.afterwards == [Decided(Allowed, 1)]
        })
        .check();
}

/// Time pays off the first charge, and another request spends the new unit. That is not the
/// stalled request's to give back.
fn undo_after_a_refill(set_up: fn() -> World) {
    Model::new(set_up)
        .thread(&[|w| check_both(w, KEYS[0], KEYS[1])])
        .thread(&[|w| w.advance(1), |w| w.check(KEYS[1]), |w| w.check(KEYS[0])])
        .afterwards(&[|w| w.peek(KEYS[0])])
        .tolerating(|history| {
            history.threads[1][2] == Decided(Limited, 0)
                || history.afterwards == [Decided(Limited, 0)]
        })
        .stale_loads(0)
        .check();
}

#[test]
fn a_late_undo_refills_no_bucket() {
    undo_after_a_refill(steady);
}

#[test]
fn a_late_undo_refills_no_bucket_of_batches() {
    undo_after_a_refill(|| one_unit_each(World::adjustable_with("1/s", batches)));
}

/// Answers the delay in seconds.
fn queue_for_both(w: &World, one: &str, other: &str) -> Answer {
    let waiter = Limits::new([w.limiter.clone(), w.limiter.clone()]).unwrap().waiter().unwrap();
    let reservation = waiter.reserve([(&one, 1), (&other, 1)], Duration::MAX).unwrap();
    let delay = reservation.delay();
    drop(reservation.keep());
    Count(delay.as_secs())
}

fn seconds(answer: Answer) -> u64 {
    let Count(seconds) = answer else { panic!("{answer:?} is not a delay") };
    seconds
}

/// A race can waste turns, but never gives one out twice.
#[test]
fn two_waiters_name_the_limits_in_opposite_orders() {
    Model::new(steady)
        .thread(&[|w| queue_for_both(w, KEYS[0], KEYS[1])])
        .thread(&[|w| queue_for_both(w, KEYS[1], KEYS[0])])
        .afterwards(&[|w| w.queue(KEYS[0]), |w| w.queue(KEYS[1])])
        .tolerating(|history| {
            let [one, other] = [0, 1].map(|thread| seconds(history.threads[thread][0]));
            one != other && history.afterwards.iter().all(|&next| seconds(next) > one.max(other))
        })
        .stale_loads(0)
        .check();
}
