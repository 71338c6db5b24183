//! Reading an answer from its bytes. Nothing here does I/O, so it can be fuzzed.
//!
//! Each reader takes what it has used from the front of its input, and leaves a part that is not whole.

mod framing;
mod head;
mod parse;

pub use self::framing::{Framing, Piece};
pub use self::head::{Head, read_head};
