//! Bodies, and the answers that we make ourselves.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use bytesize::ByteSize;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use hyper::body::{Body as _, Frame, SizeHint};
use weirgate::store::StoreError;

/// Our own bytes, or the upstream's as they arrive.
pub enum Body {
    Whole(Bytes),
    Streamed {
        incoming: BoxBody<Bytes, BodyError>,
        /// It comes before `hold`, and so is dropped first: a cost is settled before the place is free.
        watcher: Option<Box<dyn Watcher>>,
        hold: Option<Hold>,
    },
    /// Our own bytes, and then trailers.
    Trailed(Bytes, Option<fn() -> HeaderMap>),
    /// A stream of our own, or a body that the access log follows.
    Other(BoxBody<Bytes, BodyError>),
}

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

impl Body {
    pub fn streamed(
        incoming: impl hyper::body::Body<Data = Bytes, Error = BodyError> + Send + Sync + 'static,
    ) -> Self {
        Self::Streamed { incoming: BoxBody::new(incoming), watcher: None, hold: None }
    }
}

/// Sees a body pass. It is dropped when that has ended, however it ends.
pub trait Watcher: Send + Sync {
    fn see(&mut self, frame: &Frame<Bytes>);

    /// All of it has come.
    fn see_end(&mut self);
}

/// Something that is dropped when a response has ended. A response of 101 has it in its extensions.
#[derive(Clone)]
pub struct Hold(#[expect(dead_code, reason = "it is only dropped")] Arc<dyn Send + Sync>);

impl Hold {
    pub fn new(held: impl Send + Sync + 'static) -> Self {
        Self(Arc::new(held))
    }

    pub fn until_end_of(self, response: &mut Response<Body>) {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.extensions_mut().insert(self);
        } else if let Body::Streamed { incoming, hold, .. } = response.body_mut()
            && !incoming.is_end_stream()
        {
            *hold = Some(self);
        }
    }
}

impl hyper::body::Body for Body {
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
            Self::Streamed { incoming, watcher, hold, .. } => {
                let frame = ready!(Pin::new(&mut *incoming).poll_frame(cx));
                let is_whole = match &frame {
                    Some(Ok(frame)) => frame.is_trailers() || incoming.is_end_stream(),
                    Some(Err(_)) => false,
                    None => true,
                };
                if let Some(watcher) = watcher {
                    frame.iter().flatten().for_each(|frame| watcher.see(frame));
                    if is_whole {
                        watcher.see_end();
                    }
                }
                // Before the last frame leaves, so that the client's next request finds the cost
                // settled and the place free.
                if is_whole || matches!(frame, Some(Err(_))) {
                    *watcher = None;
                    *hold = None;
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

/// An error in the same form as the library's refusals.
pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        Self { status, code, detail: detail.to_string() }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", detail)
    }

    pub fn too_large(most_bytes: usize) -> Self {
        let most = ByteSize(most_bytes as u64).to_string().replace(".0 ", " ");
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("the body is larger than {most}"),
        )
    }

    pub fn no_room_for_body() -> Self {
        Self::crowded("too_many_bodies", "too many large bodies are arriving at once")
    }

    pub fn too_slow() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the body did not arrive in time")
    }

    pub fn broken_off() -> Self {
        Self::bad_request("the request's body broke off")
    }

    pub fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "limiter_unavailable", detail)
    }

    /// No room is left for a connection, a stream or a body.
    pub fn crowded(code: &'static str, detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
    }

    /// A whole message of HTTP/1.1, for a socket that hyper does not serve.
    pub fn closing_message(&self) -> Vec<u8> {
        let body = self.json();
        let is_crowded = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let wait = if is_crowded { "retry-after: 1\r\n" } else { "" };
        let message = format!(
            "HTTP/1.1 {}\r\nconnection: close\r\n{wait}content-type: application/problem+json\r\n\
             content-length: {}\r\n\r\n{body}",
            self.status,
            body.len()
        );
        message.into_bytes()
    }

    fn json(&self) -> String {
        let Self { status, code, detail } = self;
        let title = status.canonical_reason();
        let json = serde_json::json!({"type": "about:blank", "title": title, "status": status.as_u16(), "code": code, "detail": detail});
        format!("{json}\n")
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = whole("application/problem+json", self.json());
        *response.status_mut() = self.status;
        response
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if error.is_invalid() { Self::bad_request(error) } else { Self::unavailable(error) }
    }
}
