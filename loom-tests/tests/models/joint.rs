//! Several limits on one request. The first limit is always charged first.

use std::sync::LazyLock;
use std::time::Duration;

use ratecell::Outcome::{Allowed, Limited};
use ratecell::{Builder, Key, Limiter, Limits, Lockout, hooks};

use crate::model::Answer::{self, Count, Decided};
use crate::model::Model;
use crate::world::{SEED, World, batches, fixed_window};

/// In the order in which one limiter charges them. Tags differ from one build to another.
static KEYS: LazyLock<[&str; 2]> = LazyLock::new(|| {
    let mut keys = ["ann", "acme"];
    keys.sort_by_key(|key| hooks::tag(SEED, key));
    keys
});

/// One for each way that a check can take: the general loop, and the attempt as it is compiled for
/// plain buckets and for the rest.
const SET_UPS: [fn() -> World; 3] = [one_table, two_buckets, a_bucket_and_a_window];

fn one_table() -> World {
    one_unit_each(twice(World::adjustable("1/s")))
}

fn two_buckets() -> World {
    one_unit_each(World::adjustable("1/s").with_other("1/s", |gcra| gcra))
}

fn a_bucket_and_a_window() -> World {
    one_unit_each(World::adjustable("1/s").with_other("1/s", fixed_window))
}

fn twice(mut w: World) -> World {
    w.other = Some(w.limiter.clone());
    w
}

/// Both keys have a slot and one unit, and gain another each second.
fn one_unit_each(w: World) -> World {
    w.after(|w| [check(w, 0), check(w, 1), w.advance(1)])
}

fn limiter(w: &World, limit: usize) -> &Limiter {
    [&w.limiter, w.other.as_ref().unwrap()][limit]
}

fn check(w: &World, limit: usize) -> Answer {
    limiter(w, limit).check(KEYS[limit]).into()
}

fn peek(w: &World, limit: usize) -> Answer {
    limiter(w, limit).peek(KEYS[limit]).into()
}

