//! Readers and writers that move bytes at a quota's pace.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::arrival::Wait;
use super::pace::Pacer;
use super::sleeper::Stay;
use crate::request::{Claim, Ticket};
use crate::setup::Capability;
use crate::time::{self, Ticks};
use crate::{Key, Waiter};

/// The most that is charged at once, so that those who share a key take turns often.
const LARGEST_CHUNK: u64 = 64 << 10;

pin_project_lite::pin_project! {
    /// A reader or writer that waits for one unit for each byte. See [`Waiter::pace_reads`] and
    /// [`Waiter::pace_writes`]. The other direction passes through, so one can wrap the other.
    ///
    /// The quota must be a rate. Under a limit on requests in flight, every read or write fails.
    pub struct PacedIo<T> {
        #[pin]
        inner: T,
        reads: Option<Reads>,
        writes: Option<Toll>,
    }
}

impl Waiter {
    /// Paces what is read from `reader`. Bytes are charged after they arrive and before they are
    /// handed on, so an idle reader costs nothing. A cancelled read loses none.
    ///
    /// ```
    /// use ratecell::Limiter;
    /// use tokio::io::{copy, sink};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let downloads = Limiter::builder("8MiB/s".parse()?, 1_000).adjustable().build()?;
    /// let mut file = downloads.waiter()?.pace_reads("ann", &b"a long file"[..]);
    /// copy(&mut file, &mut sink()).await?;
    /// # Ok(()) }
    /// ```
    pub fn pace_reads<T: AsyncRead>(&self, key: impl Key, reader: T) -> PacedIo<T> {
        let reads = Reads { toll: Toll::new(self, key), held: Vec::new() };
        PacedIo { inner: reader, reads: Some(reads), writes: None }
    }

    /// Paces what is written to `writer`. Nothing is buffered. What was charged and not written is
    /// refunded if the writer blocks or pauses, so that no bytes pile up behind a stall.
    pub fn pace_writes<T: AsyncWrite>(&self, key: impl Key, writer: T) -> PacedIo<T> {
        PacedIo { inner: writer, reads: None, writes: Some(Toll::new(self, key)) }
    }
}

impl<T> PacedIo<T> {
    /// The reader or writer inside.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The same. What goes through it directly is not paced.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// The reader or writer, and any bytes that were read from it and still wait for their turn.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.inner, self.reads.map(|reads| reads.held).unwrap_or_default())
    }
}

impl<T: fmt::Debug> fmt::Debug for PacedIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PacedIo").field("inner", &self.inner).finish_non_exhaustive()
    }
}

struct Toll {
    waiting: Option<Wait<1>>,
    pacer: Pacer,
    credit: Option<Credit>,
}

/// Bytes that are paid for. Dropping it refunds those that have not been moved.
struct Credit {
    ticket: Ticket,
    unspent: u64,
    /// From then on they must be paid for again.
    expires_at: Ticks,
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.ticket.settle_here(self.ticket.cost() - self.unspent);
    }
}

impl Toll {
    fn new(waiter: &Waiter, key: impl Key) -> Self {
        Self { waiting: None, pacer: waiter.pacer(key), credit: None }
    }

    /// Making the wrapper cannot fail, so a quota that cannot pace bytes fails every read or write.
    fn require_amounts(&self) -> io::Result<()> {
        let refusal = self.pacer.claims[0].limiter.algorithm().require(Capability::Amounts);
        refusal.map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
    }

    fn chunk(&self, wanted: usize) -> usize {
        wanted.min(self.pacer.claims[0].limiter.quota().burst_size().min(LARGEST_CHUNK) as usize)
    }

    /// How many of the `wanted` bytes may be moved now. Without credit, it pays for a chunk of as many
    /// as were wanted when the wait began.
    fn poll_credit(&mut self, context: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        let budget = &self.pacer.claims[0];
        self.credit.take_if(|credit| budget.now() > credit.expires_at);
        loop {
            if let Some(credit) = &self.credit {
                return Poll::Ready(Ok(wanted.min(credit.unspent as usize)));
            }
            if budget.timeline().stands_still() {
                _ = budget.costing(1).peek().into_result().map_err(io::Error::other)?;
            }
            let chunk = self.chunk(wanted) as u64;
            let join =
                || Wait::begin([budget.costing(fitting(budget, chunk)).owned()], Stay::Pacing);
            let answer = ready!(Pin::new(self.waiting.get_or_insert_with(join)).poll(context));
            self.waiting = None;
            // A denial means that the burst has shrunk below the chunk, so a smaller one is tried.
            self.credit = answer.ok().and_then(|mut tickets| tickets.pop()).map(|ticket| Credit {
                unspent: ticket.cost(),
                // A log refunds nothing, so its credit lasts for as long as its charge does.
                expires_at: budget.now()
                    + match budget.limiter.can(Capability::Refunds) {
                        true => budget.timer_slack(),
                        false => time::ticks(budget.limiter.quota().period()),
                    },
                ticket,
            });
        }
    }

    fn spend(&mut self, bytes: usize) {
        self.credit.take_if(|credit| {
            credit.unspent = credit.unspent.saturating_sub(bytes as u64);
            credit.unspent == 0
        });
    }
}

/// Where units come back in steps, a whole chunk may not fit until the next, while part of one does.
fn fitting(budget: &Claim, chunk: u64) -> u64 {
    let refills_steadily = budget.takes_turns() && budget.limiter.settings().refill_every.is_none();
    match (!refills_steadily).then(|| budget.costing(0).peek().remaining()) {
        Some(left @ 1..) => chunk.min(left),
        _ => chunk,
    }
}

struct Reads {
    toll: Toll,
    /// Read from inside, and not yet handed on.
    held: Vec<u8>,
}

impl<T: AsyncRead> AsyncRead for PacedIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        let Some(Reads { toll, held }) = this.reads else {
            return this.inner.poll_read(context, buffer);
        };
        toll.require_amounts()?;
        if buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        if held.is_empty() {
            let mut chunk =
                ReadBuf::new(buffer.initialize_unfilled_to(toll.chunk(buffer.remaining())));
            let result = this.inner.poll_read(context, &mut chunk);
            if chunk.filled().is_empty() || !matches!(result, Poll::Ready(Ok(()))) {
                toll.pacer.stop();
                return result;
            }
            held.extend_from_slice(chunk.filled());
        }
        let count = ready!(toll.poll_credit(context, held.len()))?.min(buffer.remaining());
        buffer.put_slice(held.drain(..count).as_slice());
        toll.spend(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedIo<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        let Some(toll) = this.writes.as_mut().filter(|_| !bytes.is_empty()) else {
            return this.inner.poll_write(context, bytes);
        };
        toll.require_amounts()?;
        let count = ready!(toll.poll_credit(context, bytes.len()))?;
        let result = this.inner.poll_write(context, &bytes[..count]);
        match result {
            Poll::Ready(Ok(written)) => toll.spend(written),
            // Others can use the credit meanwhile. A log would give nothing back.
            _ if toll.pacer.claims[0].limiter.can(Capability::Refunds) => toll.credit = None,
            _ => {}
        }
        result
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_shutdown(context)
    }
}
