//! Errors as problem details (RFC 9457).

use bytesize::ByteSize;
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use weirgate::store::StoreError;

use super::body::{Body, whole};

/// An error in the same form as the library's refusals.
#[derive(Debug)]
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

    pub fn too_large(max_bytes: usize) -> Self {
        let max = ByteSize(max_bytes as u64).to_string().replace(".0 ", " ");
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("the body is larger than {max}"),
        )
    }

    pub fn too_many_bodies() -> Self {
        Self::overloaded("too_many_bodies", "too many large bodies are arriving at once")
    }

    pub fn too_slow() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the body did not arrive in time")
    }

    pub fn incomplete_body() -> Self {
        Self::bad_request("the request's body broke off")
    }

    pub fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "limiter_unavailable", detail)
    }

    /// A cap on connections, streams or bodies has been reached.
    pub fn overloaded(code: &'static str, detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
    }

    /// A complete HTTP/1.1 response, for a socket that hyper does not serve.
    pub fn closing_message(&self) -> Vec<u8> {
        let body = self.json();
        let is_overloaded = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let wait = if is_overloaded { "retry-after: 1\r\n" } else { "" };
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

    pub fn to_response(&self) -> Response<Body> {
        let mut response = whole("application/problem+json", self.json());
        *response.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }

    /// Like [`to_response`](Self::to_response), with `Retry-After` on a 503, since an overload is usually
    /// brief.
    pub fn to_response_with_wait(&self) -> Response<Body> {
        let mut response = self.to_response();
        let is_overloaded = self.status == StatusCode::SERVICE_UNAVAILABLE;
        response.headers_mut().extend(is_overloaded.then(|| (RETRY_AFTER, 1.into())));
        response
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if error.is_invalid() { Self::bad_request(error) } else { Self::unavailable(error) }
    }
}
