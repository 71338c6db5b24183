//! Wraps a client's socket for hyper, to add timeouts and to keep hyper from closing it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Interval, MissedTickBehavior};

use super::session::Session;
use crate::net::timer::Timer;

/// A half-closed socket looks the same whether its client awaits the response or has gone. The
/// client counts as gone once nothing has been sent to it for this long.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(1);
/// How often to poll for a close that is queued behind unread input, which wakes no task.
const CLOSE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Socket<H> {
    stream: TcpStream,
    session: Arc<Session<H>>,
    timer: Timer,
    last_progress: Duration,
    /// When the first byte of the current request head arrived.
    head_started: Option<Duration>,
    /// Whether hyper has waited for input since its last flush, and so would see a close.
    is_reading: bool,
    /// Created when input is first left unread.
    close_checks: Option<Interval>,
    is_write_blocked: bool,
    is_half_closed: bool,
    /// The status that hyper chose for a request that it could not read.
    malformed: Option<StatusCode>,
}

impl<H> Socket<H> {
    pub fn new(stream: TcpStream, session: Arc<Session<H>>) -> Self {
        let limits = session.connection.limits();
        let interval = limits.header_timeout.min(limits.idle_timeout);
        let mut timer = Timer::new(interval);
        let opened = session.connection.opened;
        // The wait for the first byte has used up some of the time for the head.
        if timer.now() > opened + interval / 10 {
            timer.tighten(interval);
        }
        Self {
            stream,
            last_progress: timer.now(),
            timer,
            head_started: Some(opened),
            is_reading: false,
            close_checks: None,
            is_write_blocked: false,
            is_half_closed: false,
            malformed: None,
            session,
        }
    }

    pub fn into_parts(self) -> (TcpStream, Option<StatusCode>) {
        (self.stream, self.malformed)
    }

    fn has_pending_response(&self) -> bool {
        self.session.pending_responses() > 0
    }

    fn deadline(&self) -> Duration {
        let limits = self.session.connection.limits();
        if self.is_half_closed && !self.is_write_blocked {
            self.last_progress + HALF_CLOSED_TIMEOUT
        } else if self.session.is_handling() {
            Duration::MAX
        } else if let Some(started) = self.head_started.filter(|_| !self.has_pending_response()) {
            started + limits.header_timeout
        } else {
            self.last_progress + limits.idle_timeout
        }
    }

    /// Fails once the client has disconnected, without reading. hyper reads only when it wants a
    /// head or body data, and so would miss a disconnect while a response is pending.
    fn poll_disconnect(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_half_closed && self.stream.poll_read_ready(cx)?.is_ready() {
            self.check_for_close(cx)?;
        }
        self.wait(cx)
    }

    fn check_for_close(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let checks = self.close_checks.get_or_insert_with(|| {
            let mut checks = tokio::time::interval(CLOSE_CHECK_INTERVAL);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            checks
        });
        while checks.poll_tick(cx).is_ready() {}

        let state = self.stream.ready(Interest::READABLE).now_or_never().transpose()?;
        if !state.is_some_and(|state| state.is_read_closed()) {
            return Ok(());
        }
        if let Some(reset) = self.stream.take_error()? {
            return Err(reset);
        }
        if self.session.is_uploading() {
            // Body data sent before the close must still reach a slow upstream, so no timeout
            // starts.
            self.session.connection.peer.has_left.store(true, Relaxed);
        } else {
            self.note_half_closed();
        }
        Ok(())
    }

    fn note_half_closed(&mut self) {
        if !self.is_half_closed {
            self.is_half_closed = true;
            self.session.connection.peer.has_left.store(true, Relaxed);
            self.last_progress = self.timer.now();
            self.timer.tighten(HALF_CLOSED_TIMEOUT);
        }
    }

    fn wait<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let deadline = self.deadline();
        self.timer.poll(cx, deadline).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<H> AsyncRead for Socket<H> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(cx, buffer)?.is_pending() {
            self.is_reading = true;
            return self.wait(cx);
        }
        if buffer.filled().len() > before {
            self.last_progress = self.timer.now();
            if self.head_started.is_none()
                && !self.has_pending_response()
                && !self.session.is_uploading()
            {
                self.head_started = Some(self.last_progress);
            }
        } else if self.has_pending_response() {
            // If hyper saw the end of input now, it would drop the request.
            self.note_half_closed();
            return self.wait(cx);
        }
        Poll::Ready(Ok(()))
    }
}

/// Writes are not vectored: hyper then joins head and body, and one `send` is cheaper than a `writev`.
impl<H> AsyncWrite for Socket<H> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // With no request pending, this is hyper's empty response to a malformed request. Keep only
        // its status, for `respond_to_malformed`.
        if !self.has_pending_response() {
            let status = bytes.split(|&byte| byte == b' ').nth(1);
            self.malformed = status.and_then(|digits| StatusCode::from_bytes(digits).ok());
            return Poll::Ready(Ok(bytes.len()));
        }
        self.head_started = None;
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.is_write_blocked = polled.is_pending();
        if self.is_write_blocked {
            return self.wait(cx);
        }
        self.last_progress = self.timer.now();
        polled
    }

    /// hyper calls this when it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.session.truncation().is_some() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        if self.session.has_unsent() {
            // The client may stop uploading and wait for EOF as the end of the response.
            if self.session.is_closing() {
                ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            }
            self.session.note_sent();
            self.session.connection.slot.set_busy(self.has_pending_response());
            if self.is_half_closed {
                cx.waker().wake_by_ref();
            }
        }
        if !std::mem::take(&mut self.is_reading) && self.has_pending_response() {
            _ = self.poll_disconnect(cx)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Does nothing, since the socket may still be needed for an error response or a tunnel.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
