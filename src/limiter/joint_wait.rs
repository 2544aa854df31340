//! Waiting for several limits at once.
//!
//! Every limit is charged as of the latest of their turns. Charged at its own turn, a limit could
//! see many requests that another had held back all run together.

use std::time::Duration;

use super::joint::{Limits, combined};
use super::wait::Patience;
use super::{Receipt, Reservation};
use crate::time;
use crate::{Decision, Error, Key, Outcome};

/// Waits until a request can pass all of its [`Limits`].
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
    /// Blocks the thread until each limiter has granted the key and cost at its index.
    ///
    /// # Errors
    /// The denial, at once, if a turn is further off than `max_wait` or waiting would not help.
    pub fn wait(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<[Receipt; N], Decision> {
        let line = self.reserve(requests, max_wait)?;
        line.iter().for_each(Reservation::block);
        Ok(line.map(Reservation::keep))
    }

    /// Like [`wait`](Self::wait), on tokio's timer. The places in line are taken by this call, and
    /// dropping the future cancels them.
    ///
    /// # Errors
    /// As for `wait`.
    #[cfg(feature = "tokio")]
    pub fn wait_async(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> impl Future<Output = Result<[Receipt; N], Decision>> + Send + use<N> {
        let line = self.reserve(requests, max_wait);
        async move {
            let line = line?;
            for reservation in &line {
                reservation.sleep().await;
            }
            Ok(line.map(Reservation::keep))
        }
    }

    fn reserve(
        &self,
        requests: [(&dyn Key, u64); N],
        max_wait: Duration,
    ) -> Result<[Reservation; N], Decision> {
        let parts = self.0.parts(requests).map(|part| (part.limiter, part.tag(), part.cost));
        let peeked = parts.map(|(limiter, tag, cost)| limiter.peek_tag(tag, cost));
        let can_wait = |decision: &Decision| {
            decision.is_allowed()
                || decision.outcome() == Outcome::Limited
                    && decision.retry_after() <= Some(max_wait)
        };
        if !peeked.iter().all(can_wait) {
            let judged: [Decision; N] =
                std::array::from_fn(|index| match (parts[index], &peeked[index]) {
                    (_, peeked) if can_wait(peeked) => peeked.with_outcome(Outcome::Allowed),
                    ((limiter, tag, _), refusal) => limiter.count_if_denied(tag, *refusal),
                });
            return Err(combined(judged.into_iter()));
        }
        let turns = parts.iter().map(|&(limiter, tag, cost)| limiter.wait_for_turn(tag, cost));
        let patience =
            Patience { at_least: turns.max().unwrap_or(0), at_most: time::ticks(max_wait) };

        let mut line = [const { None }; N];
        for (index, (limiter, tag, cost)) in parts.into_iter().enumerate() {
            match limiter.reserve(tag, cost, patience) {
                Ok(reservation) => line[index] = Some(reservation),
                Err(denial) => {
                    // Last first, so that each is last in its line if the same key is named twice.
                    line.into_iter().rev().for_each(drop);
                    return Err(denial.with_refused_by(index));
                }
            }
        }
        Ok(line.map(|reservation| reservation.expect("every place was taken")))
    }
}
