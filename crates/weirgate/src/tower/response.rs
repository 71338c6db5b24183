//! What the layer writes to a response.

use bytes::{Buf, Bytes};
use futures_util::stream;
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, request};
use http_body::Body;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::config::Config;
use super::request::{grpc_type, has_http1_body, is_sending_body};
use crate::http::{HeaderWriter, Rejection, drain};
use crate::{Pending, Refusal};

/// A response has few headers, so searching them is quicker than hashing a name.
impl HeaderWriter for HeaderMap {
    #[inline(always)]
    fn visit_header(&self, name: &'static str, visit: &mut dyn FnMut(&[u8])) {
        let name = header_name(name);
        if self.keys().any(|key| *key == name) {
            self.get_all(name).iter().for_each(|value| visit(value.as_bytes()));
        }
    }

    #[inline(always)]
    fn remove_header(&mut self, name: &'static str) {
        let name = header_name(name);
        if self.keys().any(|key| *key == name) {
            self.remove(name);
        }
    }

    #[inline(always)]
    fn append_shared(&mut self, name: &'static str, value: &HeaderValue) {
        _ = self.try_append(header_name(name), value.clone());
    }

    #[inline(always)]
    fn append_header(&mut self, name: &'static str, value: &[u8]) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            _ = self.try_append(header_name(name), value);
        }
    }
}

/// `from_static` checks each letter, so the usual names are checked at compile time.
#[inline(always)]
fn header_name(name: &'static str) -> HeaderName {
    match name {
        "ratelimit" => const { HeaderName::from_static("ratelimit") },
        "ratelimit-policy" => const { HeaderName::from_static("ratelimit-policy") },
        "retry-after" => RETRY_AFTER,
        "x-ratelimit-limit" => const { HeaderName::from_static("x-ratelimit-limit") },
        "x-ratelimit-remaining" => const { HeaderName::from_static("x-ratelimit-remaining") },
        "x-ratelimit-reset" => const { HeaderName::from_static("x-ratelimit-reset") },
        _ => HeaderName::from_static(name),
    }
}

/// The default response, with a JSON body. It is for handlers that check a limiter themselves.
impl From<Rejection> for Response<Bytes> {
    fn from(rejection: Rejection) -> Self {
        rejection.to_response(HeaderMap::new())
    }
}

impl From<Refusal> for Response<Bytes> {
    fn from(refusal: Refusal) -> Self {
        Rejection::from(refusal).into()
    }
}

impl Rejection {
    /// `headers` is emptied first. A server passes those of the request, which saves two allocations.
    #[doc(hidden)]
    pub fn to_response(&self, mut headers: HeaderMap) -> Response<Bytes> {
        headers.clear();
        headers
            .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/problem+json") });
        self.headers().add_to(&mut headers);
        let mut response = Response::new(self.problem_bytes());
        *response.headers_mut() = headers;
        self.set_status(&mut response);
        response
    }

    /// Gives an application's own response this rejection's status and headers.
    pub(super) fn complete<B>(&self, mut response: Response<B>) -> Response<B> {
        self.set_status(&mut response);
        self.headers().set_on(response.headers_mut());
        response
    }

    fn set_status<B>(&self, response: &mut Response<B>) {
        let status = StatusCode::from_u16(self.status_for(response.status().as_u16()));
        *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    }
}

pub(super) fn reject(
    config: &Config,
    rejection: Rejection,
    request: &request::Parts,
    upload: impl Body + Send + 'static,
) -> Pending<Response<Bytes>> {
    let response = match (grpc_type(request), &config.respond) {
        (Some(grpc), _) => Pending::ready(grpc_status(&rejection, grpc)),
        (None, Some(respond)) => respond(rejection),
        (None, None) => Pending::ready(rejection.into()),
    };
    drain_upload(request, upload).then(|connection| {
        response.map(|mut response| {
            response.headers_mut().extend(connection);
            response
        })
    })
}

/// Reads and drops the upload of a refused request. The result is a header to put on the refusal.
pub fn drain_upload(
    request: &request::Parts,
    upload: impl Body + Send + 'static,
) -> Pending<Option<(HeaderName, HeaderValue)>> {
    if upload.is_end_stream() {
        return Pending::ready(None);
    }
    let (is_sending, is_http1) = (is_sending_body(request), has_http1_body(request));
    Pending::later(async move {
        let announced = upload.size_hint().lower();
        let mut upload = std::pin::pin!(upload);
        let sizes = stream::poll_fn(|cx| {
            let frame = upload.as_mut().poll_frame(cx);
            frame.map_ok(|frame| frame.data_ref().map_or(0, Buf::remaining)).map_err(drop)
        });
        let is_read = is_sending && drain(announced, sizes).await;
        // hyper closes a connection whose request is not read, and does not say so by itself.
        (is_http1 && !is_read).then(|| (CONNECTION, HeaderValue::from_static("close")))
    })
}

/// The response to a gRPC call has status 200 and no body.
fn grpc_status(rejection: &Rejection, content_type: &HeaderValue) -> Response<Bytes> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type.clone());
    rejection.headers().add_to(headers);
    let status = match rejection.status() {
        429 => 8,  // RESOURCE_EXHAUSTED
        503 => 14, // UNAVAILABLE
        400 => 3,  // INVALID_ARGUMENT
        _ => 13,   // INTERNAL
    };
    headers.insert("grpc-status", status.into());
    headers.append_header(
        "grpc-message",
        utf8_percent_encode(rejection.message(), ESCAPED).to_string().as_bytes(),
    );
    if let Some(decision) = rejection.decision().filter(|_| rejection.status() == 429) {
        // A negative pushback tells the client not to retry.
        let wait = decision.retry_after().map(|wait| wait.as_micros().div_ceil(1000) as i64);
        headers.insert("grpc-retry-pushback-ms", wait.unwrap_or(-1).into());
    }
    response
}
