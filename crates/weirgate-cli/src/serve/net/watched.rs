//! A socket that gives up when it has been kept waiting too long.
//!
//! One lazy timer serves the whole connection, so a request costs no timer of its own.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use weirgate::Clock;

/// How long a socket may wait. Times are on the default [`Clock`].
pub trait Patience: Unpin {
    /// When to give up, if no byte has moved since `last`.
    fn deadline(&self, last: Duration) -> Duration;

    /// The deadline is never set nearer than this, so it is enough to look this often.
    fn shortest(&self) -> Duration;

    fn received(&self, _now: Duration) {}
}

/// The longest silence.
impl Patience for Duration {
    fn deadline(&self, last: Duration) -> Duration {
        last + *self
    }

    fn shortest(&self) -> Duration {
        *self
    }
}

pub struct Watched<P> {
    stream: TcpStream,
    patience: P,
    clock: Clock,
    last: Duration,
    timer: Pin<Box<Sleep>>,
}

impl<P: Patience> Watched<P> {
    pub fn new(stream: TcpStream, patience: P) -> Self {
        let clock = Clock::default();
        let wait =
            patience.deadline(clock.now()).saturating_sub(clock.now()).min(patience.shortest());
        Self { stream, last: clock.now(), timer: Box::pin(sleep(wait)), patience, clock }
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        polled: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if polled.is_ready() {
            self.last = self.clock.now();
            return polled;
        }
        while self.timer.as_mut().poll(cx).is_ready() {
            let Some(left) = self.patience.deadline(self.last).checked_sub(self.clock.now()) else {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            };
            self.timer.set(sleep(left.min(self.patience.shortest())));
        }
        Poll::Pending
    }
}

impl<P: Patience> AsyncRead for Watched<P> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.watch(cx, polled).map_ok(|()| self.patience.received(self.last))
    }
}

/// Writes are not vectored: hyper then joins head and body, and one `send` is cheaper than a `writev`.
impl<P: Patience> AsyncWrite for Watched<P> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, polled)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
