//! Reverses the escaping that a server applies to what a client sent.

use std::borrow::Cow;

use memchr::memchr;

use super::fields::Meaning;

#[derive(Clone, Copy)]
pub enum Escapes {
    None,
    /// The backslash escapes of nginx, Apache and JSON.
    Backslash,
    /// CloudFront's percent-encoding, which also encodes the `%` in a URL.
    Percent,
    /// IIS writes `+` for a space in a header.
    Plus,
}

impl Escapes {
    /// The escapes to undo in `line`. Most lines have no backslash, and searching the whole line
    /// once is faster than searching each field.
    pub fn for_line(self, line: &[u8]) -> Self {
        match self {
            Self::Backslash if memchr(b'\\', line).is_none() => Self::None,
            _ => self,
        }
    }

    #[inline]
    pub fn undo<'a>(self, meaning: Meaning<&str>, text: &'a [u8]) -> Cow<'a, [u8]> {
        match (self, meaning) {
            (Self::Backslash, _) => without_backslashes(text),
            (Self::Percent, _) if memchr(b'%', text).is_none() => text.into(),
            (Self::Percent, _) => percent_encoding::percent_decode(text).into(),
            (Self::Plus, Meaning::Header(_)) => {
                text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect()
            }
            (Self::None | Self::Plus, _) => text.into(),
        }
    }
}

fn without_backslashes(mut text: &[u8]) -> Cow<'_, [u8]> {
    let of_hex = |digits: [u8; 2]| <[u8; 1] as hex::FromHex>::from_hex(digits).ok();
    let mut plain = Vec::new();
    while let Some(at) = memchr(b'\\', text) {
        let (byte, length) = match text[at + 1..] {
            [b'x', high, low, ..] if let Some([byte]) = of_hex([high, low]) => (byte, 4),
            [b'u', b'0', b'0', high, low, ..] if let Some([byte]) = of_hex([high, low]) => {
                (byte, 6)
            }
            [byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'n', ..] => (b'\n', 2),
            [b't', ..] => (b'\t', 2),
            _ => (b'\\', 1),
        };
        plain.extend(text[..at].iter().chain([&byte]));
        text = &text[at + length..];
    }
    if plain.is_empty() { text.into() } else { [&plain, text].concat().into() }
}
