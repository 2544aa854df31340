//! The handle for waiting on one limiter.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::arrival::Wait;
use super::booking::book;
use super::lines::with_line;
use super::sleeper::Stay;
use crate::request::{Claim, Ticket};
use crate::{Decision, Error, Key, Limiter, Place, Receipt, Reservation, time};

/// Waits for units of the limiter that it came from, first come, first served.
///
/// A call whose turn is further off than its `max_wait` is refused at once, and charges nothing.
/// One that gives up later costs those behind it nothing.
///
/// ```
/// use ratecell::{Limiter, Quota};
/// use std::time::Duration;
///
/// let limiter = Limiter::builder(Quota::per_second(100).burst(1), 10).adjustable().build()?;
/// let waiter = limiter.waiter()?;
/// for _ in 0..3 {
///     waiter.wait("example.com", 1, Duration::from_secs(5)).expect("a turn within 5 s");
/// }
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Waiter(pub(crate) Arc<Limiter>);

impl Limiter {
    /// The handle for reserving, waiting and pacing.
    ///
    /// # Errors
    /// If the limiter is not [adjustable](crate::Builder::adjustable).
    pub fn waiter(&self) -> Result<Waiter, Error> {
        self.require_adjustable("a cancelled wait")?;
        Ok(Waiter(Arc::new(self.clone())))
    }
}

impl Waiter {
    /// Books a fixed turn without waiting for it. Nothing moves that turn, and it stands in no
    /// line: it follows the turns already booked. A window has no turn to give but the present.
    ///
    /// # Errors
    /// The denial, if the turn is further off than `max_wait` or waiting would not help.
    pub fn reserve(
        &self,
        key: impl Key,
        cost: u64,
        max_wait: Duration,
    ) -> Result<Reservation, Decision> {
        let (_, mut tickets) = book::<1>(&[self.claim(key, cost)], time::ticks(max_wait))?;
        Ok(Reservation(tickets.remove(0)))
    }

    /// Blocks the thread until `cost` units are the caller's.
    ///
    /// # Errors
    /// The denial, if the turn is further off than `max_wait` or waiting would not help. That is
    /// at once, unless the turn moves back during the wait, as under a lower quota.
    pub fn wait(&self, key: impl Key, cost: u64, max_wait: Duration) -> Result<Receipt, Decision> {
        Wait::begin([self.claim(key, cost)], Stay::UpTo(max_wait)).block().map(only_receipt)
    }

    /// Waits on tokio's timer until `cost` units are the caller's. It takes its place in line when
    /// first polled, and is safe to cancel.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    #[cfg(feature = "tokio")]
    pub async fn wait_async(
        &self,
        key: impl Key,
        cost: u64,
        max_wait: Duration,
    ) -> Result<Receipt, Decision> {
        let wait = Wait::begin([self.claim(key, cost)], Stay::UpTo(max_wait));
        wait.await.map(only_receipt)
    }

    /// Takes a place in line without blocking, for a caller that has timers of its own. Its answer is
    /// that of [`wait`](Self::wait).
    pub fn line_up(&self, key: impl Key, cost: u64, max_wait: Duration) -> Place<Receipt> {
        Place::new([self.claim(key, cost)], max_wait, |answer| {
            answer.map(ArrayVec::from_iter).map(only_receipt)
        })
    }

    pub(super) fn claim(&self, key: impl Key, cost: u64) -> Claim {
        Claim::new(Arc::clone(&self.0), &key, cost).into_estimate_in_line()
    }
}

impl Claim {
    /// As [`into_estimate`](Self::into_estimate), but the turns that a line has booked are no overdraft.
    pub(super) fn into_estimate_in_line(self) -> Self {
        self.into_estimate_beside(|claim| with_line(claim, |line| line.turns.units()).unwrap_or(0))
    }
}

fn only_receipt(mut tickets: ArrayVec<Ticket, 1>) -> Receipt {
    Receipt(tickets.remove(0))
}
