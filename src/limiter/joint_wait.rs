//! Waiting for several limits at once.
//!
//! Every limit is charged as of the latest of their turns. Charged at its own turn, a limit could
//! see many requests that another had held back all run together. If a racing thread makes one turn
//! later than it looked, the places that are now too early are cancelled and taken again.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::joint::{Limits, combined};
use super::wait::Patience;
use super::{Limiter, Receipt, Reservation};
use crate::time;
use crate::{Decision, Error, Key, Outcome};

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
/// let [_, estimate] = turn.expect("a new key is full");
/// estimate.settle(2_750);
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct JointWaiter<const N: usize>(Limits<N>);

/// A place in the line of each limit. Dropping it cancels them all, as for a [`Reservation`].
#[derive(Debug)]
#[must_use = "dropping a reservation cancels it"]
pub struct JointReservation<const N: usize> {
    places: [Reservation; N],
    /// For each limit, the place that holds its cost, and that cost.
    shares: [(usize, u64); N],
}

/// What is asked of one budget.
#[derive(Clone, Copy)]
struct Claim<'a> {
    limiter: &'a Limiter,
    tag: u64,
    cost: u64,
}

impl Claim<'_> {
    fn has_budget_of(&self, other: &Self) -> bool {
        self.tag == other.tag && Arc::ptr_eq(&self.limiter.shared, &other.limiter.shared)
    }
}

impl<const N: usize> Limits<N> {
    /// The handle for waiting on all of them.
    ///
    /// # Errors
    /// If one of them is not a bucket.
    pub fn waiter(&self) -> Result<JointWaiter<N>, Error> {
        self.0.iter().try_for_each(|limiter| limiter.waiter().map(drop))?;
        Ok(JointWaiter(self.clone()))
    }
}

impl<const N: usize> JointWaiter<N> {
    /// Takes a place in each limiter's line, for the key and cost at its index, without waiting.
    ///
    /// # Errors
    /// The denial, if a turn is further off than `max_wait` or waiting would not help.
    pub fn reserve(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<JointReservation<N>, Decision> {
        let parts = self.0.parts(requests);
        let mut claims =
            parts.map(|part| Claim { limiter: part.limiter, tag: part.tag(), cost: 0 });
        // A budget named twice takes one place, since two places in one line never share a turn.
        let shares = std::array::from_fn(|index| {
            let earlier = claims[..index].iter().position(|c| c.has_budget_of(&claims[index]));
            let (place, cost) = (earlier.unwrap_or(index), parts[index].cost);
            claims[place].cost = claims[place].cost.saturating_add(cost);
            (place, cost)
        });
        refuse_if_hopeless(claims, max_wait)?;
        Ok(JointReservation { places: take_places(claims, max_wait)?, shares })
    }

    /// Blocks the thread until each limiter has granted the key and cost at its index.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve).
    pub fn wait(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<[Receipt; N], Decision> {
        self.reserve(requests, max_wait).map(JointReservation::wait)
    }

    /// Like [`wait`](Self::wait), on tokio's timer. The places in line are taken by this call, and
    /// dropping the future cancels them.
    ///
    /// # Errors
    /// As for [`reserve`](Self::reserve).
    #[cfg(feature = "tokio")]
    pub fn wait_async(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> impl Future<Output = Result<[Receipt; N], Decision>> + Send + use<N> {
        let reservation = self.reserve(requests, max_wait);
        async move { Ok(reservation?.wait_async().await) }
    }
}

/// Refuses, before any place is taken, a request that some limit would not let into its line.
fn refuse_if_hopeless<const N: usize>(
    claims: [Claim<'_>; N],
    max_wait: Duration,
) -> Result<(), Decision> {
    let peeked = claims.map(|claim| claim.limiter.peek_tag(claim.tag, claim.cost));
    let can_join = |peeked: &Decision| peeked.is_allowed() || peeked.outcome() == Outcome::Limited;
    if peeked.iter().all(can_join) {
        return Ok(());
    }
    // The others may be past the deadline, with a longer wait to report.
    let patience = Patience::up_to(max_wait);
    let judged: [Decision; N] = std::array::from_fn(|index| {
        let (Claim { limiter, tag, cost }, peeked) = (claims[index], peeked[index]);
        if !can_join(&peeked) {
            return peeked;
        }
        let is_late = limiter.wait_for_turn(tag, cost) > patience.at_most;
        let refusal = is_late.then(|| limiter.reserve(tag, cost, patience).err()).flatten();
        refusal.unwrap_or(peeked.with_outcome(Outcome::Allowed))
    });
    Err(combined(judged.into_iter()))
}

fn take_places<const N: usize>(
    claims: [Claim<'_>; N],
    max_wait: Duration,
) -> Result<[Reservation; N], Decision> {
    let turns = claims.map(|claim| claim.limiter.wait_for_turn(claim.tag, claim.cost));
    // The slowest goes first: it is the one to refuse, and the one whose turn the others need.
    let mut next = (0..N).min_by_key(|&index| Reverse(turns[index]));
    let (mut at_least, at_most) = (0, time::ticks(max_wait));
    let mut places: [Option<Reservation>; N] = [const { None }; N];
    while let Some(index) = next {
        let Claim { limiter, tag, cost } = claims[index];
        drop(places[index].take());
        let place = limiter.reserve(tag, cost, Patience { at_least, at_most });
        let place = place.map_err(|denial| denial.with_refused_by(index))?;
        at_least = at_least.max(place.delay_in_ticks());
        places[index] = Some(place);
        next = places.iter().position(|p| !p.as_ref().is_some_and(|p| p.holds_for(at_least)));
    }
    Ok(places.map(|place| place.expect("every place was taken")))
}

impl<const N: usize> JointReservation<N> {
    /// How long after it was made its turn comes.
    pub fn delay(&self) -> Duration {
        self.places.iter().map(Reservation::delay).max().unwrap_or_default()
    }

    /// Blocks the thread until its turn.
    pub fn wait(self) -> [Receipt; N] {
        self.places.iter().for_each(Reservation::block);
        self.keep()
    }

    /// Waits on tokio's timer until its turn. Dropping the future cancels the reservation.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(self) -> [Receipt; N] {
        for place in &self.places {
            place.sleep().await;
        }
        self.keep()
    }

    /// Keeps the charges without waiting, for a caller that sleeps for [`delay`](Self::delay) in its
    /// own way.
    pub fn keep(self) -> [Receipt; N] {
        let receipts = self.places.map(Reservation::keep);
        self.shares.map(|(place, cost)| receipts[place].share(cost))
    }
}
