//! gRPC's statuses.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::{Body, whole};
use super::problem::Problem;

pub const MEDIA_TYPE: &str = "application/grpc";
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");

#[derive(Clone, Copy)]
pub enum Code {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
}

/// The status of a failed call.
pub struct Status {
    pub code: Code,
    pub message: String,
}

impl Status {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// Maps the status of one of Weirgate's own HTTP responses to a gRPC status.
    pub fn of_http(status: StatusCode, message: impl ToString) -> Self {
        let code = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::PAYLOAD_TOO_LARGE => {
                Code::ResourceExhausted
            }
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::REQUEST_TIMEOUT => Code::DeadlineExceeded,
            status if status.is_server_error() => Code::Unavailable,
            _ => Code::InvalidArgument,
        };
        Self::new(code, message)
    }

    /// Builds a trailers-only response, which has HTTP status 200 and no body.
    pub fn into_response(self) -> Response<Body> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let mut response = whole(MEDIA_TYPE, "");
        let headers = response.headers_mut();
        headers.insert(STATUS, (self.code as u16).into());
        if let Ok(message) = utf8_percent_encode(&self.message, ESCAPED).to_string().try_into() {
            headers.insert("grpc-message", message);
        }
        response
    }
}

impl From<Problem> for Status {
    fn from(problem: Problem) -> Self {
        Self::of_http(problem.status, problem.detail)
    }
}

/// Whether the request is a gRPC call. gRPC-Web does not count.
pub fn is_call(head: &Parts) -> bool {
    let media_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let suffix = media_type.and_then(|text| text.strip_prefix(MEDIA_TYPE.as_bytes()));
    head.version == Version::HTTP_2 && matches!(suffix, Some([] | [b'+' | b';', ..]))
}
