//! Reads URL-encoded forms and query strings.

use super::found::{Certainty, FieldCollector};

pub(super) fn read(text: &[u8], certainty: Certainty, collector: &mut FieldCollector<'_>) {
    read_pairs(text, certainty, collector);
    // Older versions of Python, Go and Rack also end a pair at a semicolon.
    if text.contains(&b';') {
        for piece in text.split(|&byte| byte == b';') {
            read_pairs(piece, Certainty::Possible, collector);
        }
    }
}

fn read_pairs(text: &[u8], certainty: Certainty, collector: &mut FieldCollector<'_>) {
    for (name, value) in form_urlencoded::parse(text) {
        for (field, matched) in collector.named(&name) {
            collector.add(field, matched, certainty, value.as_bytes());
        }
    }
}
