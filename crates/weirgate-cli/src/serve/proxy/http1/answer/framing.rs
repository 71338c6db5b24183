//! Where an answer's body ends, and its chunks.

use std::io;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use httparse::Status;

use super::head::field;
use super::{MOST_FIELDS, await_more, malformed};

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// So many bytes. Every body that has ended is `Length(0)`.
    Length(u64),
    UntilClose,
    BeforeChunk,
    /// So many bytes of a chunk, and then its line end.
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

    /// `None` if that takes more input.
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
                    let Status::Complete((used, size)) = line else { return await_more(input) };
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
    let mut lines = [httparse::EMPTY_HEADER; MOST_FIELDS];
    let Status::Complete((used, lines)) =
        httparse::parse_headers(input, &mut lines).map_err(malformed)?
    else {
        return await_more(input);
    };
    let trailers = lines.iter().map(|line| field(line, input)).collect::<io::Result<_>>()?;
    input.advance(used);
    Ok(Some(trailers))
}
