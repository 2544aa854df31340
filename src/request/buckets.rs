//! The first attempt at a request whose limits are all plain buckets, as most requests' are.
//!
//! It takes the steps of [`charge_all`](super::charge::charge_all), but is inlined into the caller with
//! the number of limits and the algorithm as constants. It finds every cell, reads the clock once,
//! works out every word, and swaps them in. If a swap fails, the general loop takes over.

use std::sync::Arc;

use super::charge::Step;
use super::{Charging, Claim, Order};
use crate::clock::CounterReading;
use crate::decision::ranking::combined;
use crate::engine::algorithm::{Bucket, Meter, State};
use crate::engine::table::Cell;
use crate::engine::{Snapshot, unspent};
use crate::{Decision, Limiter, Outcome};

/// `None` if this attempt decides nothing, and has charged nothing. No two claims name one budget.
#[inline(always)]
pub(super) fn try_buckets<const N: usize>(
    claims: [Claim<&Arc<Limiter>>; N],
    order: &Order,
) -> Option<Decision> {
    // All cells come before the clock: their cache misses overlap, and its reading may then deny.
    let mut cells = [None; N];
    for index in 0..N {
        let Claim { limiter, tag, cost } = claims[index];
        let (found, bucket) = limiter.engine().find_in_whole_bucket(tag)?;
        let refunded = limiter.table().notes(found.slot).refunded();
        cells[index] = Some(bucket.can_hold(cost).then_some((found, bucket, refunded))?);
    }

    let (mut reading, mut steps, mut lacking) = (CounterReading::default(), [None; N], [false; N]);
    for index in 0..N {
        let (Claim { limiter, cost, .. }, (found, bucket, refunded)) =
            (claims[index], cells[index]?);
        let now = limiter.shared.timeline.loose_now_at(&mut reading);
        let snapshot = Snapshot::without_ring(found, limiter.cached.epoch, now);
        let next = match bucket.charge(snapshot.state, cost) {
            Some((next, _)) => next,
            None if bucket.denies_despite_clock_slack(snapshot.state, cost) => {
                lacking[index] = true;
                snapshot.state.word
            }
            None => return None,
        };
        steps[index] = Some((Step { snapshot, next, refunded }, bucket));
    }
    let step = |index: usize| steps[index].expect("every step was worked out");

    if lacking.contains(&true) {
        return Some(combined(
            N,
            #[inline(always)]
            |index| {
                let ((Step { snapshot, .. }, bucket), cost) = (step(index), claims[index].cost);
                match lacking[index] {
                    true => {
                        Decision::new(Outcome::Limited, cost, bucket.balance(snapshot.state, cost))
                    }
                    false => unspent(&bucket, snapshot.state, cost),
                }
            },
        ));
    }

    // Only these three words are picked by a run-time index, so the rest can stay in registers.
    let swaps: [_; N] = std::array::from_fn(
        #[inline(always)]
        |index| {
            let (Step { snapshot, next, .. }, _) = step(index);
            (snapshot.cell, snapshot.seen, Cell::live(snapshot.epoch, next))
        },
    );
    for position in 0..N {
        let (cell, seen, next) = swaps[order.index_at(position) % N];
        if !cell.replace(seen, next) {
            let steps = std::array::from_fn(
                #[inline(always)]
                |index| step(index),
            );
            return Some(finish_after_a_race(claims, order, steps, position).copied());
        }
    }
    Some(combined(
        N,
        #[inline(always)]
        |index| admission(step(index), claims[index].cost),
    ))
}

#[inline(always)]
fn admission((Step { snapshot, next, .. }, bucket): (Step<'_>, Bucket), cost: u64) -> Decision {
    let balance = bucket.balance(State { word: next, ..snapshot.state }, 0);
    Decision::new(Outcome::Allowed, cost, balance).with_delay(bucket.delay(snapshot.state))
}

/// The first `stored` steps in `order` are charged, and another thread has changed the next one's cell.
#[cold]
#[inline(never)]
fn finish_after_a_race<const N: usize>(
    claims: [Claim<&Arc<Limiter>>; N],
    order: &Order,
    steps: [(Step<'_>, Bucket); N],
    stored: usize,
) -> Decision {
    let mut judged = [None; N];
    for index in order.indices().take(stored) {
        let Claim { limiter, cost, .. } = claims[index];
        judged[index] = Some(steps[index].0.stored(limiter, admission(steps[index], cost)));
    }
    Charging::begin(&claims, &mut judged).charge_or_tell(order, |_, claim| claim.charge());
    combined(N, |index| judged[index].expect("every claim was judged").decision)
}
