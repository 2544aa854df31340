//! Charges that can be given back, corrected or forced.

use alloc::sync::Arc;

use super::{Claim, Receipt, Ticket};
use crate::setup::Capability;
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
pub struct Ledger(Arc<Limiter>);

impl Limiter {
    /// The handle for refunds, settlements and forced charges.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable), or is a sliding window log.
    pub fn ledger(&self) -> Result<Ledger, Error> {
        self.require_adjustable("a refund")?;
        self.algorithm().require(Capability::Refunds)?;
        Ok(Ledger(Arc::new(self.clone())))
    }
}

impl Ledger {
    /// [`Limiter::check_n`], with a receipt. A cost of zero is an estimate like any other, so it is
    /// denied while the key has an [overdraft](Decision::overdraft).
    ///
    /// # Errors
    /// The decision, if it is a denial.
    pub fn charge(&self, key: impl Key, cost: u64) -> Result<Receipt, Decision> {
        let claim = Claim::new(&self.0, &key, cost).into_estimate();
        Ticket::if_admitted(&claim, claim.charge()).map(Receipt)
    }

    /// Charges for work already done, even past an empty budget. The key is then denied until the
    /// debt is paid; a window's debt ends with the window.
    ///
    /// The outcome is `Allowed` unless the key is new and gets no slot. Under the default
    /// [`WhenFull`](crate::WhenFull), it displaces another key even where a check could not.
    ///
    /// Work that is done is not [in flight](crate::Quota::at_once), so it takes no permit.
    pub fn force(&self, key: impl Key, cost: u64) -> Decision {
        let cost = if self.0.can(Capability::Permits) { 0 } else { cost };
        let claim = Claim::new(&self.0, &key, cost);
        claim.amend(|| claim.force().0)
    }
}
