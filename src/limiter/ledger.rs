//! Charges that can be given back, corrected or forced.

use super::Limiter;
use super::check::Spent;
use super::visit::{FirstTime, Visit};
use crate::algorithm::{Rule, with_meter};
use crate::time::{self, MAX_WORD, Ticks};
use crate::{Decision, Error, Key};

/// Charges with a [`Receipt`], and forces charges, on the limiter that it came from.
///
/// ```
/// use ratecell::{Limiter, Quota, Settlement};
///
/// let tokens = Limiter::builder(Quota::per_day(10_000), 1_000).adjustable().build()?;
/// let ledger = tokens.ledger()?;
///
/// let receipt = ledger.charge("ann", 4_000).expect("a new key is full");
/// assert_eq!(receipt.settle(1_000), Settlement::Refunded(3_000));
/// assert_eq!(tokens.peek("ann").remaining(), 9_000);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ledger(Limiter);

/// Proof of a charge, good for one refund or settlement. Dropping it keeps the charge.
#[derive(Debug)]
pub struct Receipt {
    pub(super) limiter: Limiter,
    pub(super) tag: u64,
    cost: u64,
    decision: Decision,
    /// `None` if the key's own budget was not charged.
    charged_at: Option<Ticks>,
}

/// What [`Receipt::settle`] moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The true cost was no more than the estimate, and so many units went back.
    Refunded(u64),
    /// The true cost was more, and so many further units were charged.
    Charged(u64),
}

impl Limiter {
    /// The handle for refunds, settlements and forced charges.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable), or is a sliding window log.
    pub fn ledger(&self) -> Result<Ledger, Error> {
        self.require_adjustable("a refund")?;
        if self.rule.reversible().is_none() {
            return Err(Error::new(
                "sliding-window-log cannot refund or force a charge; every other algorithm can",
            ));
        }
        Ok(Ledger(self.clone()))
    }

    fn give_back(&self, tag: u64, cost: u64, charged_at: Ticks) -> u64 {
        let refund = |visit: Visit<'_>| {
            let Some(meter) = visit.rule.reversible() else { return Some(0) };
            let (next, given) = meter.refund(visit.site.state, cost, charged_at);
            self.lower(visit, next).map(|()| given)
        };
        self.visit_if_present(tag, FirstTime::After, refund).unwrap_or(0)
    }

    /// Takes back a charge whose request was denied after all.
    pub(super) fn undo(&self, tag: u64, cost: u64, charged_at: Ticks, admission: Decision) {
        let paid_at = charged_at + time::ticks(admission.reset_after());
        self.visit_if_present(tag, FirstTime::After, |visit| {
            let Some(meter) = visit.rule.reversible() else { return Some(()) };
            let next = meter.undo(visit.site.state, cost, charged_at, paid_at);
            self.lower(visit, next)
        });
    }

    fn force(&self, tag: u64, cost: u64) -> Spent {
        if cost == 0 {
            return (self.look(tag, 0), None);
        }
        let result = self.visit(tag, FirstTime::After, |Visit { site, rule, .. }| {
            let meter = rule.reversible().expect("a ledger's algorithm is reversible");
            let next = meter.overdraw(site.state, cost).min(MAX_WORD);
            Some((with_meter!(rule, |meter| site.admit(meter, cost, next))?, Some(site.state.now)))
        });
        result.unwrap_or_else(|why| (self.decide_unplaced(why, cost, true), None))
    }
}

impl Ledger {
    /// [`Limiter::check_n`], with a receipt.
    ///
    /// # Errors
    /// The decision, if it is a denial.
    pub fn charge(&self, key: impl Key, cost: u64) -> Result<Receipt, Decision> {
        let Self(limiter) = self;
        let tag = limiter.hasher.hash(&key);
        match limiter.spend_unless_locked_out(tag, cost) {
            spent if spent.0.is_allowed() => Ok(Receipt::new(limiter, tag, cost, spent)),
            (denial, _) => Err(denial),
        }
    }

    /// Charges for work already done, even past an empty budget. The key is then denied until the
    /// debt is paid; a window's debt ends with the window.
    ///
    /// The outcome is `Allowed` unless the key is new and gets no slot.
    pub fn force(&self, key: impl Key, cost: u64) -> Decision {
        self.0.force(self.0.hasher.hash(&key), cost).0
    }
}

impl Receipt {
    pub(super) fn new(
        limiter: &Limiter,
        tag: u64,
        cost: u64,
        (decision, charged_at): Spent,
    ) -> Self {
        Self { limiter: limiter.clone(), tag, cost, decision, charged_at }
    }

    /// A receipt for `cost` of these units. The shares must add up to no more than the whole.
    pub(super) fn share(&self, cost: u64) -> Self {
        Self { limiter: self.limiter.clone(), cost, ..*self }
    }

    /// The decision that admitted the charge.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The units charged.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Gives the charge back, and returns how many units that was: no more than fill the bucket,
    /// and none from an earlier window.
    pub fn refund(self) -> u64 {
        self.give_back(self.cost)
    }

    /// Corrects the charge to `true_cost`, by a refund or a forced charge.
    pub fn settle(self, true_cost: u64) -> Settlement {
        match true_cost.checked_sub(self.cost) {
            Some(more @ 1..) => {
                Settlement::Charged(self.limiter.force(self.tag, more).1.map_or(0, |_| more))
            }
            _ => Settlement::Refunded(self.give_back(self.cost - true_cost)),
        }
    }

    fn give_back(&self, units: u64) -> u64 {
        match self.charged_at {
            Some(charged_at) if units > 0 => self.limiter.give_back(self.tag, units, charged_at),
            _ => 0,
        }
    }
}
