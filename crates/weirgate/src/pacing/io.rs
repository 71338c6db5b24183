use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use pin_project_lite::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{PaceError, PacedCharge};
use crate::charge::Parts;
use crate::{Charge, Pending, Reason};

const MAX_CHUNK: u64 = 64 << 10;
/// A burst is split into at least this many chunks, so that the streams that share it alternate.
const MIN_CHUNKS: u64 = 8;

impl<'a, P: Parts<'a>> Charge<'a, P> {
    /// Charges each byte that is read from `io`, or written to it, as one unit, and waits for room.
    ///
    /// ```
    /// use tokio::io::AsyncWriteExt;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let uplink = weirgate::Limiter::new("uplink", "1_000_000/1s burst 50_000".parse()?);
    ///
    /// let mut writer = uplink.charge(()).pace_io(tokio::io::sink());
    /// writer.write_all(&[0; 100_000]).await?; // it takes 50 ms
    /// # Ok(()) }
    /// ```
    ///
    /// A read or a write is split into chunks of at most 64 KiB, and an eighth of the burst. Both
    /// directions count; to pace one, split `io` first. Where waiting cannot help, as under a limit of 0,
    /// the error holds a [`PaceError`].
    pub fn pace_io<T>(self, io: T) -> PacedIo<T> {
        let charge = self.pace(Duration::MAX).to_static();
        PacedIo {
            io,
            charge,
            unread: Vec::new(),
            reading: Credit::default(),
            writing: Credit::default(),
        }
    }
}

pin_project! {
    /// A reader or a writer that keeps to a quota of bytes. It comes from [`Charge::pace_io`].
    pub struct PacedIo<T> {
        #[pin]
        io: T,
        charge: PacedCharge,
        // The size of a read is known only afterwards, so the bytes wait here until they are
        // charged.
        unread: Vec<u8>,
        reading: Credit,
        writing: Credit,
    }
}

/// Bytes that have been paid for, and not passed on yet.
#[derive(Default)]
struct Credit {
    bytes: usize,
    payment: Option<Pending<io::Result<usize>>>,
}

impl Credit {
    /// How many of the `wanted` bytes may pass. That is at least one.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        charge: &PacedCharge,
        wanted: usize,
    ) -> Poll<io::Result<usize>> {
        if self.bytes == 0 {
            let payment =
                self.payment.get_or_insert_with(|| Pending::later(pay(charge.clone(), wanted)));
            let paid = ready!(Pin::new(payment).poll(cx));
            self.payment = None;
            self.bytes = paid?;
        }
        Poll::Ready(Ok(self.bytes.min(wanted)))
    }
}

/// Pays for one chunk of the `wanted` bytes, and returns the chunk's size.
async fn pay(charge: PacedCharge, wanted: usize) -> io::Result<usize> {
    loop {
        let size = chunk_size(&charge).min(wanted);
        let decision = charge.clone().cost(size as u64).check().await;
        let has_shrunk = || decision.reason() == Reason::CostTooHigh && chunk_size(&charge) < size;
        if decision.is_allowed() {
            return Ok(size);
        } else if !has_shrunk() {
            return Err(io::Error::other(PaceError::new(decision)));
        }
    }
}

/// Divides the burst evenly, so that little of a window goes unused.
fn chunk_size(charge: &PacedCharge) -> usize {
    let burst = charge.highest_cost();
    let chunks = burst.div_ceil(MAX_CHUNK).max(MIN_CHUNKS);
    (burst / chunks).max(1) as usize
}

impl<T> PacedIo<T> {
    /// The reader or writer inside.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// The reader or writer inside, mutably. Bytes that pass through this reference are not paced.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.io
    }

    /// Returns the reader or writer. Bytes that were read, and not admitted yet, are lost.
    pub fn into_inner(self) -> T {
        self.io
    }
}

impl<T: AsyncRead> AsyncRead for PacedIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        if this.unread.is_empty() {
            let room = out.remaining().min(chunk_size(this.charge));
            let mut chunk = ReadBuf::new(out.initialize_unfilled_to(room));
            ready!(this.io.poll_read(cx, &mut chunk))?;
            this.unread.extend_from_slice(chunk.filled());
        }
        if this.unread.is_empty() || out.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let paid = ready!(this.reading.poll(cx, this.charge, this.unread.len()))?;
        let size = paid.min(out.remaining());
        out.put_slice(this.unread.drain(..size).as_slice());
        this.reading.bytes -= size;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite> AsyncWrite for PacedIo<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        if bytes.is_empty() {
            return this.io.poll_write(cx, bytes);
        }
        let paid = ready!(this.writing.poll(cx, this.charge, bytes.len()))?;
        let written = ready!(this.io.poll_write(cx, &bytes[..paid]))?;
        this.writing.bytes = this.writing.bytes.saturating_sub(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().io.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.project().io.poll_shutdown(cx)
    }
}

impl<T: fmt::Debug> fmt::Debug for PacedIo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PacedIo").field(&self.io).field(&self.charge).finish()
    }
}
