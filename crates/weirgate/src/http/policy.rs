//! The names under which a decision's quotas appear in response fields and refusals.

use std::ops::Range;

use percent_encoding::percent_encode_byte;
use smallvec::SmallVec;

use crate::{Decision, Standing};

pub(super) type Text = SmallVec<[u8; 128]>;

/// Whether a Structured Field's string can hold it as it is.
fn is_plain(byte: u8) -> bool {
    matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'%')
}

pub(super) fn is_shown(standing: &Standing) -> bool {
    standing.is_known() && !standing.is_shadow()
}

fn have_one_period(one: &Standing, other: &Standing) -> bool {
    let [one, other] = [one.quota(), other.quota()];
    let are_rates = one.kind.is_algorithm() && other.kind.is_algorithm();
    one.period == other.period && (are_rates || one.kind == other.kind)
}

/// One standing for each policy: the tightest, where a limiter judged several keys.
pub(super) fn shown(decision: &Decision) -> impl Iterator<Item = &Standing> {
    let all = || decision.quotas().iter().filter(|standing| is_shown(standing));
    all().filter(move |&standing| {
        if decision.quotas().len() == 1 {
            return true;
        }
        let twins = all().filter(|s| s.name() == standing.name() && have_one_period(s, standing));
        twins
            .min_by_key(|s| (s.has_room(), s.remaining()))
            .is_some_and(|s| std::ptr::eq(s, standing))
    })
}

/// The names in a field so far. Clients compare them without case, and each must be unique.
#[derive(Default)]
pub(super) struct Names {
    text: Text,
    spans: SmallVec<[Range<usize>; 4]>,
}

impl Names {
    /// Notes the names in a line that somebody else wrote, such as `"api";r=7, day;r=90`.
    pub fn reserve(&mut self, line: &[u8]) {
        let mut quoted = false;
        let mut escaped = false;
        let ends_item = |&byte: &u8| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            byte == b',' && !quoted
        };
        for item in line.split(ends_item).map(<[u8]>::trim_ascii) {
            let name = match item.strip_prefix(b"\"") {
                Some(string) => string.split(|&byte| byte == b'"').next(),
                None => item.split(|&byte| byte == b';').next(),
            };
            let start = self.text.len();
            self.text.extend_from_slice(name.unwrap_or_default());
            self.spans.push(start..self.text.len());
        }
    }

    /// The limiter's name, with the period if it has several, and with a number if that is taken.
    /// In quotes, it is a string in JSON and in a Structured Field alike.
    pub fn assign(&mut self, standing: &Standing, decision: &Decision) -> &[u8] {
        let start = self.text.len();
        self.add_escaped(standing.name());
        let is_sibling =
            |s: &Standing| !have_one_period(s, standing) && s.name() == standing.name();
        if decision.quotas().iter().any(is_sibling) {
            self.add_suffix(&standing.quota().period_text().to_string());
        }
        let end = self.text.len();
        let mut number = 1_usize;
        while self.is_taken(&self.text[start..]) {
            number += 1;
            self.text.truncate(end);
            self.add_suffix(itoa::Buffer::new().format(number));
        }
        self.spans.push(start..self.text.len());
        &self.text[start..]
    }

    fn is_taken(&self, name: &[u8]) -> bool {
        self.spans.iter().any(|span| self.text[span.clone()].eq_ignore_ascii_case(name))
    }

    fn add_escaped(&mut self, name: &str) {
        if name.bytes().all(is_plain) {
            return self.text.extend_from_slice(name.as_bytes());
        }
        for byte in name.bytes() {
            if is_plain(byte) {
                self.text.push(byte);
            } else {
                self.text.extend_from_slice(percent_encode_byte(byte).as_bytes());
            }
        }
    }

    fn add_suffix(&mut self, suffix: &str) {
        self.text.push(b'-');
        self.text.extend_from_slice(suffix.as_bytes());
    }
}

/// Starts an item of `list`.
pub(super) fn push_name(list: &mut Text, name: &[u8]) {
    if !list.is_empty() {
        list.extend_from_slice(b", ");
    }
    list.push(b'"');
    list.extend_from_slice(name);
    list.push(b'"');
}
