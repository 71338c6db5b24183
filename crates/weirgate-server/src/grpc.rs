//! gRPC's framing and statuses.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;

use super::body::{Body, Problem, whole};

const MEDIA_TYPE: &str = "application/grpc";
const STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// The length of a message's prefix: a compression flag and a 32-bit length.
const PREFIX_LEN: usize = 5;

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

/// Parses the `grpc-timeout` header.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

/// Extracts the single message from a unary call's body.
pub fn unframe(mut body: Bytes) -> Result<Bytes, Status> {
    let prefix = body.try_get_u8().and_then(|flag| Ok((flag, body.try_get_u32()? as usize)));
    match prefix {
        Ok((0, length)) if length == body.len() => Ok(body),
        Ok((1, _)) => Err(Status::new(Code::Unimplemented, "compressed messages are not read")),
        _ => Err(Status::new(Code::InvalidArgument, "the body is not one whole message")),
    }
}

pub fn answer(message: &impl Message) -> Response<Body> {
    whole(MEDIA_TYPE, "").map(|_| Body::Trailed(frame(message), Some(success)))
}

pub fn answer_with_stream<M: Message>(
    messages: impl Stream<Item = M> + Send + Sync + 'static,
) -> Response<Body> {
    let frames = messages.map(|message| Frame::data(frame(&message)));
    let frames = frames.chain(stream::iter([Frame::trailers(success())]));
    whole(MEDIA_TYPE, "").map(|_| Body::Other(BodyExt::boxed(StreamBody::new(frames.map(Ok)))))
}

fn success() -> HeaderMap {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(STATUS, HeaderValue::from_static("0"));
    trailers
}

fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_LEN + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("a Vec grows as needed");
    bytes.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_each_unit() {
        let read = |text: &str| {
            timeout(&HeaderMap::from_iter([(
                "grpc-timeout".parse().unwrap(),
                text.parse().unwrap(),
            )]))
        };
        let micros = ["1H", "2M", "3S", "20m", "19999u", "99999999n"]
            .map(|text| read(text).unwrap().as_micros());
        assert_eq!(micros, [3_600_000_000, 120_000_000, 3_000_000, 20_000, 19_999, 99_999]);
        assert_eq!(["", "m", "20", "20ms", "-1S", "99999999999H"].map(read), [None; 6]);
    }
}
