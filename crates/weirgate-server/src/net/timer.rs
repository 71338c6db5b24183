//! Giving up on a socket that keeps us waiting.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use weirgate::Clock;

/// Keeps a deadline that moves with every byte. It looks at the deadline only when it fires, so a
/// request costs no timer of its own.
pub(super) struct Timer {
    clock: Clock,
    /// No new deadline is nearer than this, so it is enough to look this often.
    interval: Duration,
    alarm: Pin<Box<Sleep>>,
}

impl Timer {
    pub fn new(interval: Duration) -> Self {
        Self { clock: Clock::default(), interval, alarm: Box::pin(sleep(interval)) }
    }

    /// Deadlines are on this clock.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Looks at once, and at least this often from now on.
    pub fn hurry(&mut self, interval: Duration) {
        self.interval = self.interval.min(interval);
        self.alarm.set(sleep(Duration::ZERO));
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        while self.alarm.as_mut().poll(cx).is_ready() {
            let Some(left) = deadline.checked_sub(self.now()) else { return Poll::Ready(()) };
            self.alarm.set(sleep(left.min(self.interval)));
        }
        Poll::Pending
    }
}

/// A socket that fails when no byte has moved for too long.
pub struct Watched<S> {
    stream: S,
    longest_silence: Duration,
    last_moved: Duration,
    /// One for each direction, since two tasks may wait.
    timers: [Timer; 2],
}

enum Direction {
    In,
    Out,
}

impl<S> Watched<S> {
    pub fn new(stream: S, longest_silence: Duration) -> Self {
        let timers = [(); 2].map(|()| Timer::new(longest_silence));
        Self { stream, longest_silence, last_moved: timers[0].now(), timers }
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        direction: Direction,
        polled: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let timer = &mut self.timers[direction as usize];
        if polled.is_ready() {
            self.last_moved = timer.now();
            return polled;
        }
        let expired = timer.poll(cx, self.last_moved + self.longest_silence);
        expired.map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.watch(cx, Direction::In, polled)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, Direction::Out, polled)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
