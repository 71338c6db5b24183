//! The body of a response that has passed the layer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::web::body::{Body, BodyError};

/// The body of the inner service's response, or of a refusal. When it ends or is dropped, the costs that it
/// has shown are settled, and the request's concurrency slots are freed.
pub struct ResponseBody(pub(super) Body);

/// An empty body, which outer layers such as CORS need for their own responses.
impl Default for ResponseBody {
    fn default() -> Self {
        Self(Body::Whole(Bytes::new()))
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
