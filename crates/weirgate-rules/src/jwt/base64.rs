//! Base64 as issuers write it, which is not always as RFC 7515 asks.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};

const ENGINE: GeneralPurpose =
    GeneralPurpose::new(&URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));

/// Accepts either alphabet, with or without padding and line breaks.
pub(super) fn decode(text: impl IntoIterator<Item = u8>) -> Option<Vec<u8>> {
    let letters = text.into_iter().filter_map(|letter| match letter {
        b'+' => Some(b'-'),
        b'/' => Some(b'_'),
        b'=' | b' ' | b'\r' | b'\n' => None,
        _ => Some(letter),
    });
    ENGINE.decode(Vec::from_iter(letters)).ok()
}
