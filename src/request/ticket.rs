//! A charge that somebody holds, to put it right later.

use core::fmt;
#[cfg(feature = "redis")]
use core::panic::AssertUnwindSafe;

#[cfg(any(feature = "file", feature = "tower"))]
use super::keeper::Kept;
use super::{Charge, Claim, Handle, Judged, Order};
use crate::Decision;
#[cfg(feature = "policy")]
use crate::adjust::succession::Heirs;
use crate::setup::Capability;
use crate::time::Ticks;

/// One claim's charge, good for one settlement. Receipts, reservations, permits and bills are all
/// tickets, and differ in what their drop does.
pub(crate) struct Ticket {
    pub(crate) decision: Decision,
    pub(crate) on_drop: OnDrop,
    /// For a request that has waited: when its turn came.
    turn: Ticks,
    place: Place,
    /// Set while a permit is renewed for its holder. The charge in `place` is then out of date.
    #[cfg(any(feature = "file", feature = "tower"))]
    kept: Option<Kept>,
}

/// What becomes of a ticket that is dropped unsettled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OnDrop {
    /// The charge stands, as a receipt's does.
    Keep,
    /// It is settled to this cost: zero for a permit, or what a stream has sent so far.
    Settle(u64),
    /// Its request has not gone ahead yet, so the charge is undone, as a reservation's is.
    Undo,
}

/// Where the charge went.
enum Place {
    Table {
        claim: Claim,
        charge: Option<Charge>,
        /// A reload may replace the table. A higher cost then reaches the new table too, and a refund
        /// stays behind, which errs on the side of the limit.
        #[cfg(feature = "policy")]
        heirs: Option<Heirs>,
    },
    /// With the cost. The charge is only ever consumed, so no panic can leave it half changed.
    #[cfg(feature = "redis")]
    Remote(AssertUnwindSafe<Box<dyn RemoteCharge>>, u64),
    /// Nothing is left to put right. It has the cost.
    Nowhere(u64),
}

/// A charge that a shared store keeps, or its outage policy.
#[cfg(feature = "redis")]
pub(crate) trait RemoteCharge: Send + Sync {
    /// Sends the correction from `cost` to `true_cost`.
    fn settle(self: Box<Self>, cost: u64, true_cost: u64) -> Confirmation;

    /// The charge of `cost` of its units.
    fn share(&self, cost: u64) -> Box<dyn RemoteCharge>;
}

/// Ends when a store has answered. Dropping it cancels nothing.
#[cfg(any(feature = "policy", feature = "redis"))]
pub(crate) type Confirmation =
    core::pin::Pin<Box<dyn Future<Output = Result<Settlement, crate::Error>> + Send + Sync>>;

/// How far a settlement has come.
#[cfg(any(feature = "policy", feature = "redis"))]
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(crate) enum Settled {
    Here(Settlement),
    Sent(Confirmation),
}

/// What [`Receipt::settle`](crate::Receipt::settle) moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The true cost was no more than the estimate, and so many units went back.
    Refunded(u64),
    /// The true cost was more, and so many further units were charged.
    Charged(u64),
}

impl Settlement {
    pub(crate) fn refunded(self) -> u64 {
        if let Self::Refunded(units) = self { units } else { 0 }
    }
}

impl Ticket {
    fn at(place: Place, decision: Decision) -> Self {
        Self {
            decision,
            on_drop: OnDrop::Keep,
            turn: 0,
            place,
            #[cfg(any(feature = "file", feature = "tower"))]
            kept: None,
        }
    }

    /// For a claim that `judged` admits.
    pub(crate) fn new(claim: Claim, Judged { decision, charge }: Judged) -> Self {
        let place = Place::Table {
            claim,
            charge,
            #[cfg(feature = "policy")]
            heirs: None,
        };
        #[cfg_attr(not(feature = "file"), allow(unused_mut))]
        let mut ticket = Self::at(place, decision).going_ahead();
        #[cfg(feature = "file")]
        if ticket.is_permit()
            && ticket.in_table().is_some_and(|(it, _)| it.limiter.quota().has_lasting_permits())
        {
            ticket.keep_renewed();
        }
        ticket
    }

