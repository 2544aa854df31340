//! Iterators and streams that yield at a quota's pace.

use std::time::Duration;

use super::wait::Patience;
use super::{Limiter, Reservation, Waiter};
use crate::Key;
use crate::time::{self, Ticks};

/// One key's line.
#[derive(Debug)]
struct Line {
    limiter: Limiter,
    tag: u64,
}

impl Line {
    fn new(Waiter(limiter): &Waiter, key: impl Key) -> Self {
        Self { limiter: limiter.clone(), tag: limiter.hasher.hash(&key) }
    }

    /// A place for one item, or the time to ask again, as after a lockout or a full table.
    fn join(&self) -> Result<Reservation, Ticks> {
        self.limiter.reserve(self.tag, 1, Patience::up_to(Duration::MAX)).map_err(|denial| {
            let wait = time::ticks(denial.retry_after().unwrap_or_default());
            self.limiter.shared.timeline.now().saturating_add(wait)
        })
    }
}

/// An iterator that blocks before each item. See [`Waiter::pace`].
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct Paced<I> {
    items: I,
    line: Line,
}

impl Waiter {
    /// Yields `items`, blocking for one unit of `key` before each.
    ///
    /// ```
    /// # use ratecell::{Limiter, Quota};
    /// let limiter = Limiter::builder(Quota::per_second(200).burst(1), 1).adjustable().build()?;
    /// for page in limiter.waiter()?.pace("example.com", 1..=3) {
    ///     println!("fetching page {page}");
    /// }
    /// # Ok::<(), ratecell::Error>(())
    /// ```
    pub fn pace<I: IntoIterator>(&self, key: impl Key, items: I) -> Paced<I::IntoIter> {
        Paced { items: items.into_iter(), line: Line::new(self, key) }
    }
}

impl<I: Iterator> Iterator for Paced<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        let item = self.items.next()?;
        loop {
            match self.line.join() {
                Ok(reservation) => {
                    reservation.wait();
                    return Some(item);
                }
                Err(later) => self.line.limiter.shared.timeline.block_until(later),
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

#[cfg(feature = "tokio")]
pub use stream::PacedStream;

#[cfg(feature = "tokio")]
mod stream {
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use futures_core::Stream;

    use super::{Key, Line, Reservation, Waiter};
    use crate::clock::Sleep;

    pin_project_lite::pin_project! {
        /// A stream that waits before each item. See [`Waiter::pace_stream`].
        #[must_use = "streams do nothing unless polled"]
        pub struct PacedStream<S: Stream> {
            #[pin]
            items: S,
            line: Line,
            held: Option<S::Item>,
            waiting: Option<(Sleep, Option<Reservation>)>,
        }
    }

    impl Waiter {
        /// Yields `items`, waiting on tokio's timer for one unit of `key` before each. An item that
        /// is waiting stays in the stream if a call to `next` is cancelled.
        pub fn pace_stream<S: Stream>(&self, key: impl Key, items: S) -> PacedStream<S> {
            PacedStream { items, line: Line::new(self, key), held: None, waiting: None }
        }
    }

    impl<S: Stream> Stream for PacedStream<S> {
        type Item = S::Item;

        fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
            let this = self.project();
            if this.held.is_none() {
                *this.held = ready!(this.items.poll_next(context));
            }
            while this.held.is_some() {
                let (sleep, _) = this.waiting.get_or_insert_with(|| match this.line.join() {
                    Ok(reservation) => (reservation.sleep(), Some(reservation)),
                    Err(later) => (this.line.limiter.shared.timeline.sleep_until(later), None),
                });
                ready!(Pin::new(sleep).poll(context));
                if let Some((_, Some(reservation))) = this.waiting.take() {
                    reservation.keep();
                    break;
                }
            }
            Poll::Ready(this.held.take())
        }
    }
}
