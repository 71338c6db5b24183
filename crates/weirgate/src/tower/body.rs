use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::Permit;

pin_project! {
    /// The body of the inner service's response, or of a rejection. It holds the request's
    /// concurrency slots until it ends or is dropped.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        ours: Bytes,
        permit: Option<Permit>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn inner(body: B, permit: Option<Permit>) -> Self {
        Self { inner: Some(body), ours: Bytes::new(), permit }
    }

    pub(super) fn ours(bytes: Bytes) -> Self {
        Self { inner: None, ours: bytes, permit: None }
    }
}

/// An empty body, which outer layers such as CORS need for their own responses.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::ours(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.inner.as_pin_mut() {
            Some(mut inner) => {
                let frame = ready!(inner.as_mut().poll_frame(cx));
                // Free the slots before the last frame is sent, so that the client's next request
                // finds room.
                if this.permit.is_some() && (!matches!(frame, Some(Ok(_))) || inner.is_end_stream())
                {
                    *this.permit = None;
                }
                Poll::Ready(frame)
            }
            None if this.ours.is_empty() => Poll::Ready(None),
            None => Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.ours))))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.ours.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(self.ours.len() as u64), B::size_hint)
    }
}
