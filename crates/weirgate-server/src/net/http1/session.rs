//! How far a connection's requests have come. hyper does not tell, so we follow them ourselves.
//!
//! 1. hyper has read a head, and calls [`Session::handle`]. That counts a request.
//! 2. The handler gives a response. Until then, the client is not timed.
//! 3. hyper has taken the response's last byte, and drops its [`ResponseBody`]. That counts a response.
//! 4. hyper has written it, and flushes the socket. Only now does the socket owe nothing.
//!
//! An upload runs beside these steps, and may end before or after them.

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

use crate::body::{Body, Hold};
use crate::net::connection::{Connection, Handler};
use crate::net::tunnel::Upgraded;
use crate::net::upload::{Progress, Upload};
use crate::tokens::lists;

/// What a response of 101 leaves behind.
pub(super) struct Tunnel {
    pub upstream: Upgraded,
    pub hold: Option<Hold>,
}

/// How a client learns that its response is not whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Truncation {
    /// The connection closes before the stated length or the last chunk.
    Close,
    /// In HTTP/1.0, a close is the proper end of a body whose length is not stated.
    Reset,
}

/// With more of a body unread than this, the answer closes the connection. Its client may then stop
/// sending.
const MAX_UNREAD_TO_STAY_OPEN: u64 = 1 << 20;

pub(super) struct Session<H> {
    pub connection: Connection<H>,
    requests: AtomicUsize,
    /// Responses that hyper has taken whole. It may not have written them yet.
    responses: AtomicUsize,
    /// Those of them that it has written to their end.
    responses_sent: AtomicUsize,
    /// Whether a request waits for its answer, which the store's and the upstream's deadlines bound.
    is_handling: AtomicBool,
    uploads: AtomicUsize,
    last_upload: Mutex<Option<Arc<Progress>>>,
    /// Whether the last response has left an upload unread, and ends the connection.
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

    /// The requests whose responses have not been written to their end.
    pub fn pending_responses(&self) -> usize {
        self.requests.load(Relaxed) - self.responses_sent.load(Relaxed)
    }

    /// Whether hyper has taken a response whole that does not count as written yet.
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
    /// The request counts from this call, since hyper reads on before it polls the future.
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
        let is_held_back =
            head.version == Version::HTTP_11 && lists(&head.headers, &EXPECT, "100-continue");
        self.uploads.fetch_add(1, Relaxed);
        let allowance = self.connection.limits().into();
        let (upload, progress) =
            Upload::new(body, is_held_back, allowance, UploadGuard(self.clone()));
        *self.last_upload.lock() = Some(progress.clone());

        let is_last =
            head.version == Version::HTTP_10 || lists(&head.headers, &CONNECTION, "close");
        let max_unread = if is_last { 0 } else { MAX_UNREAD_TO_STAY_OPEN.min(allowance.bytes) };
        let pending_upload = PendingUpload { progress, max_unread, version: head.version };
        (Request::from_parts(head, upload), pending_upload)
    }
}

/// A request that has a body, while it waits for its answer.
struct PendingUpload {
    progress: Arc<Progress>,
    max_unread: u64,
    version: Version,
}

impl PendingUpload {
    fn must_close(&self, status: StatusCode) -> bool {
        let progress = &self.progress;
        // A body that was never asked for may or may not come, so nothing can follow it.
        if progress.is_held_back() || progress.is_given_up() {
            return true;
        }
        // A client that is told to close may stop sending, so it is not told while the upstream
        // wants the rest. In HTTP/1.0, though, only the close may end the response.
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

/// A response's body. hyper drops it when it has taken the last byte.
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

    /// Given an error, hyper would drop what it has not written yet, the head included. So the body
    /// stalls instead, and the socket fails when hyper has flushed.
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