fn joined(w: &World, named: [usize; 2]) -> (Limits<2>, [(&'static dyn Key, u64); 2]) {
    let limits = Limits::new(named.map(|limit| limiter(w, limit).clone())).unwrap();
    (limits, named.map(|limit| (&KEYS[limit] as &dyn Key, 1)))
}

/// Answers 1 if both limits were charged.
fn check_both(w: &World, named: [usize; 2]) -> Answer {
    let (limits, requests) = joined(w, named);
    Count(limits.check_each(requests).is_allowed().into())
}

/// If each began with the limit that it names first, both could be denied.
#[test]
fn two_checks_name_the_limits_in_opposite_orders() {
    for set_up in SET_UPS {
        Model::new(set_up)
            .thread(&[|w| check_both(w, [0, 1])])
            .thread(&[|w| check_both(w, [1, 0])])
            .afterwards(&[|w| peek(w, 0), |w| peek(w, 1)])
            .check();
    }
}

#[test]
fn the_loser_of_its_last_limit_keeps_its_first() {
    for set_up in SET_UPS {
        Model::new(set_up)
            .thread(&[|w| check_both(w, [0, 1])])
            .thread(&[|w| check(w, 1)])
            .afterwards(&[|w| peek(w, 0), |w| peek(w, 1)])
            .preemptions(3)
            .check();
    }
}

/// The request goes on from the swap that it lost, and charges each limit once.
#[test]
fn a_lost_swap_with_room_for_both() {
    let roomy = || World::adjustable("3/3s").with_other("3/3s", |gcra| gcra);
    Model::new(move || roomy().after(|w| [check(w, 0), check(w, 1)]))
        .thread(&[|w| check_both(w, [0, 1])])
        .thread(&[|w| check(w, 1)])
        .afterwards(&[|w| peek(w, 0), |w| peek(w, 1)])
        .check();
}

/// Until it is undone, the first charge of a request that is then denied can deny another.
#[test]
fn a_charge_shows_until_it_is_undone() {
    for set_up in SET_UPS {
        Model::new(set_up)
            .thread(&[|w| check_both(w, [0, 1])])
            .thread(&[|w| check(w, 1), |w| check(w, 0)])
            .afterwards(&[|w| peek(w, 0)])
            .tolerating(|history| {
                history.threads == [vec![Count(0)], vec![Decided(Allowed, 0), Decided(Limited, 0)]]
                    && history.afterwards == [Decided(Allowed, 1)]
            })
            .check();
    }
}

/// One denial locks a key out here. A true one that overlaps the other request may go uncounted.
#[test]
fn a_charge_that_is_undone_locks_nobody_out() {
    let lockout = Lockout::new(1, Duration::from_secs(60), Duration::from_secs(60));
    let first = move || World::built("1/s", |builder| builder.lockout(lockout).adjustable());
    Model::new(move || one_unit_each(first().with_other("1/s", |gcra| gcra)))
        .thread(&[|w| check_both(w, [0, 1])])
        .thread(&[|w| check(w, 1), |w| check(w, 0)])
        .afterwards(&[|w| peek(w, 0)])
        .tolerating(|history| history.threads[1][1] == Decided(Limited, 0))
        .requiring(|history| {
            let was_denied_for_nothing =
                history.threads[0] == [Count(0)] && history.threads[1][1] != Decided(Allowed, 0);
            !was_denied_for_nothing || history.afterwards == [Decided(Allowed, 1)]
        })
        .stale_loads(3)
        .check();
}

/// A reset forgives the first charge, and another request brings the same word back.
#[test]
fn an_undo_against_a_reset() {
    for set_up in [one_table, two_buckets] {
        Model::new(set_up)
            .thread(&[|w| check_both(w, [0, 1])])
            .thread(&[|w| check(w, 1), |w| w.reset(KEYS[0]), |w| check(w, 0)])
            .afterwards(&[|w| peek(w, 0)])
            // A charge that overlaps the reset can deny the check, and its undo can be voided.
            .tolerating(|history| history.threads[1][2] == Decided(Limited, 0))
            .stale_loads(1)
            .check();
    }
}

#[test]
fn a_reset_of_another_key_spares_the_undo_in_a_window() {
    let window = || World::adjustable_with("1/s", fixed_window).with_other("1/s", |gcra| gcra);
    Model::new(move || one_unit_each(window().after(|w| w.check("bob"))))
        .thread(&[|w| check_both(w, [0, 1])])
        .thread(&[|w| check(w, 1), |w| w.reset("bob")])
        .afterwards(&[|w| peek(w, 0)])
        .stale_loads(0)
        .check();
}

/// The second change brings back the epoch of the handle's cached rule, with another rate.
#[test]
fn a_check_against_a_second_quota_change() {
    let roomy = || World::adjustable("4/4s").with_other("4/4s", |gcra| gcra);
    Model::new(move || roomy().after(|w| [check(w, 0), check(w, 1), w.set_quota("4/8s")]))
        .thread(&[|w| check_both(w, [0, 1])])
        .thread(&[|w| w.set_quota("4/16s")])
        .afterwards(&[|w| peek(w, 0), |w| peek(w, 1)])
        .stale_loads(1)
        .check();
}

/// Time pays off the first charge, and another request spends the new unit. That is not the
/// stalled request's to give back.
fn undo_after_a_refill(kind: fn(Builder) -> Builder) {
    let others: [fn(World) -> World; 2] = [twice, |w| w.with_other("1/s", |gcra| gcra)];
    for other in others {
        Model::new(move || one_unit_each(other(World::adjustable_with("1/s", kind))))
            .thread(&[|w| check_both(w, [0, 1])])
            .thread(&[|w| w.advance(1), |w| check(w, 1), |w| check(w, 0)])
            .afterwards(&[|w| peek(w, 0)])
            .tolerating(|history| {
                history.threads[1][2] == Decided(Limited, 0)
                    || history.afterwards == [Decided(Limited, 0)]
            })
            .stale_loads(0)
            .check();
    }
}

#[test]
fn a_late_undo_refills_no_bucket() {
    undo_after_a_refill(|gcra| gcra);
}

#[test]
fn a_late_undo_refills_no_bucket_of_batches() {
    undo_after_a_refill(batches);
}

/// Units from a block cannot be given back, so they are taken last, although the blocks' table would
/// go first.
#[test]
fn blocks_lose_nothing_to_a_request_that_is_denied() {
    fn check_with_blocks(w: &World) -> Answer {
        let limits = Limits::new((w.blocks.clone().unwrap(), limiter(w, 1).clone())).unwrap();
        Count(limits.check(KEYS[1]).is_allowed().into())
    }
    let set_up = || {
        let mut w = one_unit_each(World::adjustable("5/min").with_other("1/s", |gcra| gcra));
        w.blocks = Some(hooks::two_blocks(&w.limiter, 2));
        w
    };
    Model::new(set_up)
        .thread(&[check_with_blocks])
        .thread(&[|w| check(w, 1)])
        .afterwards(&[|w| peek(w, 1), |w| w.peek("all")])
        .check();
}

/// Answers the delay in seconds.
fn queue_for_both(w: &World, named: [usize; 2]) -> Answer {
    let (limits, requests) = joined(w, named);
    let reservation = limits.waiter().unwrap().reserve(requests, Duration::MAX).unwrap();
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
    Model::new(one_table)
        .thread(&[|w| queue_for_both(w, [0, 1])])
        .thread(&[|w| queue_for_both(w, [1, 0])])
        .afterwards(&[|w| w.queue(KEYS[0]), |w| w.queue(KEYS[1])])
        .tolerating(|history| {
            let [one, other] = [0, 1].map(|thread| seconds(history.threads[thread][0]));
            one != other && history.afterwards.iter().all(|&next| seconds(next) > one.max(other))
        })
        .stale_loads(0)
        .check();
}
