//! Charging a request's claims, all or none.
//!
//! 1. Look at every claim, and work out the word that would charge it. An ordinary denial ends here.
//!    It has written nothing, and knows the longest wait.
//! 2. Swap the words in, in the agreed [`Order`]. A claim whose cell has changed is judged again.
//! 3. If that refuses it, undo the charges made so far.
//!
//! Between steps 2 and 3 a charge can deny other requests. `engine/doubts.rs` keeps such a denial from
//! counting towards a lockout.

use arrayvec::ArrayVec;

use super::claim::Noted;
use super::step::Step;
use super::{Blocks, Charge, Claim, Handle, Judged, MAX_LIMITS, Order, PerLimit};
use crate::clock::CounterReading;
use crate::engine::algorithm::{Meter, Rule, with_meter};
use crate::engine::table::Cell;
use crate::engine::{Doubt, Lockouts, unspent};
use crate::time::Ticks;
use crate::{Decision, Limiter};

/// What only some requests have.
#[derive(Default)]
pub(crate) struct Extras<'a> {
    /// The index of a claim that these blocks pay for. It must be the last in order.
    pub(crate) blocks: Option<(usize, &'a Blocks)>,
    /// A policy's bans and the client's tag there, if the request's denial would count towards one.
    pub(crate) bans: Option<&'a (Lockouts<'a, Limiter>, u64)>,
    /// For each claim, the request's own time on that limiter's timeline.
    pub(crate) dates: Option<&'a [Ticks]>,
}

/// Charges every claim or none, and returns whether it charged them.
///
/// `judged` gets what each claim got. After a denial, a limit that had room says so, and tells its
/// balance without the charge.
pub(crate) fn charge_all<L: Handle>(
    claims: &[Claim<L>],
    order: &Order,
    extras: Extras<'_>,
    judged: &mut [Option<Judged>],
) -> bool {
    if !order.merges() {
        return charge_merged(claims, order, extras, judged);
    }
    let mut merged = PerLimit::from_iter(claims.iter().map(|claim| claim.costing(claim.cost)));
    order.merge(&mut merged);
    let is_admitted = charge_merged(&merged, order, extras, judged);
    order.merged().for_each(|(index, payer)| judged[index] = judged[payer]);
    is_admitted
}

fn charge_merged<L: Handle>(
    claims: &[Claim<L>],
    order: &Order,
    Extras { blocks, bans, dates }: Extras<'_>,
    judged: &mut [Option<Judged>],
) -> bool {
    let blocks_at = |index: usize| blocks.filter(|(at, _)| *at == index).map(|(_, blocks)| blocks);
    let date_of = |index: usize| dates.map(|dates| dates[index]);
    let (mut reading, mut steps, mut has_room) =
        (CounterReading::default(), [None; MAX_LIMITS], true);
    for (index, claim) in claims.iter().enumerate() {
        if blocks_at(index).is_none() {
            steps[index] = work_out(claim, date_of(index), &mut reading);
        }
        if steps[index].is_none() {
            let peeked = match blocks_at(index) {
                Some(blocks) => blocks.peek_n(claim.cost),
                None => claim.limiter().engine().counting_denials(claim.tag, || claim.peek()),
            };
            has_room &= peeked.is_allowed();
            judged[index] = Some(peeked.into());
        }
    }
    if !has_room {
        for ((claim, step), judged) in claims.iter().zip(&steps).zip(judged) {
            if let Some(step) = step {
                let (limiter, state) = (claim.limiter(), step.snapshot(claim.limiter()).state);
                with_meter!(&limiter.cached.rule, |it| *judged =
                    Some(unspent(it, state, claim.cost).into()));
            }
        }
        return false;
    }
    let mut charging = Charging::begin(claims, judged);
    charging.judged[..claims.len()].iter_mut().for_each(|peeked| *peeked = None);
    charging.raise_doubts();
    if let Some((bans, tag)) = bans {
        charging.doubts.push(bans.doubt(*tag));
    }
    charging.charge_or_tell(order, |index, claim, judged| match (&steps[index], blocks_at(index)) {
        (Some(step), _) if step.swap() => step.record(claim.limiter(), claim.cost, judged),
        (_, Some(blocks)) => *judged = Some(blocks.check_n(claim.cost).into()),
        _ => *judged = Some(claim.charge_at(date_of(index))),
    })
}

/// `None` proves nothing: the key may be new or lack the units, or its rule may need a ring.
///
/// `date` and `reading` may be from before the cell is read, since a step only ever admits.
#[inline(always)]
fn work_out<'a>(
    claim: &'a Claim<impl Handle>,
    date: Option<Ticks>,
    reading: &mut CounterReading,
) -> Option<Step<'a>> {
    let limiter = claim.limiter();
    let found = limiter.engine().find_under_cached_rule(claim.tag)?;
    with_meter!(&limiter.cached.rule, |meter| {
        if meter.ring_words() > 0 || !meter.can_hold(claim.cost) {
            return None;
        }
        let step = Step {
            now: if let Some(date) = date {
                date
            } else {
                limiter.shared.timeline.early_now(reading)
            },
            ..Step::at(found, Noted::of_slot(limiter, found.slot))
        };
        let (next, _) = meter.charge(step.snapshot(limiter).state, claim.cost)?;
        Some(Step { next: Cell::live(limiter.cached.epoch, next), ..step })
    })
}

/// Steps 2 and 3: a request whose charges may yet be undone.
pub(crate) struct Charging<'a, L> {
    claims: &'a [Claim<L>],
    /// `None` for each claim that is not charged.
    judged: &'a mut [Option<Judged>],
    /// One for each limit with a lockout, and one for a policy's bans.
    doubts: ArrayVec<Doubt<'a>, { MAX_LIMITS + 1 }>,
}

impl<'a, L: Handle> Charging<'a, L> {
    #[inline]
    pub(crate) fn begin(claims: &'a [Claim<L>], judged: &'a mut [Option<Judged>]) -> Self {
        Self { claims, judged, doubts: ArrayVec::new() }
    }

    /// Call it before the first charge. A lone claim is never undone, and needs no doubt. The
    /// request's own doubts also keep a denial that it meets from here on from counting.
    #[inline]
    pub(crate) fn raise_doubts(&mut self) {
        for claim in self.claims.iter().filter(|_| self.claims.len() > 1) {
            if let Some(lockouts) = claim.limiter().engine().lockouts() {
                self.doubts.push(lockouts.doubt(claim.tag));
            }
        }
    }

    /// Charges each claim that is not charged yet, in `order`. If one is refused, this undoes all
    /// the others, and returns that one's index and its denial.
    ///
    /// `charge_one` writes what the claim got in place, since that is slow to copy.
    #[inline]
    pub(crate) fn charge(
        &mut self,
        order: &Order,
        mut charge_one: impl FnMut(usize, &Claim<L>, &mut Option<Judged>),
    ) -> Result<(), (usize, Decision)> {
        for index in order.indices() {
            if self.judged[index].is_none() {
                charge_one(index, &self.claims[index], &mut self.judged[index]);
                if let Some(judged) = &self.judged[index]
                    && !judged.decision.is_allowed()
                {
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
        &mut self,
        order: &Order,
        charge_one: impl FnMut(usize, &Claim<L>, &mut Option<Judged>),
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
