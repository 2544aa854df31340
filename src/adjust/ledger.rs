//! Charges that can be given back, corrected or forced.

use super::Charge;
use crate::{Decision, Error, Key, Limiter};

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
///
/// From a limit on [requests in flight](crate::Quota::in_flight) it is a permit, which is given back
/// whole when it is dropped, refunded or settled.
#[derive(Debug)]
pub struct Receipt {
    pub(crate) limiter: Limiter,
    pub(crate) tag: u64,
    pub(super) cost: u64,
    decision: Decision,
    /// `None` if the key's own budget was not charged.
    pub(crate) charge: Option<Charge>,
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
        if self.cached.rule.reversible().is_none() {
            return Err(Error::new(
                "sliding-window-log cannot refund or force a charge; every other algorithm can",
            ));
        }
        Ok(Ledger(self.clone()))
    }

    pub(crate) fn charge_tag(&self, tag: u64, cost: u64) -> Result<Receipt, Decision> {
        match self.check_refundably(tag, cost) {
            (decision, charge) if decision.is_allowed() => {
                Ok(Receipt::new(self, tag, cost, (decision, charge)))
            }
            (denial, _) => Err(denial),
        }
    }
}

impl Ledger {
    /// [`Limiter::check_n`], with a receipt.
    ///
    /// # Errors
    /// The decision, if it is a denial.
    pub fn charge(&self, key: impl Key, cost: u64) -> Result<Receipt, Decision> {
        self.0.charge_tag(self.0.hasher.hash(&key), cost)
    }

    /// Charges for work already done, even past an empty budget. The key is then denied until the
    /// debt is paid; a window's debt ends with the window.
    ///
    /// The outcome is `Allowed` unless the key is new and gets no slot. One that spills overdraws
    /// its spill cell.
    pub fn force(&self, key: impl Key, cost: u64) -> Decision {
        let tag = self.0.hasher.hash(&key);
        self.0.shared.amend(Some(tag), || self.0.force(tag, cost).0)
    }
}

impl Receipt {
    pub(crate) fn new(
        limiter: &Limiter,
        tag: u64,
        cost: u64,
        (decision, charge): (Decision, Option<Charge>),
    ) -> Self {
        Self { limiter: limiter.clone(), tag, cost, decision, charge }
    }

    /// A receipt for `cost` of these units. The shares must add up to no more than the whole, whose
    /// own `charge` must then be taken away.
    pub(crate) fn share(&self, cost: u64) -> Self {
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

    /// Gives the charge back, and returns how many units that was, rounded up.
    ///
    /// The key ends no better off than if it had never been charged. So nothing comes back that
    /// time has paid off already, nor from an earlier window, nor after a reset.
    pub fn refund(mut self) -> u64 {
        self.give_back(self.cost)
    }

    /// Corrects the charge to `true_cost`, by a refund or a forced charge. A charge to a sliding
    /// window log stays as it is.
    pub fn settle(mut self, true_cost: u64) -> Settlement {
        let true_cost = if self.is_permit() { 0 } else { true_cost };
        let Self { limiter, tag, .. } = &self;
        match true_cost.checked_sub(self.cost) {
            Some(more @ 1..) => {
                let (_, is_charged) =
                    limiter.shared.amend(Some(*tag), || limiter.force(*tag, more));
                Settlement::Charged(if is_charged { more } else { 0 })
            }
            _ => Settlement::Refunded(self.give_back(self.cost - true_cost)),
        }
    }

    pub(super) fn give_back(&mut self, units: u64) -> u64 {
        let Some(charge) = self.charge.take().filter(|_| units > 0) else { return 0 };
        let Self { limiter, tag, cost, .. } = self;
        limiter.shared.amend(Some(*tag), || limiter.refund(*tag, &charge, *cost, units))
    }
}
