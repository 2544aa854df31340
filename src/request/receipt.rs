//! The public views of tickets whose requests have gone ahead.

use super::{Settlement, Ticket};
use crate::Decision;
use crate::decision::ranking::combined;

/// Proof of a charge, good for one refund or settlement. Dropping it keeps the charge.
///
/// From a limit on [requests in flight](crate::Quota::at_once) it is a permit, which is given back
/// whole when it is dropped, refunded or settled.
#[derive(Debug)]
pub struct Receipt(pub(crate) Ticket);

impl Receipt {
    /// The decision that admitted the charge.
    pub fn decision(&self) -> Decision {
        self.0.decision
    }

    /// The units charged.
    pub fn cost(&self) -> u64 {
        self.0.cost()
    }

    /// Gives the charge back, and returns how many units that was, rounded up.
    ///
    /// The key ends no better off than if it had never been charged. So nothing comes back that
    /// time has paid off already, nor from an earlier window, nor after a reset. A sliding window
    /// log gives nothing back.
    pub fn refund(self) -> u64 {
        self.settle(0).refunded()
    }

    /// Corrects the charge to `true_cost`, by a [refund](Self::refund) or a forced charge.
    pub fn settle(mut self, true_cost: u64) -> Settlement {
        self.0.settle_here(true_cost)
    }

    /// Keeps a permit [with a lease](crate::Quota::in_flight) from lapsing for at least another lease.
    /// Most calls write nothing.
    ///
    /// A permit that has lapsed, or that a reset has voided, is taken anew. This returns false if there
    /// is no room for it, and can be tried again. Any other receipt needs no renewal, and returns true.
    pub fn renew(&mut self) -> bool {
        self.0.renew()
    }
}

/// Proof of a charge to several [`Limits`](crate::Limits), good for one refund or settlement.
/// Dropping it keeps the charges, and gives back any [permits](crate::Quota::at_once) among them.
///
/// ```
/// use ratecell::{Limiter, Limits, Quota};
///
/// let requests = Limiter::builder(Quota::per_hour(60), 1_000).adjustable().build()?;
/// let tokens = Limiter::builder(Quota::per_day(10_000), 1_000).adjustable().build()?;
/// let limits = Limits::new([requests, tokens.clone()])?;
///
/// let receipt = limits.charge([(&"ann", 1), (&"acme", 4_000)]).expect("new keys are full");
/// receipt.settle([1, 1_000]);
/// assert_eq!(tokens.peek("acme").remaining(), 9_000);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Debug)]
pub struct JointReceipt<const N: usize>(pub(crate) [Receipt; N]);

impl<const N: usize> JointReceipt<N> {
    /// The decision that admitted the charge.
    pub fn decision(&self) -> Decision {
        combined(self.0.iter().map(|receipt| &receipt.0.decision))
    }

    /// Each limit's part, with its own decision and cost.
    pub fn receipts(&self) -> &[Receipt; N] {
        &self.0
    }

    /// Takes it apart, to settle each limit at a time of its own.
    pub fn into_receipts(self) -> [Receipt; N] {
        self.0
    }

    /// [Renews](Receipt::renew) its permits, and returns whether it still has them all.
    pub fn renew(&mut self) -> bool {
        self.0.iter_mut().fold(true, |all, receipt| receipt.renew() & all)
    }

    /// [Refunds](Receipt::refund) every limit, and returns how many units each got back.
    pub fn refund(self) -> [u64; N] {
        self.0.map(Receipt::refund)
    }

    /// [Settles](Receipt::settle) each limit to the true cost at its index. A permit is given
    /// back, whatever stands there.
    pub fn settle(mut self, true_costs: [u64; N]) -> [Settlement; N] {
        core::array::from_fn(|index| self.0[index].0.settle_here(true_costs[index]))
    }
}
