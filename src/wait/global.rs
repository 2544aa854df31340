//! Waiting on a limiter without keys.

use std::sync::Arc;
use std::time::Duration;

use crate::{Decision, GlobalLimiter, Paced, Receipt, Reservation, Waiter};

/// A [`Waiter`] for the one budget of a [`GlobalLimiter`].
///
/// ```
/// use ratecell::{GlobalLimiter, Quota};
/// use std::time::Duration;
///
/// let waiter = GlobalLimiter::new(Quota::per_second(100))?.waiter();
/// waiter.wait(1, Duration::from_secs(5)).expect("a turn within 5 s");
/// # Ok::<(), ratecell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GlobalWaiter(Waiter);

impl GlobalLimiter {
    /// The handle for reserving, waiting and pacing.
    pub fn waiter(&self) -> GlobalWaiter {
        GlobalWaiter(Waiter(Arc::new(self.0.clone())))
    }
}

impl GlobalWaiter {
    /// Books a fixed turn without waiting for it.
    ///
    /// # Errors
    /// As for [`Waiter::reserve`].
    pub fn reserve(&self, cost: u64, max_wait: Duration) -> Result<Reservation, Decision> {
        self.0.reserve((), cost, max_wait)
    }

    /// Blocks the thread until `cost` units are the caller's.
    ///
    /// # Errors
    /// As for [`Waiter::wait`].
    pub fn wait(&self, cost: u64, max_wait: Duration) -> Result<Receipt, Decision> {
        self.0.wait((), cost, max_wait)
    }

    /// Waits on tokio's timer until `cost` units are the caller's.
    ///
    /// # Errors
    /// As for [`Waiter::wait`].
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&self, cost: u64, max_wait: Duration) -> Result<Receipt, Decision> {
        self.0.wait_async((), cost, max_wait).await
    }

    /// Yields `items`, blocking for one unit before each.
    pub fn pace<I: IntoIterator>(&self, items: I) -> Paced<I::IntoIter> {
        self.0.pace((), items)
    }

    /// Yields `items`, waiting on tokio's timer for one unit before each.
    #[cfg(feature = "tokio")]
    pub fn pace_stream<S: futures_core::Stream>(&self, items: S) -> crate::PacedStream<S> {
        self.0.pace_stream((), items)
    }
}
