use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use crate::{Decision, Error, Standing};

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
        let mut fields = Fields::default();
        if matches!(self, Self::Draft10 | Self::Both) {
            fields.draft_10(decision);
        }
        if matches!(self, Self::Legacy | Self::Both) && is_shown(decision.headline()) {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            fields.number("x-ratelimit-limit", decision.limit());
            fields.number("x-ratelimit-remaining", decision.remaining());
            fields.number("x-ratelimit-reset", seconds(now + decision.reset_after()));
        }
        if let Some(wait) = decision.retry_after() {
            fields.number("retry-after", seconds(wait));
        }
        fields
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
    fn append_field(&mut self, name: &'static str, value: String);
}

#[derive(Clone, Debug)]
struct Field {
    name: &'static str,
    value: String,
}

/// The fields to put on a response.
#[derive(Clone, Debug, Default)]
pub struct Fields(SmallVec<[Field; 3]>);

impl Fields {
    /// Puts these fields on a response, which may have some from an inner limiter or an upstream.
    ///
    /// The draft's fields are lists, so ours join any others. The legacy ones hold one value, so
    /// those with less remaining stand.
    pub fn add_to(mut self, response: &mut impl FieldMap) {
        let number = |bytes: &[u8]| str::from_utf8(bytes).ok()?.parse::<u64>().ok();
        let ours = self.0.iter().find(|field| field.name == "x-ratelimit-remaining");
        if let Some(ours) = ours
            && let Some(theirs) = response.field(ours.name).and_then(number)
            && Some(theirs) <= number(ours.value.as_bytes())
        {
            self.0.retain(|field| !field.name.starts_with("x-"));
        }
        for Field { name, value } in self.0 {
            if !name.starts_with("ratelimit") {
                response.remove_field(name);
            }
            response.append_field(name, value);
        }
    }

    pub(super) fn text(&mut self, name: &'static str, value: impl Into<String>) {
        self.0.push(Field { name, value: value.into() });
    }

    pub(super) fn number(&mut self, name: &'static str, value: impl itoa::Integer) {
        self.text(name, itoa::Buffer::new().format(value));
    }

    fn draft_10(&mut self, decision: &Decision) {
        let (mut policy, mut state) = (String::with_capacity(48), String::with_capacity(48));
        let parameter = |field: &mut String, name: &str, value: u64| {
            field.push_str(name);
            field.push_str(itoa::Buffer::new().format(value));
        };
        for standing in shown(decision) {
            if !policy.is_empty() {
                policy.push_str(", ");
                state.push_str(", ");
            }
            let start = policy.len();
            policy.push('"');
            write_policy_name(&mut policy, standing, decision);
            policy.push('"');
            state.push_str(&policy[start..]);

            let period = standing.quota().period();
            parameter(&mut policy, ";q=", standing.limit());
            if period.subsec_nanos() == 0 {
                parameter(&mut policy, ";w=", period.as_secs());
            }
            // `t` must not point later than `Retry-After`.
            let until_more = standing.retry_after().unwrap_or(standing.reset_after());
            let until_more = decision.retry_after().map_or(until_more, |wait| wait.min(until_more));
            parameter(&mut state, ";r=", standing.remaining());
            parameter(&mut state, ";t=", seconds(until_more));
        }
        if !policy.is_empty() {
            self.text("ratelimit-policy", policy);
            self.text("ratelimit", state);
        }
    }
}

/// Whole seconds, rounded up.
pub(super) fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

fn is_shown(standing: &Standing) -> bool {
    standing.is_known() && !standing.is_shadow()
}

/// One standing for each policy name: the tightest, where a limiter judged several keys.
pub(super) fn shown(decision: &Decision) -> impl Iterator<Item = &Standing> {
    let all = || decision.quotas().iter().filter(|standing| is_shown(standing));
    all().filter(move |&standing| {
        let twins = all()
            .filter(|s| (s.name(), s.quota.period) == (standing.name(), standing.quota.period));
        twins
            .min_by_key(|s| (s.has_room(), s.remaining()))
            .is_some_and(|s| std::ptr::eq(s, standing))
    })
}

pub(super) fn write_policy_name(out: &mut String, standing: &Standing, decision: &Decision) {
    out.extend(utf8_percent_encode(standing.name(), NOT_PLAIN));
    let has_several =
        |s: &Standing| s.quota.period != standing.quota.period && s.name() == standing.name();
    if decision.quotas().iter().any(has_several) {
        _ = write!(out, "-{}", standing.quota.period_text());
    }
}
