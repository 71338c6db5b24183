//! Reads URL-encoded forms and query strings.

use super::found::{Certainty, Findings};

pub(super) fn read(text: &[u8], certainty: Certainty, findings: &mut Findings<'_>) {
    read_pairs(text, certainty, findings);
    // Older versions of Python, Go and Rack also end a pair at a semicolon.
    if text.contains(&b';') {
        for piece in text.split(|&byte| byte == b';') {
            read_pairs(piece, Certainty::Loose, findings);
        }
    }
}

fn read_pairs(text: &[u8], certainty: Certainty, findings: &mut Findings<'_>) {
    for (name, value) in form_urlencoded::parse(text) {
        for (field, matched) in findings.named(&name) {
            findings.add(field, matched, certainty, value.as_bytes());
        }
    }
}
