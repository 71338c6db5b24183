//! Reading an answer from its bytes. Nothing here does I/O, so it can be fuzzed.
//!
//! Each reader takes what it has used from the front of its input, and leaves a part that is not whole.

mod framing;
mod head;

use std::io;

pub use self::framing::{Framing, Piece};
pub use self::head::{Head, read_head};

/// For a head, for trailers, and for the line before a chunk.
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 100;

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// For input that ends within a head or a line.
fn await_more<T>(input: &[u8]) -> io::Result<Option<T>> {
    if input.len() > MAX_HEAD_BYTES {
        return Err(malformed("the answer has a head or a line of over 128 KiB"));
    }
    Ok(None)
}
