//! Tickets with several holders, such as the clones of a verdict or a bill.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Confirmation, Settled, Ticket};

/// Each ticket has `Terms` that say when it is settled. Any holder can settle it, and the last
/// holder's drop is the ticket's.
#[derive(Debug)]
pub(crate) struct SharedTickets<Terms = ()>(Arc<Mutex<Vec<(Ticket, Terms)>>>);

impl<Terms> Clone for SharedTickets<Terms> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Terms> SharedTickets<Terms> {
    /// `None` if there are no tickets.
    #[inline]
    pub(crate) fn of(tickets: Vec<(Ticket, Terms)>) -> Option<Self> {
        (!tickets.is_empty()).then(|| Self(Arc::new(Mutex::new(tickets))))
    }

    /// The tickets that are not settled yet.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<(Ticket, Terms)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Settles the tickets whose terms `applies` picks, and returns what a store has yet to confirm.
    pub(crate) fn settle(
        &self,
        true_cost: u64,
        applies: impl Fn(&Terms) -> bool,
    ) -> Vec<Confirmation> {
        let picked = Vec::from_iter(self.lock().extract_if(.., |(_, terms)| applies(terms)));
        // Outside the lock, since a refund wakes whoever waits for that budget.
        let unconfirmed = |(mut ticket, _): (Ticket, _)| match ticket.settle(true_cost) {
            Settled::Here(_) => None,
            Settled::Sent(confirmation) => Some(confirmation),
        };
        picked.into_iter().filter_map(unconfirmed).collect()
    }

    /// Renews the permits among them, and returns whether they are all still held.
    pub(crate) fn renew(&self) -> bool {
        self.lock().iter_mut().fold(true, |all, (ticket, _)| ticket.renew() & all)
    }
}
