//! The path at which a rule's clients read their own usage.

use std::fmt;
use std::str::FromStr;

use super::path::Target;
use crate::text::printable;

/// Decoded, as a request's path is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UsagePath(Vec<u8>);

impl UsagePath {
    pub(super) fn of(target: &Target<'_>) -> Option<Self> {
        target.canonical(|_| true).map(Self)
    }
}

impl FromStr for UsagePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.starts_with('/') && !text.contains(['*', '?', '#']);
        let path = Self::of(&Target::parse(text.as_bytes())).filter(|_| is_plain);
        path.ok_or_else(|| format!("{text:?} is not one path, such as /usage"))
    }
}

impl fmt::Display for UsagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}
