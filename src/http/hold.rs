//! Requests that a leaky bucket holds back. Each keeps a connection open, so they are bounded.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Sleep;
use crate::policy::Bill;
use crate::policy::config::DEFAULT_MAX_HOLD;
use crate::{Clock, Decision, Outcome, time};

pub(super) struct Holds {
    /// `None` if that is left to a policy.
    pub(super) longest: Option<Duration>,
    pub(super) most: usize,
    /// Each held request has a clone, so the reference count is one more than their number.
    places: Arc<()>,
}

pub(super) struct Hold {
    pub(super) delay: Duration,
    clock: Clock,
    /// Taken out when the request goes ahead.
    pub(super) bill: Bill,
    _place: Arc<()>,
}

impl Hold {
    pub(super) fn sleep(&self) -> Sleep {
        self.clock.sleep(self.delay)
    }
}

/// A request whose client hangs up while it is held gives its turn back.
impl Drop for Hold {
    fn drop(&mut self) {
        self.bill.refund();
    }
}

impl Holds {
    pub(super) fn new(is_policy: bool) -> Self {
        let longest = (!is_policy).then_some(DEFAULT_MAX_HOLD);
        Self { longest, most: usize::MAX, places: Arc::new(()) }
    }

    /// A place for a request that `decision` admits after `delay`, or the denial in its stead.
    #[allow(clippy::result_large_err, reason = "a decision is a plain value everywhere")]
    pub(super) fn admit(
        &self,
        decision: &Decision,
        delay: Duration,
        policy_most: Option<usize>,
        clock: &Clock,
    ) -> Result<Hold, Decision> {
        let place = Arc::clone(&self.places);
        // Counted after the place is taken, so that racing requests cannot pass the bound together.
        let held = Arc::strong_count(&place) - 1;
        if let Some(denial) = self.objection(decision, delay, held, policy_most) {
            return Err(denial);
        }
        Ok(Hold { delay, clock: clock.clone(), bill: Bill::default(), _place: place })
    }

    /// What [`admit`](Self::admit) would refuse with, for a request that is not charged yet.
    pub(super) fn foresee(&self, peek: &Decision) -> Option<Decision> {
        let is_held = peek.is_allowed() && !peek.delay().is_zero();
        let held = Arc::strong_count(&self.places);
        is_held.then(|| self.objection(peek, peek.delay(), held, None)).flatten()
    }

    fn objection(
        &self,
        decision: &Decision,
        delay: Duration,
        held: usize,
        policy_most: Option<usize>,
    ) -> Option<Decision> {
        let denial = |outcome, wait| Decision::barred(outcome, decision.limit(), time::ticks(wait));
        if let Some(longest) = self.longest.filter(|&longest| delay > longest) {
            return Some(denial(Outcome::Limited, delay - longest));
        }
        // After its delay, the request passes with no need of a place.
        let most = self.most.min(policy_most.unwrap_or(usize::MAX));
        (held > most).then(|| denial(Outcome::Unavailable, delay))
    }
}
