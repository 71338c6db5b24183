//! Tracks the progress of a connection's requests, which hyper does not expose.
//!
//! 1. hyper has read a request head and calls [`Session::handle`], which counts the request.
//! 2. The handler returns a response. Until then, no client timeout applies.
//! 3. hyper has buffered the whole response and drops the [`ResponseBody`], which counts it.
//! 4. hyper has written the response and flushes the socket. Only now is the request complete.
//!
//! The request body is read concurrently, and may end before or after these steps.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use weirgate_rules::web::body::{Body, ResponseGuard};
use weirgate_rules::web::tokens::header_has_token;

use crate::net::connection::{Connection, Handler};
use crate::net::tunnel::Upgraded;
use crate::net::upload::{Arriving, Progress, Upload};

/// The upstream's socket and the concurrency slot of a request that got a 101 response.
pub(super) struct Tunnel {
    pub upstream: Upgraded,
    pub hold: Option<ResponseGuard>,
}

/// How to signal to the client that a response is incomplete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Truncation {
    /// The connection closes before the stated length or the last chunk.
    Close,
    /// The connection is reset. In HTTP/1.0, a plain close marks a body without a length as
    /// complete.
    Reset,
}

/// If more of the request body is unread, the response has `Connection: close`, so that the client
/// can stop sending.
const MAX_UNREAD_TO_STAY_OPEN: u64 = 1 << 20;

pub(super) struct Session<H> {
    pub connection: Connection<H>,
    requests: AtomicUsize,
    /// Responses that hyper has buffered completely, but perhaps not written.
    responses: AtomicUsize,
    /// Responses that hyper has written completely.
    responses_sent: AtomicUsize,
    /// Whether the handler is running. The store's and the upstream's timeouts bound that time.
    is_handling: AtomicBool,
    uploads: AtomicUsize,
    last_upload: Mutex<Option<Arc<Progress>>>,
    /// Whether the last response closes the connection because its request body is unread.
    is_closing: AtomicBool,
    /// Set when a response's body has failed, which ends the connection.
    truncation: OnceLock<Truncation>,
    tunnel: Mutex<Option<Tunnel>>,
}

impl<H> Session<H> {
    pub fn new(connection: Connection<H>) -> Self {
        Self {
            connection,
            requests: 0.into(),
            responses: 0.into(),
            responses_sent: 0.into(),
            is_handling: false.into(),
            uploads: 0.into(),
            last_upload: Mutex::default(),
            is_closing: false.into(),
            truncation: OnceLock::new(),
            tunnel: Mutex::default(),
        }
    }

    /// The number of requests whose responses have not been written completely.
    pub fn pending_responses(&self) -> usize {
        self.requests.load(Relaxed) - self.responses_sent.load(Relaxed)
    }

    /// Whether hyper has buffered a complete response that is not yet counted as written.
    pub fn has_unsent(&self) -> bool {
        self.responses.load(Relaxed) > self.responses_sent.load(Relaxed)
    }

    pub fn note_sent(&self) {
        self.responses_sent.store(self.responses.load(Relaxed), Relaxed);
    }

    pub fn is_handling(&self) -> bool {
        self.is_handling.load(Relaxed)
    }

