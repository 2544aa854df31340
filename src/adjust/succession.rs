//! How charges outlast the replacement of a table.
//!
//! A reload builds an *heir* and copies the debts into it while checks go on, and a check that
//! began under the old policy may charge the old table at any later time. No such charge is lost:
//!
//! - the reload names the heir, fences, and then copies;
//! - a check charges the old table, fences, and then charges the heir too if one is named.
//!
//! The two SeqCst fences are ordered one way or the other, so the copy sees the charge or the check
//! sees the heir. If both do, that one request counts twice, which errs on the side of the limit.
//!
//! A table does not keep its heirs alive. One that is gone has been copied to the next, so a late
//! check skips it.

use std::sync::{Arc, OnceLock, Weak};

use crate::platform::sync::{AtomicBool, Ordering, fence, fence_after_swap};
use crate::{Decision, Limiter};

/// One of the tables that a limit has in turn.
#[derive(Clone)]
pub(crate) struct Generation {
    pub(crate) limiter: Arc<Limiter>,
    link: Arc<Link>,
    /// Keeps the weak handle in `link` alive after `catch_up` has replaced `limiter`.
    _first: Arc<Limiter>,
}

struct Link {
    limiter: Weak<Limiter>,
    /// Set after `heir`. The protocol rests on this and not on what a `OnceLock` does inside.
    has_heir: AtomicBool,
    heir: OnceLock<Arc<Link>>,
}

/// The tables that have replaced one table so far, or will.
pub(crate) struct Heirs {
    link: Arc<Link>,
    billing_day: Option<u8>,
}

impl Heirs {
    /// Call it after a forced charge to the replaced table. These tables must get that charge too.
    pub(crate) fn limiters(&self) -> impl Iterator<Item = Arc<Limiter>> {
        let links = std::iter::successors(self.link.heir(), |link| link.heir());
        links.filter_map(|link| {
            let limiter = link.limiter.upgrade()?;
            Some(limiter.billed_on(self.billing_day).map_or(limiter, Arc::new))
        })
    }
}

impl Generation {
    pub(crate) fn new(limiter: Limiter) -> Self {
        let (limiter, has_heir) = (Arc::new(limiter), AtomicBool::new(false));
        let link = Link { limiter: Arc::downgrade(&limiter), has_heir, heir: OnceLock::new() };
        Self { _first: Arc::clone(&limiter), limiter, link: Arc::new(link) }
    }

    /// Puts the handle under the quota now in force, so that its checks take the usual path.
    pub(crate) fn catch_up(&mut self) {
        if !self.limiter.engine().is_up_to_date() {
            self.limiter = Arc::new(self.limiter.caught_up());
        }
    }

    /// Call it after each charge to `limiter`. It charges the tables that have replaced that one, and
    /// returns the decision that stands.
    #[inline(always)]
    pub(crate) fn pass_on(
        &self,
        tag: u64,
        cost: u64,
        billing_day: Option<u8>,
        decision: Decision,
    ) -> Decision {
        if decision.is_allowed()
            && let Some(heir) = self.link.heir()
            && let Some(latest) = charge_heirs(heir, tag, cost, billing_day)
        {
            return latest.rebuilt(cost);
        }
        decision
    }

    /// For a ticket, whose charge may be raised after this table has been replaced.
    pub(crate) fn heirs(&self, billing_day: Option<u8>) -> Heirs {
        Heirs { link: Arc::clone(&self.link), billing_day }
    }

    /// `heir` must hash keys as this table does. Reloads take turns, so a table gets one heir.
    /// Returns whether the heir had room for all the debts.
    pub(crate) fn hand_over_to(&self, heir: &Self) -> bool {
        // A permit that was passed on would never be given back.
        if self.limiter.quota().is_in_flight() || heir.limiter.quota().is_in_flight() {
            return true;
        }
        self.link.heir.get_or_init(|| Arc::clone(&heir.link));
        // Release: pairs with the load in `Link::heir`, which then finds the heir.
        self.link.has_heir.store(true, Ordering::Release);
        fence(Ordering::SeqCst); // Pairs with the check's fence.
        self.limiter.pass_debts_to(&heir.limiter)
    }
}

/// The decision of the last heir, or of the first to deny. `None` if all are gone.
#[cold]
#[inline(never)]
fn charge_heirs(first: &Link, tag: u64, cost: u64, billing_day: Option<u8>) -> Option<Decision> {
    let (mut next, mut latest) = (Some(first), None::<Decision>);
    while let Some(link) = next.filter(|_| latest.is_none_or(|it| it.is_allowed())) {
        if let Some(limiter) = link.limiter.upgrade() {
            let billed = limiter.billed_on(billing_day);
            latest = Some(billed.as_ref().unwrap_or(&limiter).engine().check(tag, cost, None));
        }
        next = link.heir();
    }
    latest
}

impl Link {
    #[inline]
    fn heir(&self) -> Option<&Self> {
        // It also acquires the drop of a table that is gone, and so the naming of its heir.
        fence_after_swap(); // Pairs with the reload's fence.
        // Acquire: pairs with the store in `hand_over_to`.
        if self.has_heir.load(Ordering::Acquire) { self.heir.get().map(Arc::as_ref) } else { None }
    }
}

/// In a loop, since the links behind a verdict that was kept for long could overflow the stack.
impl Drop for Link {
    fn drop(&mut self) {
        let mut next = self.heir.take();
        while let Some(mut link) = next.and_then(Arc::into_inner) {
            next = link.heir.take();
        }
    }
}
