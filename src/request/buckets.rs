//! The first attempt at a request whose limits are all plain buckets, as most requests' are.
//!
//! It takes the steps of [`charge_all`](super::charge::charge_all), but is inlined into the caller with
//! the number of limits and the algorithm as constants. It finds every cell, reads the clock once,
//! works out every word, and swaps them in. If a swap fails, the general loop takes over.

use std::sync::Arc;

use super::claim::Noted;
use super::step::Step;
use super::{Charging, Claim, Order};
use crate::clock::CounterReading;
use crate::decision::ranking::{Worst, combined};
use crate::engine::algorithm::Meter;
use crate::engine::table::Cell;
use crate::platform::hint::unlikely;
use crate::{Decision, Limiter, Outcome};

/// Repeats `$body` for each index of a request's limits in `$range`. The compiler does not unroll a
/// loop this long by itself, and would then keep every limit's figures in memory.
macro_rules! unrolled {
    (for $index:ident in $range:expr => $body:block) => {
        unrolled!(@each $index, $range, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $range:expr, $body:block, $($value:literal)+) => {$({
        let $index: usize = $value;
        if $range.contains(&$index) $body
    })+};
}
pub(super) use unrolled;
const _: () = assert!(super::MAX_LIMITS == 8);

/// The steps that an attempt had stored when it gave up, in the order of the request. Usually none.
pub(super) type Stored<'a, const N: usize> = [Option<Step<'a>>; N];

/// `claim_of` gives the claim at an index, and no two claims name one budget.
#[inline(always)]
pub(super) fn try_buckets<'a, const N: usize>(
    claim_of: &impl Fn(usize) -> Claim<&'a Arc<Limiter>>,
    order: &Order,
) -> Result<Decision, Stored<'a, N>> {
    // All cells come before the clock: their cache misses overlap, and its reading may then deny.
    let Some(first) = Pending::find(claim_of(order.index_at(0))) else {
        return Err([None; N]);
    };
    let mut buckets = [first; N];
    unrolled!(for position in 1..N => {
        match Pending::find(claim_of(order.index_at(position))) {
            Some(found) => buckets[position] = found,
            None => return Err([None; N]),
        }
    });
    let mut reading = CounterReading::default();
    unrolled!(for position in 0..N => {
        let Pending { limiter, step, .. } = &mut buckets[position];
        step.now = limiter.shared.timeline.loose_now_at(&mut reading);
    });
    'with_room: {
        unrolled!(for position in 0..N => {
            let Some(next) = buckets[position].next_cell() else { break 'with_room };
            buckets[position].step.next = next;
        });
        return store(&buckets, order);
    }
    match deny(&buckets, order) {
        Some(denial) => Ok(denial),
        None => Err([None; N]),
    }
}

#[inline(always)]
fn store<'a, const N: usize>(
    buckets: &[Pending<'a>; N],
    order: &Order,
) -> Result<Decision, Stored<'a, N>> {
    let mut voids = [0; N];
    unrolled!(for position in 0..N => {
        // The last claim is never undone.
        if position < N - 1 {
            voids[position] = buckets[position].limiter.table().voids();
        }
        if !buckets[position].step.swap() {
            unlikely();
            let mut stored = [None; N];
            unrolled!(for earlier in 0..position => {
                stored[earlier] = Some(Step { noted: Noted::Voids(voids[earlier]), ..buckets[earlier].step });
            });
            return Err(stored);
        }
    });
    let mut worst = Worst::of(order.index_at(0), buckets[0].admission());
    unrolled!(for position in 1..N => {
        worst = worst.or(Worst::of(order.index_at(position), buckets[position].admission()));
    });
    Ok(worst.decision())
}

/// For a request that some limit has no room for. `None` if that is too narrow to be sure of.
#[inline(always)]
fn deny<const N: usize>(buckets: &[Pending<'_>; N], order: &Order) -> Option<Decision> {
    let mut worst = Worst::of(order.index_at(0), buckets[0].uncharged()?);
    unrolled!(for position in 1..N => {
        worst = worst.or(Worst::of(order.index_at(position), buckets[position].uncharged()?));
    });
    // It is that already. Said here, a caller that asks only for the outcome skips the ranking.
    Some(worst.decision().with_outcome(Outcome::Limited))
}

/// A claim whose key has been found.
#[derive(Clone, Copy)]
struct Pending<'a> {
    limiter: &'a Limiter,
    cost: u64,
    step: Step<'a>,
}

impl<'a> Pending<'a> {
    #[inline(always)]
    fn find(Claim { limiter, tag, cost }: Claim<&'a Arc<Limiter>>) -> Option<Self> {
        let limiter: &Limiter = limiter;
        let step = Step::at(limiter.engine().find_in_whole_bucket(tag)?, Noted::Voids(0));
        limiter.cached.whole_bucket().can_hold(cost).then_some(Self { limiter, cost, step })
    }

    /// `None` if the bucket has no room, or its cell holds no word.
    #[inline(always)]
    fn next_cell(&self) -> Option<Cell> {
        let Self { limiter, cost, step } = self;
        let (next, _) =
            limiter.cached.whole_bucket().charge(step.snapshot(limiter).state, *cost)?;
        Some(Cell::live(limiter.cached.epoch, next))
    }

    /// What this limit says of a request that is denied.
    #[inline(always)]
    fn uncharged(&self) -> Option<Decision> {
        let (bucket, state) =
            (self.limiter.cached.whole_bucket(), self.step.snapshot(self.limiter).state);
        let outcome = match self.next_cell() {
            Some(_) => Outcome::Allowed,
            None if bucket.denies_despite_clock_slack(state, self.cost) => Outcome::Limited,
            None => return None,
        };
        Some(Decision::new(outcome, self.cost, bucket.balance(state, 0)))
    }

    #[inline(always)]
    fn admission(&self) -> Decision {
        self.step.admission(self.limiter, &self.limiter.cached.whole_bucket(), self.cost)
    }
}

/// Goes on with a request that has `stored` some steps, and lost the next one's cell to another thread.
#[cold]
pub(super) fn finish_after_a_race<const N: usize>(
    claims: [Claim<&Arc<Limiter>>; N],
    order: &Order,
    stored: &Stored<'_, N>,
) -> Decision {
    let mut judged = [None; N];
    for (index, step) in order.indices().zip(stored.iter().flatten()) {
        step.record(claims[index].limiter, claims[index].cost, &mut judged[index]);
    }
    Charging::begin(&claims, &mut judged)
        .charge_or_tell(order, |_, claim, judged| *judged = Some(claim.charge()));
    combined(judged.iter().flatten().map(|judged| &judged.decision))
}
