//! Charging a request's claims, all or none.
//!
//! 1. Look at every claim, and work out the word that would charge it. An ordinary denial ends here.
//!    It has written nothing, and knows the longest wait.
//! 2. Swap the words in, in the agreed [`Order`]. A claim whose cell has changed is judged again.
//! 3. If that refuses it, undo the charges made so far.
//!
//! Between steps 2 and 3 a charge can deny other requests. `engine/doubts.rs` keeps such a denial from
//! counting towards a lockout.

use std::borrow::Borrow;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{Blocks, Charge, Claim, Judged, MAX_LIMITS, Order, PerLimit};
use crate::clock::CounterReading;
use crate::engine::algorithm::{Rule, with_meter};
use crate::engine::{Doubt, Lockouts, Snapshot, unspent};
use crate::{Decision, Limiter};

/// What only some requests have.
#[derive(Default)]
pub(crate) struct Extras<'a> {
    /// The index of a claim that these blocks pay for. It must be the last in order.
    pub(crate) blocks: Option<(usize, &'a Blocks)>,
    /// A policy's bans and the client's tag there, if the request's denial would count towards one.
    pub(crate) bans: Option<&'a (Lockouts<'a, Limiter>, u64)>,
}

/// Charges every claim or none, and returns whether it charged them.
///
/// `judged` gets what each claim got. After a denial, a limit that had room says so, and tells its
/// balance without the charge.
pub(crate) fn charge_all<L: Borrow<Arc<Limiter>>>(
    claims: &[Claim<L>],
    order: &Order,
    Extras { blocks, bans }: Extras<'_>,
    judged: &mut [Option<Judged>],
) -> bool {
    let mut claims = PerLimit::from_iter(claims.iter().map(|claim| claim.costing(claim.cost)));
    order.merge(&mut claims);
    let blocks_at = |index: usize| blocks.filter(|(at, _)| *at == index).map(|(_, blocks)| blocks);

    let (mut reading, mut looks) = (CounterReading::default(), PerLimit::new());
    for (index, claim) in claims.iter().enumerate() {
        looks.push(match blocks_at(index) {
            Some(blocks) => Look::Peeked(blocks.peek_n(claim.cost)),
            None => Look::at(claim, &mut reading),
        });
    }
    let is_admitted = if looks.iter().all(Look::has_room) {
        let mut charging = Charging::begin(&claims, judged);
        charging.doubts.extend(bans.map(|(bans, tag)| bans.doubt(*tag)));
        charging.charge_or_tell(order, |index, claim| match (blocks_at(index), &looks[index]) {
            (Some(blocks), _) => blocks.check_n(claim.cost).into(),
            (None, Look::Fits(step)) => step.store(claim).unwrap_or_else(|| claim.charge()),
            (None, Look::Peeked(_)) => claim.charge(),
        })
    } else {
        for ((judged, look), claim) in judged.iter_mut().zip(&looks).zip(&claims) {
            *judged = Some(look.decision(claim).into());
        }
        false
    };
    order.merged().for_each(|(index, payer)| judged[index] = judged[payer]);
    is_admitted
}

/// What the first step learns of one claim.
enum Look<'a> {
    Fits(Step<'a>),
    /// For a denial, a new key, or a rule that needs more than the key's cell.
    Peeked(Decision),
}

/// A charge that has been worked out, but not stored.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) snapshot: Snapshot<'a>,
    pub(super) next: u64,
    /// The slot's total of refunds, which an undo needs from before the swap.
    pub(super) refunded: u64,
}

