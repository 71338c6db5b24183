//! A request's body. Whatever a handler leaves of it is read and dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use weirgate_rules::web::read_ahead::ReadAhead;

use super::discard::{DiscardLimits, Discardable};

/// How far a body has been read.
pub(super) struct Progress {
    /// `u64::MAX` until the end, if the length is not stated.
    bytes_left: AtomicU64,
    /// Whether the client holds the body back until it gets `100 Continue`. hyper sends that at the
    /// first read.
    is_held_back: AtomicBool,
    is_dropped: AtomicBool,
    is_given_up: AtomicBool,
}

impl Progress {
    pub fn bytes_left(&self) -> u64 {
        self.bytes_left.load(Relaxed)
    }

    pub fn is_held_back(&self) -> bool {
        self.is_held_back.load(Relaxed)
    }

    /// Whether the handler dropped the body before its end.
    pub fn is_dropped(&self) -> bool {
        self.is_dropped.load(Relaxed)
    }

    /// Whether discarding the rest exceeded `discard_timeout` or `max_discard_size`.
    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(Relaxed)
    }
}

pub type Upload = ReadAhead<Arriving>;

/// The part of a request's body that the client has yet to send.
pub struct Arriving(Option<Box<Unread>>);

struct Unread {
    body: Incoming,
    progress: Arc<Progress>,
    discard_limits: DiscardLimits,
    /// Dropped when the body has ended, however it ends.
    _held: Box<dyn Send + Sync>,
}

impl Arriving {
    pub(super) fn upload(
        body: Incoming,
        is_held_back: bool,
        discard_limits: DiscardLimits,
        held: impl Send + Sync + 'static,
    ) -> (Upload, Arc<Progress>) {
        let progress = Arc::new(Progress {
            bytes_left: bytes_left(&body).into(),
            is_held_back: is_held_back.into(),
            is_dropped: false.into(),
            is_given_up: false.into(),
        });
        let unread =
            Unread { body, progress: progress.clone(), discard_limits, _held: Box::new(held) };
        (Upload::new(Self(Some(Box::new(unread)))), progress)
    }

    /// Whether the first read will tell the client to send the body.
    pub fn is_held_back(&self) -> bool {
        self.0.as_ref().is_some_and(|unread| unread.progress.is_held_back())
    }
}

fn bytes_left(body: &Incoming) -> u64 {
    body.size_hint().exact().unwrap_or(u64::MAX)
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(Unread { body, progress, .. }) = self.0.as_deref_mut() else {
            return Poll::Ready(None);
        };
        progress.is_held_back.store(false, Relaxed);
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        match &frame {
            Some(Err(_)) => self.0 = None,
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {
                progress.bytes_left.store(bytes_left(body), Relaxed);
            }
            _ => {
                progress.bytes_left.store(0, Relaxed);
                self.0 = None;
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |unread| unread.body.size_hint())
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if self.is_end_stream() || self.is_held_back() {
            return;
        }
        // A small body has usually come with its head, and needs no task.
        _ = Pin::new(&mut *self).poll_frame(&mut Context::from_waker(Waker::noop()));
        if let Some(unread) = self.0.take() {
            unread.progress.is_dropped.store(true, Relaxed);
            let discard_limits = unread.discard_limits;
            let mut rest = Self(Some(unread));
            tokio::spawn(async move {
                discard_limits.discard(&mut rest).await;
                // Emptied, or dropping `rest` would start all this again.
                if let Some(unread) = rest.0.take() {
                    unread.progress.is_given_up.store(true, Relaxed);
                }
            });
        }
    }
}

impl Discardable for Arriving {
    async fn skip(&mut self) -> Option<usize> {
        Some(self.frame().await?.ok()?.data_ref().map_or(0, Bytes::len))
    }
}