    /// If it is a permit that could lapse, renews it for as long as this ticket lives.
    #[cfg(any(feature = "file", feature = "tower"))]
    pub(crate) fn keep_renewed(&mut self) {
        if let Place::Table { claim, charge: charge @ Some(_), .. } = &self.place
            && matches!(claim.limiter.cached.rule, crate::engine::algorithm::Rule::InFlight(_))
        {
            self.kept.get_or_insert_with(|| Kept::new(claim.clone(), *charge));
        }
    }

    /// Ends the renewals, and brings the charge up to date.
    fn stop_renewals(&mut self) {
        #[cfg(any(feature = "file", feature = "tower"))]
        if let (Some(kept), Place::Table { charge, .. }) = (self.kept.take(), &mut self.place) {
            *charge = kept.end();
        }
    }

    /// For a turn that has come. If its request never learns of it, it is refunded.
    pub(crate) fn due(mut self) -> Self {
        if let Some((claim, charge)) = self.in_table() {
            self.turn = charge.map_or_else(|| claim.limiter.shared.timeline.now(), |it| it.at);
        }
        self.dropping_as(OnDrop::Settle(0))
    }

    /// Whether the turn of a request's [due](Self::due) tickets came more than `grace` ago.
    ///
    /// A window may not refund a turn by then, and the request would lose a whole period. So there it
    /// has a hundredth of the period, if that is longer. A permit does not go stale.
    pub(crate) fn are_stale(tickets: &[Self], grace: Ticks) -> bool {
        let rates = tickets.iter().filter(|ticket| ticket.cost() > 0 && !ticket.is_permit());
        let times = rates.filter_map(|ticket| {
            let limiter = &ticket.in_table()?.0.limiter;
            let in_window =
                (!limiter.can(Capability::Turns)).then(|| limiter.quota().period() / 100);
            let late = limiter.shared.timeline.now().saturating_sub(ticket.turn);
            Some((late, in_window.map_or(grace, |it| crate::time::ticks(it).max(grace))))
        });
        // The turn is the latest of the limits' own, and the strictest limit sets the grace.
        let least = times.reduce(|(late, grace), other| (late.min(other.0), grace.min(other.1)));
        least.is_some_and(|(late, grace)| late > grace)
    }

    /// The ticket, or the denial.
    pub(crate) fn if_admitted(
        claim: &Claim<impl Handle>,
        judged: Judged,
    ) -> Result<Self, Decision> {
        if judged.decision.is_allowed() {
            Ok(Self::new(claim.owned(), judged))
        } else {
            Err(judged.decision)
        }
    }

    /// For an admission by a shared store, or with `None` by nobody that keeps count.
    #[cfg(feature = "redis")]
    pub(crate) fn remote(
        decision: Decision,
        cost: u64,
        charge: Option<Box<dyn RemoteCharge>>,
    ) -> Self {
        let place =
            charge.map_or(Place::Nowhere(cost), |it| Place::Remote(AssertUnwindSafe(it), cost));
        Self::at(place, decision)
    }

    #[cfg(feature = "policy")]
    pub(crate) fn with_heirs(mut self, new_heirs: Heirs) -> Self {
        if let Place::Table { heirs, .. } = &mut self.place {
            *heirs = Some(new_heirs);
        }
        self
    }

    pub(crate) fn dropping_as(mut self, on_drop: OnDrop) -> Self {
        self.on_drop = on_drop;
        self
    }

    /// For a request that goes ahead: a drop now keeps the charge, and gives back only a permit.
    pub(crate) fn going_ahead(self) -> Self {
        let on_drop = if self.is_permit() { OnDrop::Settle(0) } else { OnDrop::Keep };
        self.dropping_as(on_drop)
    }

    pub(crate) fn cost(&self) -> u64 {
        match &self.place {
            Place::Table { claim, .. } => claim.cost,
            #[cfg(feature = "redis")]
            Place::Remote(_, cost) => *cost,
            Place::Nowhere(cost) => *cost,
        }
    }

    /// The claim and its charge, while they are open in a table of this process.
    pub(crate) fn in_table(&self) -> Option<(&Claim, Option<&Charge>)> {
        let Place::Table { claim, charge, .. } = &self.place else { return None };
        Some((claim, charge.as_ref()))
    }

    pub(crate) fn is_permit(&self) -> bool {
        self.in_table().is_some_and(|(claim, _)| claim.limiter.can(Capability::Permits))
    }

