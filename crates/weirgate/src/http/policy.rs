//! The names under which a decision's quotas appear in response headers and problem bodies.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use percent_encoding::percent_encode_byte;
use smallvec::SmallVec;

use crate::{Decision, QuotaStatus};

/// The value of a header. It is on the stack for up to four usual quotas.
pub(super) type HeaderText = SmallVec<[u8; 128]>;

/// Whether the string of a Structured Field can hold `byte` unescaped.
fn is_plain(byte: u8) -> bool {
    matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'%')
}

pub(super) fn is_shown(status: &QuotaStatus) -> bool {
    // The headers have no unit for money.
    let is_in_units = status.quota().cap().is_some() && !status.quota().is_money();
    status.is_known() && !status.is_shadow() && is_in_units
}

fn have_same_period(one: &QuotaStatus, other: &QuotaStatus) -> bool {
    let [one, other] = [one.quota(), other.quota()];
    let are_rates = one.kind.is_algorithm() && other.kind.is_algorithm();
    one.period == other.period && (are_rates || one.kind == other.kind)
}

/// One status for each policy. Where a limiter checked several keys, this is the tightest status.
pub(super) fn shown(decision: &Decision) -> impl Iterator<Item = &QuotaStatus> {
    let all = decision.quotas();
    all.iter().filter(|status| is_shown(status) && !has_tighter_duplicate(status, all))
}

/// Whether another status of the same policy is tighter. In a tie, the first status wins.
#[inline]
fn has_tighter_duplicate(status: &QuotaStatus, all: &[QuotaStatus]) -> bool {
    let rank = |s: &QuotaStatus| (s.has_room(), s.remaining(), std::ptr::from_ref(s));
    with_same_name(status, all).any(|other| {
        is_shown(other) && have_same_period(other, status) && rank(other) < rank(status)
    })
}

#[inline]
fn with_same_name<'a>(
    status: &'a QuotaStatus,
    all: &'a [QuotaStatus],
) -> impl Iterator<Item = &'a QuotaStatus> {
    all.iter().filter(move |&other| !std::ptr::eq(other, status) && other.name == status.name)
}

/// The policy names in a header so far. Clients compare them without case, and each must be unique.
#[derive(Default)]
pub(super) struct Names<'a>(SmallVec<[Cow<'a, [u8]>; 4]>);

impl<'a> Names<'a> {
    /// Reserves the names in an existing header line, such as `"api";r=7, day;r=90`.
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
            self.0.push(name.unwrap_or_default().to_vec().into());
        }
    }

    /// Names a policy: the limiter's name, with the period if the limiter has several, and with a
    /// number if the name is taken. In quotes, the result is a valid string in JSON and in a
    /// Structured Field.
    #[inline]
    pub fn assign(&mut self, status: &'a QuotaStatus, decision: &Decision) -> &[u8] {
        let mut name = escaped(status.name.as_bytes());
        if with_same_name(status, decision.quotas()).any(|other| !have_same_period(other, status)) {
            name = with_suffix(&name, status.quota().period_text()).into();
        }
        if self.is_taken(&name) {
            name = self.numbered(&name).into();
        }
        self.0.push(name);
        &self.0[self.0.len() - 1]
    }

    #[inline]
    fn is_taken(&self, name: &[u8]) -> bool {
        self.0.iter().any(|taken| taken.eq_ignore_ascii_case(name))
    }

    fn numbered(&self, name: &[u8]) -> Vec<u8> {
        let mut candidates = (2_usize..).map(|number| with_suffix(name, number));
        candidates.find(|name| !self.is_taken(name)).unwrap_or_default()
    }
}

#[inline]
fn escaped(name: &[u8]) -> Cow<'_, [u8]> {
    if name.iter().copied().all(is_plain) {
        return name.into();
    }
    let pieces = name.iter().flat_map(|byte| {
        if is_plain(*byte) {
            std::slice::from_ref(byte)
        } else {
            percent_encode_byte(*byte).as_bytes()
        }
    });
    pieces.copied().collect()
}

fn with_suffix(name: &[u8], suffix: impl Display) -> Vec<u8> {
    let mut name = Vec::from(name);
    _ = write!(name, "-{suffix}");
    name
}

/// Starts an item of `list`.
#[inline(always)]
pub(super) fn push_name(list: &mut HeaderText, name: &[u8]) {
    if !list.is_empty() {
        list.extend_from_slice(b", ");
    }
    list.push(b'"');
    list.extend_from_slice(name);
    list.push(b'"');
}
