//! Parses a response's status line and headers.

use std::io;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::framing::Framing;
use super::parse::{MAX_HEADERS, incomplete, lenient_parser, malformed, parse_header};

pub struct Head {
    pub status: StatusCode,
    /// `None` if the reason phrase is the status's canonical one.
    pub reason: Option<Bytes>,
    pub framing: Framing,
    /// Whether another request may follow on the connection.
    pub keep_alive: bool,
}

/// Parses the head of a response to `method`, and replaces the contents of `headers`. Returns
/// `None` if more input is needed.
pub fn read_head(
    input: &mut Bytes,
    method: &Method,
    headers: &mut HeaderMap,
) -> io::Result<Option<Head>> {
    let mut lines = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let progress = lenient_parser()
        .parse_response_with_uninit_headers(&mut parsed, input, &mut lines)
        .map_err(|error| malformed(format_args!("the response is not HTTP/1: {error}")))?;
    let httparse::Status::Complete(size) = progress else { return incomplete(input) };

    let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
    let reason = parsed.reason.filter(|&reason| Some(reason) != status.canonical_reason());
    let reason = reason.map(|reason| Bytes::copy_from_slice(reason.as_bytes()));

    let mut framing_headers = FramingHeaders::default();
    headers.clear();
    for line in parsed.headers.iter() {
        let (name, mut value) = parse_header(line, input)?;
        if framing_headers.record(&name, &mut value)? {
            headers.append(name, value);
        }
    }
    let is_http11 = parsed.version == Some(1);
    input.advance(size);

    if framing_headers.is_chunked && framing_headers.length.is_some() {
        headers.remove(CONTENT_LENGTH);
    }
    let has_body = method != Method::HEAD && !matches!(status.as_u16(), 100..200 | 204 | 304);
    let framing = match framing_headers.length {
        _ if !has_body => Framing::Length(0),
        _ if framing_headers.is_chunked && !is_http11 => {
            return Err(malformed("a response in HTTP/1.0 is chunked"));
        }
        _ if framing_headers.is_chunked => Framing::BeforeChunk,
        Some(length) => Framing::Length(length),
        None => Framing::UntilClose,
    };
    let keep_alive = !framing_headers.has_close
        && (is_http11 || framing_headers.has_keep_alive)
        && framing != Framing::UntilClose;
    Ok(Some(Head { status, reason, framing, keep_alive }))
}

/// What `Content-Length`, `Transfer-Encoding` and `Connection` say.
#[derive(Default)]
struct FramingHeaders {
    length: Option<u64>,
    is_chunked: bool,
    has_close: bool,
    has_keep_alive: bool,
}

impl FramingHeaders {
    /// Returns whether to keep the header. Collapses a list of equal lengths into one.
    fn record(&mut self, name: &HeaderName, line: &mut HeaderValue) -> io::Result<bool> {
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
            // This header is not forwarded, so the client could not decode any other coding.
            "transfer-encoding" if self.is_chunked || !value.eq_ignore_ascii_case(b"chunked") => {
                Err(malformed("it used a transfer coding other than chunked"))
            }
            "transfer-encoding" => {
                self.is_chunked = true;
                Ok(false)
            }
            "connection" => {
                let mut names_headers = false;
                for token in tokens() {
                    match token {
                        _ if token.eq_ignore_ascii_case(b"close") => self.has_close = true,
                        _ if token.eq_ignore_ascii_case(b"keep-alive") => {
                            self.has_keep_alive = true;
                        }
                        _ => names_headers = true,
                    }
                }
                Ok(names_headers)
            }
            _ => Ok(true),
        }
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}
