//! The response body, and helpers for Weirgate's own responses.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

/// Our own bytes, or the application's as they arrive.
pub enum Body {
    Whole(Bytes),
    Streamed {
        incoming: UnsyncBoxBody<Bytes, BodyError>,
        /// Declared before `guard`, and so dropped first: a cost is settled before the slot is freed.
        observer: Option<Box<dyn BodyObserver>>,
        guard: Option<ResponseGuard>,
    },
    /// Our own bytes, and then trailers.
    Trailed(Bytes, Option<fn() -> HeaderMap>),
    /// A stream of our own, or a body that the access log follows.
    Other(UnsyncBoxBody<Bytes, BodyError>),
}

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

impl Body {
    pub fn streamed(
        incoming: impl http_body::Body<Data = Bytes, Error = BodyError> + Send + 'static,
    ) -> Self {
        Self::Streamed { incoming: UnsyncBoxBody::new(incoming), observer: None, guard: None }
    }
}

/// Observes a body's frames. It is dropped when the body ends for any reason.
pub trait BodyObserver: Send {
    fn on_frame(&mut self, frame: &Frame<Bytes>);

    /// The body has ended without an error.
    fn on_end(&mut self);
}

/// Keeps a value alive until a response ends. For a 101, it goes in the extensions, where the tunnel takes
/// it.
#[derive(Clone)]
pub struct ResponseGuard(#[expect(dead_code, reason = "it is only dropped")] Arc<dyn Send + Sync>);

impl ResponseGuard {
    pub fn new(held: impl Send + Sync + 'static) -> Self {
        Self(Arc::new(held))
    }

    pub fn until_end_of(self, response: &mut Response<Body>) {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.extensions_mut().insert(self);
        } else if let Body::Streamed { incoming, guard, .. } = response.body_mut()
            && !incoming.is_end_stream()
        {
            *guard = Some(self);
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Trailed(bytes, trailers) if bytes.is_empty() => {
                Poll::Ready(trailers.take().map(|make| Ok(Frame::trailers(make()))))
            }
            Self::Whole(bytes) | Self::Trailed(bytes, _) => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Streamed { incoming, observer, guard, .. } => {
                let frame = ready!(Pin::new(&mut *incoming).poll_frame(cx));
                let is_whole = match &frame {
                    Some(Ok(frame)) => frame.is_trailers() || incoming.is_end_stream(),
                    Some(Err(_)) => false,
                    None => true,
                };
                if let Some(observer) = observer {
                    frame.iter().flatten().for_each(|frame| observer.on_frame(frame));
                    if is_whole {
                        observer.on_end();
                    }
                }
                // Before the last frame leaves, so that the client's next request finds the cost
                // settled and the slot free.
                if is_whole || matches!(frame, Some(Err(_))) {
                    *observer = None;
                    *guard = None;
                }
                Poll::Ready(frame)
            }
            Self::Other(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed { incoming, .. } => incoming.is_end_stream(),
            Self::Trailed(_, trailers) => trailers.is_none(),
            Self::Other(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed { incoming, .. } => incoming.size_hint(),
            Self::Trailed(..) => SizeHint::new(),
            Self::Other(body) => body.size_hint(),
        }
    }
}

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::Whole(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn plain(text: &'static str) -> Response<Body> {
    whole("text/plain; charset=utf-8", text)
}

pub fn json(value: &serde_json::Value) -> Response<Body> {
    whole("application/json", format!("{value}\n"))
}
