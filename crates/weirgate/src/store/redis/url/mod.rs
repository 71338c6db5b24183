//! Store URLs. No message repeats any of the text, since a password could be anywhere in a bad one.

mod options;
mod parse;
mod parts;

pub(super) use self::parts::{Login, Topology, Url};
