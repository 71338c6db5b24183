//! An HTTP/2 stream, which is reset if its client stops reading.
//!
//! A client can withhold flow-control window while pinging the connection, so a socket timeout is
//! not enough. Each stream sends one chunk at a time and times that chunk's progress.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use hyper::body::{Frame, SizeHint};
use weirgate_rules::web::body::{Body, BodyError};

use super::session::{Activity, Session};

/// Replaces `idle_timeout` while a stalled stream holds a scarce slot or delays a shutdown.
const CONTENDED_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The value of `last_progress` while no chunk is waiting. Read as a time, it is never in the past.
const NO_CHUNK: u64 = u64::MAX;

tokio::task_local! {
    static CURRENT: Arc<Stream>;
}

/// A stream holds its slot until the last chunk is sent and the upload has ended.
pub(super) struct Stream {
    pub session: Arc<Session>,
    has_slot: bool,
    /// When the client last took a part of the chunk, in microseconds.
    last_progress: AtomicU64,
    /// Whether the client has taken any byte of the response body.
    has_started: AtomicBool,
    chunk_sent: AtomicWaker,
}

impl Stream {
    /// The stream of the current task. hyper wraps the service's future before the [`Executor`]
    /// sees it, so a task-local is the only link between the two.
    pub fn current() -> Arc<Self> {
        CURRENT.with(Arc::clone)
    }

    pub fn has_slot(&self) -> bool {
        self.has_slot
    }

    fn note_progress(&self) {
        self.last_progress.store(self.session.clock.now().as_micros() as u64, Relaxed);
    }

    async fn stalled(&self) {
        let idle_timeout = self.session.limits.idle_timeout;
        loop {
            tokio::time::sleep(STALL_CHECK_INTERVAL.min(idle_timeout)).await;
            let last_progress = Duration::from_micros(self.last_progress.load(Relaxed));
            let stalled_for = self.session.clock.now().saturating_sub(last_progress);
            // A download that has begun may only be pausing, so it keeps all of `drain_timeout`.
            let slot = &self.session.slot;
            let is_contended = slot.are_streams_scarce()
                || (slot.is_draining() && !self.has_started.load(Relaxed));
            if stalled_for >= idle_timeout || (stalled_for >= CONTENDED_TIMEOUT && is_contended) {
                return;
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.has_slot {
            self.session.remove_stream();
        }
    }
}

/// Runs each stream as a task. Dropping hyper's future resets the stream.
#[derive(Clone)]
pub(super) struct Executor(pub Arc<Session>);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, exchange: F) {
        let activity = Activity::new(&self.0);
        let stream = Arc::new(Stream {
            session: self.0.clone(),
            has_slot: self.0.try_add_stream(),
            last_progress: NO_CHUNK.into(),
            has_started: false.into(),
            chunk_sent: AtomicWaker::new(),
        });
        // Boxed, or the task's state would hold the future twice.
        let exchange = Box::pin(CURRENT.scope(stream.clone(), exchange));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = exchange => stream.session.note_response_sent(),
                () = stream.stalled() => {}
            }
            drop(activity);
        });
    }
}

/// A response body that yields its next chunk only after the previous chunk is sent.
pub(super) struct ResponseBody {
    body: Body,
    stream: Arc<Stream>,
    is_empty: bool,
    /// The body's error, held back for one poll.
    error: Option<BodyError>,
}

impl ResponseBody {
    pub fn new(body: Body, stream: Arc<Stream>) -> Self {
        Self { is_empty: hyper::body::Body::is_end_stream(&body), body, stream, error: None }
    }
}

impl hyper::body::Body for ResponseBody {
    type Data = Chunk;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BodyError>>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        // Only Envoy gets a `Trailed` body. Envoy is trusted to read, and not waiting lets the
        // whole response go out in one write.
        if !matches!(self.body, Body::Trailed(..)) {
            self.stream.chunk_sent.register(cx.waker());
            if self.stream.last_progress.load(Relaxed) != NO_CHUNK {
                return Poll::Pending;
            }
        }
        let frame = match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose() {
            Ok(frame) => frame,
            // A reset would discard a head that is still queued, so let the connection's task send
            // it first.
            Err(error) => {
                self.error = Some(error);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
        let to_chunk = |bytes| {
            self.stream.note_progress();
            Chunk { bytes, stream: self.stream.clone() }
        };
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(to_chunk))))
    }

    /// Never marks a chunk as the last, or hyper would leave it in a buffer that has no timeout.
    fn is_end_stream(&self) -> bool {
        self.is_empty
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Body data that records the stream's progress as hyper writes it.
pub(super) struct Chunk {
    bytes: Bytes,
    stream: Arc<Stream>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.stream.has_started.store(true, Relaxed);
        self.stream.note_progress();
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.stream.last_progress.store(NO_CHUNK, Relaxed);
        self.stream.chunk_sent.wake();
    }
}
