//! A request's body whose start has been read for the rules, and is read again by the application.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::budget::{self, Share};

/// hyper copies what it is given. So bytes that were read ahead go in pieces, and keep their share of the
/// budget until the last.
const MAX_PIECE: usize = 32 << 10;

/// A request's body, as the service behind a [`RulesLayer`](crate::RulesLayer) gets it. The rules may have
/// read its start, and the service still gets all of it.
pub struct ReadAhead<B> {
    ahead: Option<Box<Ahead>>,
    rest: Option<B>,
}

/// The start of a body, which has been read and is to be read again.
pub struct Ahead {
    pub bytes: Bytes,
    /// The frame that follows the bytes.
    pub last: Option<Frame<Bytes>>,
    /// The share of the budget that the bytes take.
    pub share: Option<Share>,
}

/// An empty body.
impl<B> Default for ReadAhead<B> {
    fn default() -> Self {
        Self { ahead: None, rest: None }
    }
}

#[doc(hidden)]
impl<B: Body> ReadAhead<B> {
    pub fn new(body: B) -> Self {
        Self { ahead: None, rest: Some(body) }
    }

    /// What has yet to come from the client.
    pub fn rest(&self) -> Option<&B> {
        self.rest.as_ref()
    }

    pub fn put_back(&mut self, ahead: Ahead) {
        self.ahead = (!ahead.bytes.is_empty() || ahead.last.is_some()).then(|| Box::new(ahead));
    }

    /// Takes the body out, if all of it has been read ahead.
    pub fn take_whole(&mut self) -> Option<Ahead> {
        let is_whole = self.rest.as_ref().is_none_or(B::is_end_stream);
        self.ahead.take_if(|_| is_whole).map(|ahead| *ahead)
    }

    /// Completes if the buffered bytes are evicted from the budget for another client's body.
    pub async fn lost_its_share(&mut self) {
        match &mut self.ahead {
            Some(ahead) => budget::lost(&mut ahead.share).await,
            None => std::future::pending().await,
        }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for ReadAhead<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Some(ahead) = self.ahead.take() else {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            let frame = Pin::new(rest).poll_frame(cx);
            // A body of unknown length may never say `is_end_stream`.
            if let Poll::Ready(None) = frame {
                self.rest = None;
            }
            return frame;
        };
        let Ahead { mut bytes, last, share } = *ahead;
        if bytes.is_empty() {
            return Poll::Ready(last.map(Ok));
        }
        let piece = bytes.split_to(bytes.len().min(MAX_PIECE));
        self.put_back(Ahead { bytes, last, share });
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_none() && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    /// With bytes read ahead, the request's own headers say how long the body is.
    fn size_hint(&self) -> SizeHint {
        match (&self.ahead, &self.rest) {
            (Some(_), _) => SizeHint::new(),
            (None, Some(rest)) => rest.size_hint(),
            (None, None) => SizeHint::with_exact(0),
        }
    }
}
