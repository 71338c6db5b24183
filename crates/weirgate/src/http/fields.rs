use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use crate::{Decision, Error, Reason, Standing};

/// What a Structured Field's string cannot hold as it is.
const NOT_PLAIN: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// Which response fields tell a client where it stands. A refusal has `Retry-After` under each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Headers {
    /// `RateLimit` and `RateLimit-Policy`, as in revision 10 of the IETF's draft.
    #[default]
    Draft10,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`, the last in epoch seconds.
    Legacy,
    /// Both sets.
    Both,
    /// Neither.
    None,
}

impl Headers {
    /// The fields for `decision`. Shadow quotas are left out, as are those that a failed store
    /// left unknown.
    pub fn fields(self, decision: &Decision) -> Fields {
        let is_legacy = matches!(self, Self::Legacy | Self::Both) && is_shown(decision.headline());
        let reset_at = || {
            seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + decision.reset_after())
        };
        Fields {
            decision: Some(decision.clone()),
            draft_10: matches!(self, Self::Draft10 | Self::Both),
            legacy_reset: is_legacy.then(reset_at),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Draft10 => "draft-10",
            Self::Legacy => "legacy",
            Self::Both => "both",
            Self::None => "none",
        }
    }
}

/// Reads `draft-10`, `legacy`, `both` or `none`, in any letter case.
impl FromStr for Headers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [Self::Draft10, Self::Legacy, Self::Both, Self::None];
        Error::choose("a set of headers", text, choices.map(|each| (each.name(), each)))
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A framework's map of response fields. Names are in lower case, and values are printable ASCII.
pub trait FieldMap {
    /// The first value of a field.
    fn field(&self, name: &'static str) -> Option<&[u8]>;

    /// Removes every value of a field.
    fn remove_field(&mut self, name: &'static str);

    /// Adds a value to a field.
    fn append_field(&mut self, name: &'static str, value: &[u8]);
}

/// The fields to put on a response.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub(super) decision: Option<Decision>,
    draft_10: bool,
    /// In epoch seconds, if the legacy fields are wanted.
    legacy_reset: Option<u64>,
}

pub(super) type Text = SmallVec<[u8; 128]>;

impl Fields {
    /// Puts these fields on a response, which may have some from an inner limiter or an upstream.
    ///
    /// The draft's fields are lists, so ours join any others. The legacy ones hold one value, so
    /// those with less remaining stand.
    pub fn add_to(&self, response: &mut impl FieldMap) {
        let Some(decision) = &self.decision else { return };
        if self.draft_10 {
            add_draft_10(decision, response);
        }
        if let Some(reset) = self.legacy_reset {
            let theirs = response
                .field("x-ratelimit-remaining")
                .and_then(|text| str::from_utf8(text).ok()?.parse().ok());
            if theirs.is_none_or(|theirs: u64| theirs > decision.remaining()) {
                set(response, "x-ratelimit-limit", decision.limit());
                set(response, "x-ratelimit-remaining", decision.remaining());
                set(response, "x-ratelimit-reset", reset);
            }
        }
        if !decision.is_allowed() && decision.reason() != Reason::CostTooHigh {
            set(response, "retry-after", decision.retry_after().map_or(1, seconds));
        }
    }
}

#[inline(always)]
fn set(response: &mut impl FieldMap, name: &'static str, value: u64) {
    response.remove_field(name);
    response.append_field(name, itoa::Buffer::new().format(value).as_bytes());
}

fn add_draft_10(decision: &Decision, response: &mut impl FieldMap) {
    let (mut policy, mut state) = (Text::new(), Text::new());
    let parameter = |field: &mut Text, name: &[u8; 3], value: u64| {
        field.extend_from_slice(name);
        field.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    };
    for standing in shown(decision) {
        let start = policy.len();
        write_policy_name(&mut policy, standing, decision);
        state.extend_from_slice(&policy[start..]);

        let period = standing.quota().period();
        parameter(&mut policy, b";q=", standing.limit());
        if period.subsec_nanos() == 0 {
            parameter(&mut policy, b";w=", period.as_secs());
        }
        // `t` must not point later than `Retry-After`.
        let until_more = standing.retry_after().unwrap_or(standing.reset_after());
        let until_more = decision.retry_after().map_or(until_more, |wait| wait.min(until_more));
        parameter(&mut state, b";r=", standing.remaining());
        parameter(&mut state, b";t=", seconds(until_more));
    }
    if !policy.is_empty() {
        response.append_field("ratelimit-policy", &policy);
        response.append_field("ratelimit", &state);
    }
}

/// Whole seconds, rounded up.
fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

fn is_shown(standing: &Standing) -> bool {
    standing.is_known() && !standing.is_shadow()
}

/// One standing for each policy name: the tightest, where a limiter judged several keys.
pub(super) fn shown(decision: &Decision) -> impl Iterator<Item = &Standing> {
    let all = || decision.quotas().iter().filter(|standing| is_shown(standing));
    all().filter(move |&standing| {
        if decision.quotas().len() == 1 {
            return true;
        }
        let twins = all()
            .filter(|s| (s.name(), s.quota.period) == (standing.name(), standing.quota.period));
        twins
            .min_by_key(|s| (s.has_room(), s.remaining()))
            .is_some_and(|s| std::ptr::eq(s, standing))
    })
}

/// Adds the name to `list`, in quotes. It is then a string in JSON and in a Structured Field alike.
pub(super) fn write_policy_name(list: &mut Text, standing: &Standing, decision: &Decision) {
    list.extend_from_slice(if list.is_empty() { b"\"" } else { b", \"" });
    utf8_percent_encode(standing.name(), NOT_PLAIN)
        .for_each(|part| list.extend_from_slice(part.as_bytes()));
    let has_several =
        |s: &Standing| s.quota.period != standing.quota.period && s.name() == standing.name();
    if decision.quotas().iter().any(has_several) {
        list.extend_from_slice(format!("-{}", standing.quota.period_text()).as_bytes());
    }
    list.push(b'"');
}
