//! Which limits can share a request, and the order in which its claims are charged.
//!
//! Every thread and process charges any two budgets in the same order. Two requests for the last unit
//! of both therefore meet at the first, and cannot each take one and both fail.

use alloc::format;

use arrayvec::ArrayVec;

use super::{Claim, Handle};
use crate::setup::Capability;
use crate::{Algorithm, Error, Limiter};

pub(crate) const MAX_LIMITS: usize = 8;

/// One value for each limit of a request, without allocating.
pub(crate) type PerLimit<T> = ArrayVec<T, MAX_LIMITS>;

/// Refuses limits that cannot be charged all or none, here or on Redis.
pub(crate) fn require_joinable(
    algorithms: impl Iterator<Item = Algorithm> + Clone,
) -> Result<(), Error> {
    let count = algorithms.clone().count();
    if !(1..=MAX_LIMITS).contains(&count) {
        return Err(Error::new(format!(
            "a request would have {count} limits; it may have from 1 to {MAX_LIMITS}"
        )));
    }
    match algorithms.filter(|it| !it.can(Capability::Refunds)).nth(1) {
        None => Ok(()),
        Some(second) => Err(Error::new(format!(
            "two {second} limits would apply to one request, and only the last to be charged can do \
             without an undo; make one a sliding-window-counter"
        ))),
    }
}

const AS_GIVEN: [u8; MAX_LIMITS] = [0, 1, 2, 3, 4, 5, 6, 7];

/// The order of a request's claims, and which of them name one budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    /// The claims' indices, first to last.
    sequence: [u8; MAX_LIMITS],
    /// For each claim, the first claim that names its budget. That is usually itself.
    payers: [u8; MAX_LIMITS],
    count: u8,
}

impl Order {
    /// `rank` gives equal values to the claims of one budget, and to no others.
    #[inline]
    pub(crate) fn by<R: Ord>(count: usize, rank: impl Fn(usize) -> R) -> Self {
        let mut order = Self { sequence: AS_GIVEN, payers: AS_GIVEN, count: count as u8 };
        if count > 1 {
            let ranks = PerLimit::from_iter((0..count).map(rank));
            let rank_of = |index: u8| &ranks[usize::from(index)];
            order.sequence[..count].sort_unstable_by_key(|&index| (rank_of(index), index));
            for pair in order.sequence[..count].windows(2) {
                if rank_of(pair[0]) == rank_of(pair[1]) {
                    order.payers[usize::from(pair[1])] = order.payers[usize::from(pair[0])];
                }
            }
        }
        order
    }

    pub(crate) fn of<L: Handle>(claims: &[Claim<L>]) -> Self {
        Self::by(claims.len(), |index| (rank(claims[index].limiter()), claims[index].tag))
    }

    /// The order for any keys, to be worked out once. `None` if the keys have a say, because one
    /// limiter is named twice.
    pub(super) fn for_any_keys(limiters: &[&Limiter]) -> Option<Self> {
        let order = Self::by(limiters.len(), |index| rank(limiters[index]));
        (!order.merges()).then_some(order)
    }

    /// This order, but with the claim at `index` first.
    pub(crate) fn starting_with(mut self, index: usize) -> Self {
        let position = self.position_of(index);
        self.sequence[..=position].rotate_right(1);
        self
    }

    /// This order, but with the claim at `index` last.
    pub(super) fn ending_with(mut self, index: usize) -> Self {
        let position = self.position_of(index);
        self.sequence[position..self.count.into()].rotate_left(1);
        self
    }

    fn position_of(&self, index: usize) -> usize {
        self.indices().position(|it| it == index).expect("each claim has a position")
    }

    #[inline(always)]
    pub(super) fn index_at(&self, position: usize) -> usize {
        self.sequence[position].into()
    }

    #[inline]
    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        self.sequence[..self.count.into()].iter().map(|&index| index.into())
    }

    /// Whether any budget is named twice.
    #[inline]
    pub(super) fn merges(&self) -> bool {
        self.payers != AS_GIVEN
    }

    /// Each claim that names the budget of an earlier one, as its index and that one's.
    #[inline]
    pub(crate) fn merged(self) -> impl Iterator<Item = (usize, usize)> {
        let pairs = (0..self.count.into()).map(move |index| (index, self.payers[index].into()));
        pairs.filter(|(index, payer)| index != payer)
    }

    /// A budget that is named twice must hold the sum. Its first claim takes that, and the others
    /// then cost nothing.
    #[inline]
    pub(crate) fn merge<L, Tag>(&self, claims: &mut [Claim<L, Tag>]) {
        for (index, payer) in self.merged() {
            let cost = core::mem::take(&mut claims[index].cost);
            claims[payer].cost = claims[payer].cost.saturating_add(cost);
        }
    }
}

/// Sorts limiters, and is equal only for those whose keys have the same budgets. A log goes last, so
/// that it never has to be undone. Plans share a table, and are told apart by how they hash.
fn rank(limiter: &Limiter) -> (bool, (bool, [u64; 3]), u64) {
    (!limiter.can(Capability::Refunds), limiter.shared.storage.rank(), limiter.hasher.hash(&0))
}