    /// Returns false if it is a permit that has lapsed, and there is no room to take it anew.
    pub(crate) fn renew(&mut self) -> bool {
        let Place::Table { claim, charge, .. } = &mut self.place else { return true };
        #[cfg(any(feature = "file", feature = "tower"))]
        if let Some(kept) = &self.kept {
            return kept.with_charge(|charge| claim.renew(charge)).unwrap_or(false);
        }
        claim.renew(charge)
    }

    /// Undoes [`Order::merge`]: each claim gets a ticket for its own cost in `costs`.
    pub(crate) fn split(tickets: &mut [Self], order: &Order, costs: &[u64]) {
        for (index, payer) in order.merged() {
            tickets[payer].stop_renewals();
            tickets[index] = tickets[payer].share(costs[index]);
            let rest = tickets[payer].share(tickets[payer].cost() - costs[index]);
            core::mem::replace(&mut tickets[payer], rest).on_drop = OnDrop::Keep;
        }
    }

    /// A ticket for `cost` of this one's units. The shares must add up to no more than the whole,
    /// which must then not be settled.
    pub(crate) fn share(&self, cost: u64) -> Self {
        let Self { decision, on_drop, turn, .. } = *self;
        let mut share = match &self.place {
            Place::Table { claim, charge, .. } => {
                Self::new(claim.costing(cost).owned(), Judged { decision, charge: *charge })
            }
            #[cfg(feature = "redis")]
            Place::Remote(charge, _) => Self::remote(decision, cost, Some(charge.share(cost))),
            Place::Nowhere(_) => Self::at(Place::Nowhere(cost), decision),
        };
        (share.on_drop, share.turn) = (on_drop, turn);
        share
    }

    /// Corrects the charge to `true_cost`, wherever it is kept.
    #[cfg(any(feature = "policy", feature = "redis"))]
    pub(crate) fn settle(&mut self, true_cost: u64) -> Settled {
        #[cfg(feature = "redis")]
        if matches!(self.place, Place::Remote(_, cost) if cost != true_cost)
            && let Place::Remote(charge, cost) = self.close()
        {
            return Settled::Sent(charge.0.settle(cost, true_cost));
        }
        Settled::Here(self.settle_here(true_cost))
    }

    /// Corrects a charge to a table of this process, by a refund or a forced charge. A permit is
    /// given back whole, whatever the cost.
    pub(crate) fn settle_here(&mut self, true_cost: u64) -> Settlement {
        let true_cost = if self.is_permit() { 0 } else { true_cost };
        let (cost, place) = (self.cost(), self.close());
        match place {
            Place::Table { claim, charge: Some(charge), .. } if true_cost < cost => {
                Settlement::Refunded(claim.amend(|| claim.refund(&charge, cost - true_cost)))
            }
            Place::Table {
                claim,
                #[cfg(feature = "policy")]
                heirs,
                ..
            } if true_cost > cost => {
                let rest = claim.costing(true_cost - cost);
                if !rest.amend(|| rest.force()).1 {
                    return Settlement::Charged(0);
                }
                #[cfg(feature = "policy")]
                for limiter in heirs.iter().flat_map(Heirs::limiters) {
                    let _ = Claim { limiter, tag: rest.tag, cost: rest.cost }.force();
                }
                Settlement::Charged(rest.cost)
            }
            _ if true_cost > cost => Settlement::Charged(0),
            _ => Settlement::Refunded(0),
        }
    }

    /// Takes the charge out, so that it is settled only once.
    fn close(&mut self) -> Place {
        self.stop_renewals();
        let nowhere = Place::Nowhere(self.cost());
        core::mem::replace(&mut self.place, nowhere)
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        let true_cost = match (self.on_drop, self.in_table()) {
            (OnDrop::Keep, _) => return,
            (OnDrop::Undo, Some((claim, Some(charge)))) if charge.turn.is_some() => {
                return claim.undo(charge);
            }
            (OnDrop::Undo, _) => 0,
            (OnDrop::Settle(true_cost), _) => true_cost,
        };
        #[cfg(feature = "redis")]
        self.settle(true_cost);
        #[cfg(not(feature = "redis"))]
        self.settle_here(true_cost);
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("cost", &self.cost())
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