impl<'a> Look<'a> {
    #[inline]
    fn at(claim: &Claim<&'a Arc<Limiter>>, reading: &mut CounterReading) -> Self {
        let Claim { limiter, tag, cost } = *claim;
        let now = || limiter.shared.timeline.loose_now_at(reading);
        match limiter.engine().work_out_charge(tag, cost, now) {
            Some((snapshot, next)) => {
                let refunded = limiter.table().notes(snapshot.slot).refunded();
                Self::Fits(Step { snapshot, next, refunded })
            }
            None => Self::Peeked(limiter.engine().counting_denials(tag, || claim.peek())),
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        !matches!(self, Self::Peeked(peeked) if !peeked.is_allowed())
    }

    /// The decision with nothing charged.
    fn decision(&self, claim: &Claim<&Arc<Limiter>>) -> Decision {
        match self {
            Self::Fits(Step { snapshot, .. }) => {
                with_meter!(&claim.limiter.cached.rule, |it| unspent(
                    it,
                    snapshot.state,
                    claim.cost
                ))
            }
            Self::Peeked(peeked) => *peeked,
        }
    }
}

impl Step<'_> {
    /// `None` if the cell has changed.
    #[inline]
    fn store(&self, claim: &Claim<&Arc<Limiter>>) -> Option<Judged> {
        let rule = &claim.limiter.cached.rule;
        let decision = with_meter!(rule, |it| self.snapshot.admit(it, claim.cost, self.next))?;
        Some(self.stored(claim.limiter, decision))
    }

    #[inline]
    pub(super) fn stored(&self, limiter: &Limiter, decision: Decision) -> Judged {
        let noted = [self.refunded, limiter.cached.changes()];
        Judged { decision, charge: Some(Charge::of(limiter, &self.snapshot, self.next, noted)) }
    }
}

/// Steps 2 and 3: a request whose charges may yet be undone.
pub(crate) struct Charging<'a, L> {
    claims: &'a [Claim<L>],
    /// `None` for each claim that is not charged.
    judged: &'a mut [Option<Judged>],
    /// One for each limit with a lockout, and one for a policy's bans.
    doubts: ArrayVec<Doubt<'a>, { MAX_LIMITS + 1 }>,
}

impl<'a, L: Borrow<Arc<Limiter>>> Charging<'a, L> {
    #[inline]
    pub(crate) fn begin(claims: &'a [Claim<L>], judged: &'a mut [Option<Judged>]) -> Self {
        let mut doubts = ArrayVec::new();
        // A lone claim is never undone.
        for claim in claims.iter().filter(|_| claims.len() > 1) {
            if let Some(lockouts) = claim.limiter().engine().lockouts() {
                doubts.push(lockouts.doubt(claim.tag));
            }
        }
        Self { claims, judged, doubts }
    }

    /// Charges each claim that is not charged yet, in `order`. If one is refused, this undoes all
    /// the others, and returns that one's index and its denial.
    #[inline]
    pub(crate) fn charge(
        &mut self,
        order: &Order,
        mut charge_one: impl FnMut(usize, &Claim<L>) -> Judged,
    ) -> Result<(), (usize, Decision)> {
        for index in order.indices() {
            if self.judged[index].is_none() {
                let judged = self.judged[index].insert(charge_one(index, &self.claims[index]));
                if !judged.decision.is_allowed() {
                    let denial = judged.decision;
                    self.undo_where(|_| true);
                    return Err((index, denial));
                }
            }
        }
        Ok(())
    }

    /// As [`charge`](Self::charge), but a refusal leaves every claim with a decision that tells its
    /// balance. Returns whether all were charged.
    #[inline]
    pub(super) fn charge_or_tell(
        mut self,
        order: &Order,
        charge_one: impl FnMut(usize, &Claim<L>) -> Judged,
    ) -> bool {
        let Err((refuser, denial)) = self.charge(order, charge_one) else { return true };
        for (index, claim) in self.claims.iter().enumerate() {
            let decision = if index == refuser { denial } else { claim.costing(0).peek() };
            self.judged[index] = Some(decision.into());
        }
        false
    }

    /// Undoes the charges that `is_unwanted` picks, and returns whether there were any.
    #[cold]
    pub(crate) fn undo_where(&mut self, is_unwanted: impl Fn(&Charge) -> bool) -> bool {
        let mut has_undone = false;
        for (claim, judged) in self.claims.iter().zip(&mut *self.judged) {
            if let Some(charge) = judged.and_then(|it| it.charge).filter(&is_unwanted) {
                claim.undo(&charge);
                (*judged, has_undone) = (None, true);
            }
        }
        self.doubts.iter_mut().for_each(|doubt| doubt.has_undone |= has_undone);
        has_undone
    }
}
