//! What a request asks of one budget, and what it gets.

use alloc::sync::Arc;

use super::Handle;
use crate::engine::algorithm::{Rule, with_meter};
use crate::engine::table::{Cell, Notes, Slot};
use crate::engine::{Host, Snapshot};
use crate::setup::Capability;
use crate::time::Ticks;
use crate::{Algorithm, Decision, Key, Limiter, Outcome};

/// A cost, asked of one key's budget in one limiter.
///
/// A check borrows the limiter, and a request that waits owns a handle on it. On Redis, `limiter` is
/// a limit there and `tag` the name of a key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim<L = Arc<Limiter>, Tag = u64> {
    pub(crate) limiter: L,
    pub(crate) tag: Tag,
    pub(crate) cost: u64,
}

/// What one claim got.
#[derive(Clone, Copy)]
pub(crate) struct Judged {
    pub(crate) decision: Decision,
    /// `None` unless the cost went to the key's own slot, and can be given back.
    pub(crate) charge: Option<Charge>,
}

/// What a refund needs to know of a charge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(super) slot: Slot,
    /// When the charge was made, and when its request is admitted. Only a reservation's differ.
    pub(crate) made_at: Ticks,
    pub(crate) at: Ticks,
    /// The key's word without the charge, and its cell with it.
    pub(crate) found: u64,
    pub(super) left: Cell,
    pub(super) noted: Noted,
    /// The number of quota changes.
    pub(super) changes: u64,
    /// The child of a `fork` has a copy of the charge, which is not its own to give back.
    pub(super) seat: u64,
    /// Set for a reservation: the slot's latest turn before and after it was made.
    pub(super) turn: Option<(Ticks, Ticks)>,
}

/// What a charge reads between its cell and its swap, to tell later what has been given back since.
#[derive(Clone, Copy, Debug)]
pub(super) enum Noted {
    /// Its slot's total of refunds.
    Refunded(u64),
    /// The table's count of voids, which spares a cache miss. It is enough for an undo, which follows
    /// its charge at once.
    Voids(u64),
}

impl From<Decision> for Judged {
    #[inline]
    fn from(decision: Decision) -> Self {
        Self { decision, charge: None }
    }
}

impl Algorithm {
    /// How far settlements have taken a key past its budget. A log drops what its ring cannot hold, so
    /// a full one counts as overdrawn.
    pub(crate) fn overdraft_in(self, peeked: &Decision) -> u64 {
        let is_full_log = self == Self::SlidingWindowLog && peeked.remaining() == 0;
        peeked.overdraft().max(is_full_log.into())
    }
}

impl Noted {
    #[inline(always)]
    pub(super) fn of_slot(limiter: &Limiter, slot: Slot) -> Self {
        Self::Refunded(limiter.table().notes(slot).refunded())
    }

    /// For a plain bucket's charge, which only an undo can take back. A file may be shared with an
    /// earlier release, whose resets show only in the slot's total.
    #[inline(always)]
    pub(super) fn for_an_undo(limiter: &Limiter, slot: Slot) -> Self {
        match limiter.shared.storage.shared_memory() {
            None => Self::Voids(limiter.table().voids()),
            Some(_) => Self::of_slot(limiter, slot),
        }
    }

    /// The most units that can have been refunded since, now that the slot's total is `total`. `None`
    /// if the charge may have been voided.
    pub(super) fn refunded_since(self, limiter: &Limiter, total: u64) -> Option<u64> {
        match self {
            Self::Refunded(then) => Notes::units_between(then, total),
            Self::Voids(then) => (limiter.table().voids() == then).then_some(u64::MAX),
        }
    }
}

impl Charge {
    /// For swapping `next` into the cell of `snapshot`. `noted` and `changes` must be read after
    /// that cell, and before the swap.
    #[inline(always)]
    pub(super) fn of(
        limiter: &Limiter,
        snapshot: &Snapshot<'_>,
        next: u64,
        (noted, changes): (Noted, u64),
    ) -> Self {
        let Snapshot { slot, epoch, state, .. } = *snapshot;
        let (left, seat) = (Cell::live(epoch, next), limiter.seat());
        let (made_at, at, found) = (state.now, state.now, state.word);
        Self { slot, made_at, at, found, left, noted, changes, seat, turn: None }
    }

    /// The charge as a reservation, whose turn is `at`.
    pub(crate) fn for_turn(self, at: Ticks, latest_turns: (Ticks, Ticks)) -> Self {
        Self { at, turn: Some(latest_turns), ..self }
    }

    /// How long after the charge its request is admitted.
    pub(crate) fn delay(&self) -> Ticks {
        self.at - self.made_at
    }
}

impl<L: Handle> Claim<L> {
    #[inline(always)]
    pub(crate) fn new(limiter: L, key: &(impl Key + ?Sized), cost: u64) -> Self {
        Self { tag: limiter.get().hasher.hash(key), limiter, cost }
    }

    #[inline(always)]
    pub(crate) fn limiter(&self) -> &Limiter {
        self.limiter.get()
    }

    /// The same budget, asked for another cost.
    #[inline(always)]
    pub(crate) fn costing(&self, cost: u64) -> Claim<&L> {
        Claim { limiter: &self.limiter, tag: self.tag, cost }
    }

