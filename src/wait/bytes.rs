//! Readers and writers that move bytes at a quota's pace.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pace::Pacer;
use super::sleeper::{Stay, Wait};
use super::waiter::only_receipt;
use crate::setup::Capability;
use crate::{Key, Receipt, Waiter};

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
        writes: Option<Writes>,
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
        let reads = Reads { toll: Toll::new(self, key), held: Vec::new(), paid: 0 };
        PacedIo { inner: reader, reads: Some(reads), writes: None }
    }

    /// Paces what is written to `writer`. Nothing is buffered: what was charged and not yet
    /// written pays for the next write, or is refunded on drop.
    pub fn pace_writes<T: AsyncWrite>(&self, key: impl Key, writer: T) -> PacedIo<T> {
        let writes = Writes { toll: Toll::new(self, key), receipt: None, unspent: 0 };
        PacedIo { inner: writer, reads: None, writes: Some(writes) }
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
}

impl Toll {
    fn new(waiter: &Waiter, key: impl Key) -> Self {
        Self { waiting: None, pacer: waiter.pacer(key) }
    }

    /// Making the wrapper cannot fail, so a quota that cannot pace bytes fails every read or write.
    fn require_amounts(&self) -> io::Result<()> {
        let refusal = self.pacer.claims[0].limiter.algorithm().require(Capability::Amounts);
        refusal.map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
    }

    fn chunk(&self, wanted: usize) -> usize {
        wanted.min(self.pacer.claims[0].limiter.quota().burst_size().min(LARGEST_CHUNK) as usize)
    }

    /// Pays for a chunk of as many bytes as were wanted when the wait began.
    fn poll_pay(&mut self, context: &mut Context<'_>, wanted: usize) -> Poll<Receipt> {
        loop {
            let cost = self.chunk(wanted) as u64;
            let join = || Wait::begin([self.pacer.claims[0].costing(cost).owned()], Stay::Pacing);
            let wait = self.waiting.get_or_insert_with(join);
            let answer = ready!(Pin::new(wait).poll(context));
            self.waiting = None;
            // Otherwise the burst has shrunk below the chunk.
            if let Ok(tickets) = answer {
                return Poll::Ready(only_receipt(tickets));
            }
        }
    }
}

struct Reads {
    toll: Toll,
    held: Vec<u8>,
    /// So many at the start of `held` may be handed on.
    paid: usize,
}

struct Writes {
    toll: Toll,
    receipt: Option<Receipt>,
    unspent: usize,
}

impl Drop for Writes {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            let spent = receipt.cost() - self.unspent as u64;
            receipt.settle(spent);
        }
    }
}

impl<T: AsyncRead> AsyncRead for PacedIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        let Some(Reads { toll, held, paid }) = this.reads else {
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
        if *paid == 0 {
            *paid = ready!(toll.poll_pay(context, held.len())).cost() as usize;
        }
        let count = buffer.remaining().min(*paid);
        buffer.put_slice(held.drain(..count).as_slice());
        *paid -= count;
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
        let Some(Writes { toll, receipt, unspent }) =
            this.writes.as_mut().filter(|_| !bytes.is_empty())
        else {
            return this.inner.poll_write(context, bytes);
        };
        toll.require_amounts()?;
        if *unspent == 0 {
            *unspent = receipt.insert(ready!(toll.poll_pay(context, bytes.len()))).cost() as usize;
        }
        let written = ready!(this.inner.poll_write(context, &bytes[..bytes.len().min(*unspent)]))?;
        *unspent = unspent.saturating_sub(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().inner.poll_shutdown(context)
    }
}
