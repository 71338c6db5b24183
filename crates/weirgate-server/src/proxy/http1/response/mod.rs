//! Parses an HTTP/1 response. There is no I/O here, so the parsers can be fuzzed.
//!
//! Each parser consumes complete items from the front of its input, and leaves the rest.

mod framing;
mod head;
mod parse;

pub use self::framing::{Framing, Piece};
pub use self::head::{Head, read_head};
