//! An answer's status and fields.

use std::io;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::framing::Framing;
use super::parse::{MAX_HEADERS, await_more, field, lenient_parser, malformed};

pub struct Head {
    pub status: StatusCode,
    /// `None` if it is the usual one for the status.
    pub reason: Option<Bytes>,
    pub framing: Framing,
    /// Whether another request may follow on the connection.
    pub keeps_open: bool,
}

/// Reads the head of the answer to a request of this `method`. Its fields replace those in `fields`.
pub fn read_head(
    input: &mut Bytes,
    method: &Method,
    fields: &mut HeaderMap,
) -> io::Result<Option<Head>> {
    let mut lines = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let progress = lenient_parser()
        .parse_response_with_uninit_headers(&mut parsed, input, &mut lines)
        .map_err(|error| malformed(format_args!("the answer is not HTTP/1: {error}")))?;
    let httparse::Status::Complete(size) = progress else { return await_more(input) };

    let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
    let reason = parsed.reason.filter(|&reason| Some(reason) != status.canonical_reason());
    let reason = reason.map(|reason| Bytes::copy_from_slice(reason.as_bytes()));

    let mut says = Says::default();
    fields.clear();
    for line in parsed.headers.iter() {
        let (name, mut value) = field(line, input)?;
        if says.take_in(&name, &mut value)? {
            fields.append(name, value);
        }
    }
    let is_http11 = parsed.version == Some(1);
    input.advance(size);

    if says.is_chunked && says.length.is_some() {
        fields.remove(CONTENT_LENGTH);
    }
    let has_body = method != Method::HEAD && !matches!(status.as_u16(), 100..200 | 204 | 304);
    let framing = match says.length {
        _ if !has_body => Framing::Length(0),
        _ if says.is_chunked && !is_http11 => {
            return Err(malformed("an answer in HTTP/1.0 is chunked"));
        }
        _ if says.is_chunked => Framing::BeforeChunk,
        Some(length) => Framing::Length(length),
        None => Framing::UntilClose,
    };
    let keeps_open =
        !says.closes && (is_http11 || says.keeps_alive) && framing != Framing::UntilClose;
    Ok(Some(Head { status, reason, framing, keeps_open }))
}

/// What the fields say of the body and of the connection.
#[derive(Default)]
struct Says {
    length: Option<u64>,
    is_chunked: bool,
    closes: bool,
    keeps_alive: bool,
}

impl Says {
    /// Returns whether the line is still of use. A list of equal lengths becomes one length.
    fn take_in(&mut self, name: &HeaderName, line: &mut HeaderValue) -> io::Result<bool> {
        let value = line.as_bytes();
        let tokens = || value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        match name.as_str() {
            "content-length" => {
                let is_first = self.length.is_none();
                let mut is_list = false;
                for token in tokens() {
                    let length = number(token)
                        .ok_or_else(|| malformed("its Content-Length is not a number"))?;
                    if *self.length.get_or_insert(length) != length {
                        return Err(malformed("it has two lengths"));
                    }
                    is_list = token.len() < value.len();
                }
                if let Some(length) = self.length.filter(|_| is_list) {
                    *line = length.into();
                }
                Ok(is_first)
            }
            // Any other coding would be lost with the field.
            "transfer-encoding" if self.is_chunked || !value.eq_ignore_ascii_case(b"chunked") => {
                Err(malformed("it used a transfer coding other than chunked"))
            }
            "transfer-encoding" => {
                self.is_chunked = true;
                Ok(false)
            }
            "connection" => {
                let mut names_fields = false;
                for token in tokens() {
                    match token {
                        _ if token.eq_ignore_ascii_case(b"close") => self.closes = true,
                        _ if token.eq_ignore_ascii_case(b"keep-alive") => self.keeps_alive = true,
                        _ => names_fields = true,
                    }
                }
                Ok(names_fields)
            }
            _ => Ok(true),
        }
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}
