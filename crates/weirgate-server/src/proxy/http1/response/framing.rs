//! Finds the end of a response body, and decodes chunked bodies.

use std::io;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use httparse::Status;

use super::parse::{MAX_HEADERS, incomplete, lenient_parser, malformed, parse_header};

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// This many more bytes. Every body that has ended is `Length(0)`.
    Length(u64),
    UntilClose,
    BeforeChunk,
    /// This many more bytes of a chunk, and then CRLF.
    InChunk(u64),
    Trailers,
}

pub enum Piece {
    Data(Bytes),
    Trailers(HeaderMap),
    End,
}

impl Framing {
    pub const ENDED: Self = Self::Length(0);

    /// Parses the next piece of the body. Returns `None` if more input is needed.
    pub fn next(&mut self, input: &mut Bytes) -> io::Result<Option<Piece>> {
        loop {
            match self {
                Self::Length(0) => return Ok(Some(Piece::End)),
                _ if input.is_empty() => return Ok(None),
                Self::UntilClose => return Ok(Some(Piece::Data(std::mem::take(input)))),
                Self::InChunk(0) => match input[..] {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        *self = Self::BeforeChunk;
                    }
                    _ => return Err(malformed("a chunk is longer than it says")),
                },
                Self::Length(left) | Self::InChunk(left) => {
                    let size = (*left).min(input.len() as u64);
                    *left -= size;
                    return Ok(Some(Piece::Data(input.split_to(size as usize))));
                }
                Self::BeforeChunk => {
                    // httparse would take a line without digits for the last chunk.
                    let line = httparse::parse_chunk_size(input)
                        .ok()
                        .filter(|_| input[0].is_ascii_hexdigit());
                    let line = line.ok_or_else(|| malformed("a chunk has no size"))?;
                    let Status::Complete((used, size)) = line else { return incomplete(input) };
                    input.advance(used);
                    *self = if size == 0 { Self::Trailers } else { Self::InChunk(size) };
                }
                Self::Trailers => {
                    let Some(trailers) = read_trailers(input)? else { return Ok(None) };
                    *self = Self::ENDED;
                    if !trailers.is_empty() {
                        return Ok(Some(Piece::Trailers(trailers)));
                    }
                }
            }
        }
    }
}

fn read_trailers(input: &mut Bytes) -> io::Result<Option<HeaderMap>> {
    if input.starts_with(b"\r\n") {
        input.advance(2);
        return Ok(Some(HeaderMap::new()));
    }
    // httparse is lenient only with the headers that follow a status line.
    const STATUS_LINE: &[u8] = b"HTTP/1.1 200\r\n";
    let head = Bytes::from([STATUS_LINE, input].concat());
    let mut lines = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Response::new(&mut lines);
    let progress = lenient_parser().parse_response(&mut parsed, &head).map_err(malformed)?;
    let Status::Complete(used) = progress else { return incomplete(input) };
    let trailers =
        parsed.headers.iter().map(|line| parse_header(line, &head)).collect::<io::Result<_>>()?;
    input.advance(used - STATUS_LINE.len());
    Ok(Some(trailers))
}
