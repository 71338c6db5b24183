//! Parsing steps and limits that heads and trailers share.

use std::io;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};

/// The size limit for a head, for trailers, and for a chunk's size line.
const MAX_HEAD_BYTES: usize = 128 << 10;
pub(super) const MAX_HEADERS: usize = 100;

pub(super) fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Asks for more input, unless the incomplete head or line is already too large.
pub(super) fn incomplete<T>(input: &[u8]) -> io::Result<Option<T>> {
    if input.len() > MAX_HEAD_BYTES {
        return Err(malformed("the response has a head or a line of over 128 KiB"));
    }
    Ok(None)
}

/// Accepts malformed syntax that has only one meaning. The client gets the normalised form, as RFC
/// 9112 asks of a proxy.
pub(super) fn lenient_parser() -> httparse::ParserConfig {
    let mut parser = httparse::ParserConfig::default();
    parser
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true);
    parser
}

/// Converts a parsed header without copying its value. `line` must borrow from `input`.
pub(super) fn parse_header(
    line: &httparse::Header<'_>,
    input: &Bytes,
) -> io::Result<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_bytes(line.name.as_bytes()).map_err(malformed)?;
    let value = HeaderValue::from_maybe_shared(input.slice_ref(line.value))
        .or_else(|_| HeaderValue::from_bytes(&unfold(line.value)));
    Ok((name, value.map_err(malformed)?))
}

/// Joins a value that is folded over several lines (obs-fold).
#[cold]
fn unfold(value: &[u8]) -> Vec<u8> {
    let lines = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    Vec::from_iter(lines.filter(|line| !line.is_empty())).join(&b' ')
}
