//! Socket timeouts that are cheap to extend.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use weirgate::Clock;

/// A timer for a deadline that moves with every read and write. The deadline is compared only when
/// the timer fires, so moving the deadline costs nothing.
pub(super) struct Timer {
    clock: Clock,
    /// The longest sleep. No new deadline is nearer than this, so none is missed.
    interval: Duration,
    sleep: Pin<Box<Sleep>>,
}

impl Timer {
    pub fn new(interval: Duration) -> Self {
        Self { clock: Clock::default(), interval, sleep: Box::pin(sleep(interval)) }
    }

    /// The current time, on the clock that deadlines use.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Checks the deadline at the next poll, and at least every `interval` from then on.
    pub fn tighten(&mut self, interval: Duration) {
        self.interval = self.interval.min(interval);
        self.sleep.set(sleep(Duration::ZERO));
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        while self.sleep.as_mut().poll(cx).is_ready() {
            let Some(left) = deadline.checked_sub(self.now()) else { return Poll::Ready(()) };
            self.sleep.set(sleep(left.min(self.interval)));
        }
        Poll::Pending
    }
}

/// A stream that fails with `TimedOut` when no byte has been read or written for `timeout`.
pub struct TimeoutStream<S> {
    stream: S,
    timeout: Duration,
    last_progress: Duration,
    /// One timer for each direction, since different tasks may read and write.
    timers: [Timer; 2],
}

enum Direction {
    Read,
    Write,
}

impl<S> TimeoutStream<S> {
    pub fn new(stream: S, timeout: Duration) -> Self {
        let timers = [(); 2].map(|()| Timer::new(timeout));
        Self { stream, timeout, last_progress: timers[0].now(), timers }
    }

    fn check_timeout<T>(
        &mut self,
        cx: &mut Context<'_>,
        direction: Direction,
        polled: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let timer = &mut self.timers[direction as usize];
        if polled.is_ready() {
            self.last_progress = timer.now();
            return polled;
        }
        let expired = timer.poll(cx, self.last_progress + self.timeout);
        expired.map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TimeoutStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.check_timeout(cx, Direction::Read, polled)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TimeoutStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.check_timeout(cx, Direction::Write, polled)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
