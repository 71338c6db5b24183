//! Parses a `Content-Type` and its charset.

use mime::Mime;

/// Why a body cannot be read at all.
#[derive(Debug, PartialEq, Eq)]
pub struct Unsupported(pub &'static str);

/// Parses a `Content-Type`. The `mime` crate rejects a space before a semicolon, which HTTP allows.
pub(super) fn parse_type(text: &[u8]) -> Option<Mime> {
    let pieces: Vec<&str> = str::from_utf8(text).ok()?.split(';').map(str::trim).collect();
    pieces.join(";").trim_end_matches(';').parse().ok()
}

/// Whether the charset agrees with UTF-8 only on ASCII.
pub(super) fn is_legacy(media: &Mime) -> Result<bool, Unsupported> {
    let mut is_legacy = false;
    for (_, label) in media.params().filter(|(name, _)| name.as_str().starts_with("charset")) {
        match encoding_rs::Encoding::for_label(label.as_str().as_bytes()) {
            Some(charset) if charset == encoding_rs::UTF_8 => {}
            Some(charset) if charset == encoding_rs::WINDOWS_1252 => is_legacy = true,
            _ => return Err(Unsupported("the body's charset is not supported; send it in UTF-8")),
        }
    }
    Ok(is_legacy)
}
