//! A request's body. Whatever a handler leaves of it is read and dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::discard::{Allowance, Leftovers};
use crate::budget::{self, Share};

/// hyper copies what it is given. So bytes that were read ahead go in pieces, and keep their room until
/// the last.
const MAX_PIECE: usize = 32 << 10;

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

    /// Whether the handler has let go of it before its end.
    pub fn is_dropped(&self) -> bool {
        self.is_dropped.load(Relaxed)
    }

    /// Whether the rest took more than its allowance.
    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(Relaxed)
    }
}

/// The default has no bytes.
#[derive(Default)]
pub struct Upload {
    ahead: Option<Box<Ahead>>,
    rest: Arriving,
}

/// The start of a body, which has been read and is to be read again.
pub struct Ahead {
    pub bytes: Bytes,
    /// It follows the bytes.
    pub last: Option<Frame<Bytes>>,
    /// The room that the bytes take.
    pub share: Option<Share>,
}

/// What has yet to come from the client.
#[derive(Default)]
struct Arriving(Option<Box<Unread>>);

struct Unread {
    body: Incoming,
    progress: Arc<Progress>,
    allowance: Allowance,
    /// Dropped when the body has ended, however it ends.
    _held: Box<dyn Send + Sync>,
}

impl Upload {
    pub(super) fn new(
        body: Incoming,
        is_held_back: bool,
        allowance: Allowance,
        held: impl Send + Sync + 'static,
    ) -> (Self, Arc<Progress>) {
        let progress = Arc::new(Progress {
            bytes_left: bytes_left(&body).into(),
            is_held_back: is_held_back.into(),
            is_dropped: false.into(),
            is_given_up: false.into(),
        });
        let unread = Unread { body, progress: progress.clone(), allowance, _held: Box::new(held) };
        (Self { ahead: None, rest: Arriving(Some(Box::new(unread))) }, progress)
    }

    /// Whether the first read will tell the client to send it.
    pub fn is_held_back(&self) -> bool {
        self.rest.is_held_back()
    }

    pub fn put_back(&mut self, ahead: Ahead) {
        self.ahead = (!ahead.bytes.is_empty() || ahead.last.is_some()).then(|| Box::new(ahead));
    }

    /// Takes the body out, if all of it has been read ahead.
    pub fn take_whole(&mut self) -> Option<Ahead> {
        let is_whole = self.rest.is_end_stream();
        self.ahead.take_if(|_| is_whole).map(|ahead| *ahead)
    }

    /// Ends if what has been read ahead must give way.
    pub async fn lost_its_room(&mut self) {
        match &mut self.ahead {
            Some(ahead) => budget::lost(&mut ahead.share).await,
            None => std::future::pending().await,
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(ahead) = self.ahead.take() else { return Pin::new(&mut self.rest).poll_frame(cx) };
        let Ahead { mut bytes, last, share } = *ahead;
        if bytes.is_empty() {
            return Poll::Ready(last.map(Ok));
        }
        let piece = bytes.split_to(bytes.len().min(MAX_PIECE));
        self.put_back(Ahead { bytes, last, share });
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_none() && self.rest.is_end_stream()
    }

    /// With bytes read ahead, the head's own fields say how long it is.
    fn size_hint(&self) -> SizeHint {
        if self.ahead.is_some() { SizeHint::new() } else { self.rest.size_hint() }
    }
}

impl Arriving {
    fn is_held_back(&self) -> bool {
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
            let allowance = unread.allowance;
            let mut rest = Self(Some(unread));
            tokio::spawn(async move {
                allowance.discard(&mut rest).await;
                // Emptied, or dropping `rest` would start all this again.
                if let Some(unread) = rest.0.take() {
                    unread.progress.is_given_up.store(true, Relaxed);
                }
            });
        }
    }
}

impl Leftovers for Arriving {
    async fn skip(&mut self) -> Option<usize> {
        Some(self.frame().await?.ok()?.data_ref().map_or(0, Bytes::len))
    }
}
