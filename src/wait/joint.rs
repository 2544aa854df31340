//! Waiting for several limits at once.

use std::time::Duration;

use arrayvec::ArrayVec;

use super::arrival::{Merger, Wait};
use super::booking::{book, can_book_ahead};
use super::estimate::admit;
use super::sleeper::Stay;
use crate::request::{Claim, Ticket};
use crate::{Decision, Error, JointReceipt, Key, Limits, Place, Receipt, Reservation, time};

/// Waits until a request can pass all of its [`Limits`].
///
/// The request stands in every limit's line until the slowest lets it go. So if many keys share one
/// of the limits, a long wait by one of them holds up the rest: bound it with `max_wait`.
///
/// ```
/// use ratecell::{Limiter, Limits, Quota};
/// use std::time::Duration;
///
/// let requests = Limiter::builder(Quota::per_minute(60), 100).adjustable().build()?;
/// let tokens = requests.plan(Quota::per_minute(10_000))?;
/// let waiter = Limits::new([requests, tokens])?.waiter()?;
///
/// let turn = waiter.wait([(&"acme", 1), (&"acme", 4_000)], Duration::from_secs(30));
/// turn.expect("a new key is full").settle([1, 2_750]);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct JointWaiter<const N: usize>(Limits<N>);

/// A fixed turn on each limit. Dropping it cancels them all, as for a [`Reservation`].
#[derive(Debug)]
#[must_use = "dropping a reservation cancels it"]
pub struct JointReservation<const N: usize> {
    turns: [Reservation; N],
    merger: Merger<N>,
}

fn joint_receipt<const N: usize>(tickets: ArrayVec<Ticket, N>) -> JointReceipt<N> {
    JointReceipt(tickets.into_inner().expect("each limit has a ticket").map(Receipt))
}

/// Even a single limit is named by its index.
fn named(denial: Decision) -> Decision {
    denial.with_refused_by(denial.refused_by().unwrap_or(0))
}

impl<const N: usize> Limits<N> {
    /// The handle for waiting on all of them.
    ///
    /// # Errors
    /// If one of them is not [adjustable](crate::Builder::adjustable).
    pub fn waiter(&self) -> Result<JointWaiter<N>, Error> {
        for member in &self.members {
            member.limiter.require_adjustable("a cancelled wait")?;
        }
        Ok(JointWaiter(self.clone()))
    }
}

impl<const N: usize> JointWaiter<N> {
    /// Books one fixed turn on all the limiters, for the key and cost at each one's index, without
    /// waiting. With a window among them, that turn can only be the present.
    ///
    /// # Errors
    /// The denial, if a turn is further off than `max_wait` or waiting would not help.
    pub fn reserve(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<JointReservation<N>, Decision> {
        let mut claims = self.claims(requests);
        let merger = Merger::merge(&mut claims);
        let at_most = if can_book_ahead(&claims) { time::ticks(max_wait) } else { 0 };
        admit(&claims, claims.iter().map(Claim::wait), at_most).map_err(named)?;
        let (_, tickets) = book::<N>(&claims, at_most).map_err(named)?;
        let turns = tickets.into_inner().expect("each limit has a ticket").map(Reservation);
        Ok(JointReservation { turns, merger })
    }

    /// Blocks the thread until each limiter has granted the key and cost at its index.
    ///
    /// # Errors
    /// As for [`Waiter::wait`](crate::Waiter::wait).
    pub fn wait(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<JointReceipt<N>, Decision> {
        let wait = Wait::begin(self.claims(requests), Stay::UpTo(max_wait));
        wait.block().map(joint_receipt).map_err(named)
    }

    /// Like [`wait`](Self::wait), on tokio's timer. The places in line are taken by this call, and
    /// dropping the future gives them up.
    ///
    /// # Errors
    /// As for [`Waiter::wait`](crate::Waiter::wait).
    #[cfg(feature = "tokio")]
    pub fn wait_async(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> impl Future<Output = Result<JointReceipt<N>, Decision>> + Send + use<N> {
        let wait = Wait::begin(self.claims(requests), Stay::UpTo(max_wait));
        async move { wait.await.map(joint_receipt).map_err(named) }
    }

    /// As [`Waiter::line_up`](crate::Waiter::line_up), with a place in each limit's line.
    pub fn line_up(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Place<JointReceipt<N>> {
        Place::new(self.claims(requests), max_wait, |answer| {
            answer.map(ArrayVec::from_iter).map(joint_receipt).map_err(named)
        })
    }

    pub(super) fn claims(&self, requests: [(&dyn Key, u64); N]) -> [Claim; N] {
        self.0.claims(requests).map(|claim| claim.owned().into_estimate_in_line())
    }
}

impl<const N: usize> JointReservation<N> {
    /// How long after it was made its turn comes.
    pub fn delay(&self) -> Duration {
        self.turns.iter().map(Reservation::delay).max().unwrap_or_default()
    }

    /// Blocks the thread until its turn.
    pub fn wait(self) -> JointReceipt<N> {
        self.turns.iter().for_each(Reservation::block);
        self.keep()
    }

    /// Waits on tokio's timer until its turn. Dropping the future cancels the reservation.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(self) -> JointReceipt<N> {
        for turn in &self.turns {
            turn.sleep().await;
        }
        self.keep()
    }

    /// Keeps the charges without waiting, for a caller that sleeps for [`delay`](Self::delay) in its
    /// own way.
    pub fn keep(self) -> JointReceipt<N> {
        joint_receipt(self.merger.keep(self.turns.map(|turn| turn.0)))
    }
}
