//! gRPC's framing and deadlines.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use weirgate_rules::web::body::{Body, whole};
use weirgate_rules::web::grpc::{Code, MEDIA_TYPE, STATUS, Status};

/// The length of a message's prefix: a compression flag and a 32-bit length.
const PREFIX_LEN: usize = 5;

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

pub fn response(message: &impl Message) -> Response<Body> {
    whole(MEDIA_TYPE, "").map(|_| Body::Trailed(frame(message), Some(success)))
}

pub fn streaming_response<M: Message>(
    messages: impl Stream<Item = M> + Send + Sync + 'static,
) -> Response<Body> {
    let frames = messages.map(|message| Frame::data(frame(&message)));
    let frames = frames.chain(stream::iter([Frame::trailers(success())]));
    whole(MEDIA_TYPE, "")
        .map(|_| Body::Other(BodyExt::boxed_unsync(StreamBody::new(frames.map(Ok)))))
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