    pub fn is_uploading(&self) -> bool {
        self.uploads.load(Relaxed) > 0
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    pub fn truncation(&self) -> Option<Truncation> {
        self.truncation.get().copied()
    }

    pub fn last_upload(&self) -> Option<Arc<Progress>> {
        self.last_upload.lock().clone()
    }

    pub fn take_tunnel(&self) -> Option<Tunnel> {
        self.tunnel.lock().take()
    }
}

impl<H: Handler> Session<H> {
    /// Not an `async fn`: the request must be counted now, since hyper reads from the socket again
    /// before it polls the future.
    pub fn handle<'a>(
        self: &'a Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<ResponseBody<H>>, Infallible>> + use<'a, H> {
        self.requests.fetch_add(1, Relaxed);
        self.is_handling.store(true, Relaxed);
        self.connection.slot.set_busy(true);
        let is_http10 = request.version() == Version::HTTP_10;
        let (request, pending_upload) = if request.body().is_end_stream() {
            (request.map(|_| Upload::default()), None)
        } else {
            let (request, pending_upload) = self.start_upload(request);
            (request, Some(pending_upload))
        };
        async move {
            let Connection { service, peer, .. } = &self.connection;
            let mut response = service.handler.handle(request, peer).await;
            self.is_handling.store(false, Relaxed);
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let hold = response.extensions_mut().remove();
                let upstream = response.extensions_mut().remove();
                *self.tunnel.lock() = upstream.map(|upstream| Tunnel { upstream, hold });
            } else if let Some(pending_upload) =
                pending_upload.filter(|it| it.must_close(response.status()))
            {
                self.is_closing.store(true, Relaxed);
                response.headers_mut().append(CONNECTION, HeaderValue::from_static("close"));
                // To a client of HTTP/1.0, hyper would otherwise add `keep-alive`.
                *response.version_mut() = pending_upload.version;
            }
            Ok(response.map(|body| ResponseBody { body, is_http10, session: self.clone() }))
        }
    }

    fn start_upload(
        self: &Arc<Self>,
        request: Request<Incoming>,
    ) -> (Request<Upload>, PendingUpload) {
        let (head, body) = request.into_parts();
        let is_held_back = head.version == Version::HTTP_11
            && header_has_token(&head.headers, &EXPECT, "100-continue");
        self.uploads.fetch_add(1, Relaxed);
        let discard_limits = self.connection.limits().into();
        let (upload, progress) =
            Arriving::upload(body, is_held_back, discard_limits, UploadGuard(self.clone()));
        *self.last_upload.lock() = Some(progress.clone());

        let is_last = head.version == Version::HTTP_10
            || header_has_token(&head.headers, &CONNECTION, "close");
        let max_unread =
            if is_last { 0 } else { MAX_UNREAD_TO_STAY_OPEN.min(discard_limits.bytes) };
        let pending_upload = PendingUpload { progress, max_unread, version: head.version };
        (Request::from_parts(head, upload), pending_upload)
    }
}

/// The state of a request body, which decides whether the response closes the connection.
struct PendingUpload {
    progress: Arc<Progress>,
    max_unread: u64,
    version: Version,
}

impl PendingUpload {
    fn must_close(&self, status: StatusCode) -> bool {
        let progress = &self.progress;
        // Without `100 Continue`, the client may or may not send the body, so the start of the next
        // request is unknown.
        if progress.is_held_back() || progress.is_given_up() {
            return true;
        }
        // `Connection: close` may make the client stop sending, so it is left out while the
        // upstream wants the rest. An HTTP/1.0 response may need the close to mark its end.
        let is_wanted = !progress.is_dropped() && status.is_success();
        progress.bytes_left() > self.max_unread && (!is_wanted || self.version == Version::HTTP_10)
    }
}

struct UploadGuard<H>(Arc<Session<H>>);

impl<H> Drop for UploadGuard<H> {
    fn drop(&mut self) {
        self.0.uploads.fetch_sub(1, Relaxed);
    }
}

/// A response body. hyper drops it after taking the last byte.
pub(super) struct ResponseBody<H> {
    body: Body,
    is_http10: bool,
    session: Arc<Session<H>>,
}

impl<H> Drop for ResponseBody<H> {
    fn drop(&mut self) {
        self.session.responses.fetch_add(1, Relaxed);
    }
}

impl<H> hyper::body::Body for ResponseBody<H> {
    type Data = Bytes;
    type Error = Infallible;

    /// On an error, hyper would discard its unwritten output, including the head. So the body stays
    /// pending instead, and the socket fails once hyper has flushed.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.session.truncation().is_some() {
            return Poll::Pending;
        }
        if let Ok(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose() {
            return Poll::Ready(frame.map(Ok));
        }
        let ends_by_close = self.is_http10 && self.body.size_hint().exact().is_none();
        let truncation = if ends_by_close { Truncation::Reset } else { Truncation::Close };
        _ = self.session.truncation.set(truncation);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
