//! The value of one part of a key, and the key that it makes.

use std::borrow::Cow;

use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use weirgate::Key;

/// Bounds the work of folding, since normalising can make a text 18 times as long.
const MAX_FOLDED: usize = 4 << 10;

/// Marks a claim where a value could also be one that the client sends.
pub const CLAIM_PREFIX: &str = "jwt:";

pub enum Value<'a> {
    /// The request has no value, so the client's address is used instead.
    Missing,
    /// A value that the client chose.
    Sent(Cow<'a, [u8]>),
    /// A claim of a verified token.
    Claimed(Cow<'a, [u8]>),
}

impl Value<'_> {
    #[inline]
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Missing => None,
            Self::Sent(bytes) => Some(Key::from(&**bytes)),
            Self::Claimed(bytes) => Some(reserved_key(CLAIM_PREFIX, bytes)),
        }
    }
}

/// A key that no value in a request can produce. Each `kind` is a separate namespace.
pub fn reserved_key(kind: &str, name: &[u8]) -> Key {
    let digest = Sha256::new().chain_update("\0").chain_update(kind).chain_update(name).finalize();
    Key::from_digest(std::array::from_fn(|at| digest[at]))
}

/// Whether spellings that differ in letter case and the like are one value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Exact,
    Folded,
}

impl Spelling {
    /// The error completes a sentence whose subject is the value, as in "is not UTF-8".
    #[inline]
    pub fn apply(self, value: Cow<'_, [u8]>) -> Result<Cow<'_, [u8]>, &'static str> {
        match self {
            Self::Exact => Ok(value),
            Self::Folded => fold(&value).map(|text| text.into_bytes().into()),
        }
    }
}

/// A round trip through upper case merges all that Unicode's case folding merges, such as `ß` and `ss`. It
/// also merges `ı` and `i`, as a database's `UPPER` does.
fn fold(value: &[u8]) -> Result<String, &'static str> {
    // Java and PHP trim control characters too.
    let is_blank = |c: char| c.is_whitespace() || c.is_control();
    let text = str::from_utf8(value).map_err(|_| "is not UTF-8")?.trim_matches(is_blank);
    if text.len() > MAX_FOLDED {
        return Err("is longer than 4 KiB");
    }
    if text.is_ascii() {
        return Ok(text.to_ascii_lowercase());
    }
    let lower = text.nfkd().flat_map(char::to_lowercase);
    let folded: String =
        lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfkc().collect();
    Ok(folded.trim_matches(is_blank).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_fold_alike() {
        for (folded, spellings) in [
            ("alice", &["ALICE", "\u{a0}alice\0", "ａlice", "𝐀lice", "alıce", "ªlice"][..]),
            ("strasse", &["Straße", "STRAẞE", "ſtrasse"]),
            ("josé", &["JOSÉ", "jose\u{301}"]),
            ("οδοσ", &["ΟΔΟΣ", "οδος"]),
        ] {
            for spelling in spellings {
                assert_eq!(fold(spelling.as_bytes()).unwrap(), folded, "{spelling}");
            }
        }
        assert_eq!(fold(b"\xa0alice"), Err("is not UTF-8"));
        assert_eq!(fold(&[b'a'; 4097]), Err("is longer than 4 KiB"));
    }
}