    pub(crate) fn owned(&self) -> Claim {
        Claim { limiter: self.limiter.to_arc(), tag: self.tag, cost: self.cost }
    }

    pub(crate) fn peek(&self) -> Decision {
        self.limiter().engine().peek(self.tag, self.cost)
    }

    /// For a charge that may be settled. An estimate of zero would pass whatever earlier settlements
    /// have cost, so it asks for one unit while the key is overdrawn, locked out or without a slot.
    #[inline]
    pub(crate) fn into_estimate(self) -> Self {
        self.into_estimate_beside(|_| 0)
    }

    /// `booked` gives the units of turns that are charged in advance, which are no overdraft.
    #[inline]
    pub(crate) fn into_estimate_beside(mut self, booked: impl FnOnce(&Self) -> u128) -> Self {
        if self.cost == 0 {
            let peeked = self.costing(1).peek();
            let overdraft = self.limiter().algorithm().overdraft_in(&peeked);
            let is_barred = !peeked.is_allowed() && peeked.outcome() != Outcome::Limited;
            self.cost = (is_barred || u128::from(overdraft) > booked(&self)).into();
        }
        self
    }

    /// A charge that nobody will give back.
    #[inline(always)]
    pub(crate) fn check(&self) -> Decision {
        self.limiter().engine().check(self.tag, self.cost, None)
    }

    /// A check that notes what a refund needs.
    pub(crate) fn charge(&self) -> Judged {
        self.charge_at(None)
    }

    /// [`charge`](Self::charge), as of the request's own time if it has one.
    pub(super) fn charge_at(&self, early: Option<Ticks>) -> Judged {
        match self.limiter().can(Capability::Refunds) {
            true => self.charge_with_spare(0, early).0,
            false => self.limiter().engine().check(self.tag, self.cost, early).into(),
        }
    }

    /// Charges the cost, and `spare` more units if the key has them all. Says how many more it took.
    pub(super) fn charge_with_spare(&self, spare: u64, early: Option<Ticks>) -> (Judged, u64) {
        let (mut charge, mut taken) = (None, 0);
        let decision =
            self.limiter().engine().decide(self.tag, self.cost, early, |snapshot, rule| {
                for spare in [spare, 0] {
                    let units = self.cost.saturating_add(spare);
                    if let Some((next, _)) = with_meter!(rule, |it| snapshot.try_charge(it, units))?
                    {
                        let judged = self.costing(units).commit(&snapshot, rule, next)?;
                        (charge, taken) = (judged.charge, spare);
                        return Some(judged.decision);
                    }
                }
                with_meter!(rule, |meter| snapshot.deny(meter, self.cost))
            });
        (Judged { decision, charge }, taken)
    }

    /// Stores `next`, a word that has the cost in it. `None` if the cell has changed.
    #[inline]
    pub(crate) fn commit(&self, snapshot: &Snapshot<'_>, rule: &Rule, next: u64) -> Option<Judged> {
        let limiter = self.limiter();
        let noted = (Noted::of_slot(limiter, snapshot.slot), limiter.engine().own_changes());
        let decision = with_meter!(rule, |meter| snapshot.admit(meter, self.cost, next))?;
        Some(Judged { decision, charge: Some(Charge::of(limiter, snapshot, next, noted)) })
    }

    /// Charges the cost whatever the key can pay. Also says whether it was charged to the key's slot.
    pub(super) fn force(&self) -> (Decision, bool) {
        let (engine, tag, cost) = (self.limiter().engine(), self.tag, self.cost);
        if cost == 0 {
            return (engine.peek_quota(tag, 0), false);
        }
        // Asked for nothing, a table with floors displaces a key however much it owes. Any other table
        // needs the cost, for its fallback.
        let (asked, mut is_charged) = (if engine.bends() { 0 } else { cost }, false);
        let decision = engine.update(tag, asked, None, |snapshot, rule| {
            with_meter!(rule, |meter| snapshot.overdraw(meter, cost)).inspect(|_| is_charged = true)
        });
        (decision, is_charged)
    }

    /// Makes `change` to the budget, so that it also applies to those who wait for it.
    pub(super) fn amend<T>(&self, change: impl FnOnce() -> T) -> T {
        self.limiter().shared.amend(Some(self.tag), change)
    }
}

#[cfg(all(test, feature = "file", target_os = "linux", not(miri)))]
mod tests {
    use super::*;
    use crate::Quota;

    #[test]
    fn an_undo_in_a_file_sees_a_reset_that_raises_only_the_slots_total() {
        let directory = tempfile::tempdir().unwrap();
        let builder = Limiter::builder(Quota::per_hour(10), 10).adjustable();
        let limiter = Arc::new(builder.mapped(directory.path().join("t")).build().unwrap());
        let slot = Claim::new(&limiter, &"ann", 1).charge().charge.unwrap().slot;
        let (noted, notes) = (Noted::for_an_undo(&limiter, slot), limiter.table().notes(slot));
        assert_eq!(noted.refunded_since(&limiter, notes.refunded()), Some(0));

        notes.add_refund(u64::MAX);
        assert_eq!(noted.refunded_since(&limiter, notes.refunded()), None);
    }
}
