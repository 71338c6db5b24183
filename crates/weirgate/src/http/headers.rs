use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use smallvec::SmallVec;

use super::policy::{self, Names, Policies};
use crate::{Decision, Error, Reason};

/// Which rate limit headers a response gets. A refusal has `Retry-After` with every choice.
///
/// ```
/// use weirgate::{Limiter, Quota, RateLimitLayer, http::Headers};
///
/// let layer = RateLimitLayer::new(Limiter::new("api", Quota::per_minute(100))).headers(Headers::Both);
/// assert_eq!("both".parse(), Ok(Headers::Both));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Headers {
    /// `RateLimit` and `RateLimit-Policy`, as in revision 10 of the IETF's draft.
    #[default]
    Draft10,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`, the last in epoch seconds.
    Legacy,
    /// The headers of revision 10, and the legacy headers.
    Both,
    /// No rate limit headers.
    None,
    /// `RateLimit` and `RateLimit-Policy`, as in revision 12. It has `a` and `w` for revision 10's
    /// `r` and `t`, and leaves both headers off responses with a 3xx status.
    Draft12,
}

impl Headers {
    /// The headers for `decision`. Shadow quotas are left out, as are quotas that a failed store
    /// left unknown.
    pub fn for_decision(self, decision: &Decision) -> ResponseHeaders {
        let is_legacy =
            matches!(self, Self::Legacy | Self::Both) && policy::is_shown(decision.deciding());
        let revision = match self {
            Self::Draft10 | Self::Both => Some(Revision::Ten),
            Self::Draft12 => Some(Revision::Twelve),
            Self::Legacy | Self::None => None,
        };
        let reset_at = || {
            seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + decision.reset_after())
        };
        ResponseHeaders {
            decision: Some(decision.clone()),
            revision,
            legacy_reset: is_legacy.then(reset_at),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Draft10 => "draft-10",
            Self::Draft12 => "draft-12",
            Self::Legacy => "legacy",
            Self::Both => "both",
            Self::None => "none",
        }
    }
}

/// Reads `draft-10`, `draft-12`, `legacy`, `both` or `none`, in any letter case.
impl FromStr for Headers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [Self::Draft10, Self::Draft12, Self::Legacy, Self::Both, Self::None];
        Error::choose("a set of headers", text, choices.map(|each| (each.name(), each)))
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A framework's map of response headers. Names are in lower case, and values are printable ASCII.
///
/// ```
/// use weirgate::http::{HeaderWriter, Headers};
///
/// struct Lines(Vec<(&'static str, Vec<u8>)>);
///
/// impl HeaderWriter for Lines {
///     fn visit_header(&self, name: &'static str, visit: &mut dyn FnMut(&[u8])) {
///         self.0.iter().filter(|line| line.0 == name).for_each(|line| visit(&line.1));
///     }
///
///     fn remove_header(&mut self, name: &'static str) {
///         self.0.retain(|line| line.0 != name);
///     }
///
///     fn append_header(&mut self, name: &'static str, value: &[u8]) {
///         self.0.push((name, value.into()));
///     }
/// }
///
/// let decision = weirgate::Limiter::new("api", "5/1m".parse()?).check("alice").wait();
/// let mut lines = Lines(Vec::new());
/// Headers::Legacy.for_decision(&decision).add_to(&mut lines);
/// assert!(lines.0.contains(&("x-ratelimit-remaining", b"4".into())));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait HeaderWriter {
    /// Calls `visit` with each value of a header.
    fn visit_header(&self, name: &'static str, visit: &mut dyn FnMut(&[u8]));

    /// Removes every value of a header.
    fn remove_header(&mut self, name: &'static str);

    /// Adds a value to a header.
    fn append_header(&mut self, name: &'static str, value: &[u8]);

    /// Like [`append_header`](Self::append_header), for a value that many responses share.
    #[doc(hidden)]
    fn append_shared(&mut self, name: &'static str, value: &HeaderValue) {
        self.append_header(name, value.as_bytes());
    }
}

/// The rate limit headers to put on a response.
///
/// ```
/// use weirgate::{Limiter, Quota, http::Headers};
///
/// let decision = Limiter::new("api", Quota::per_minute(5)).check("alice").wait();
///
/// let mut headers = http::HeaderMap::new();
/// Headers::default().for_decision(&decision).add_to(&mut headers);
/// assert_eq!(headers["ratelimit-policy"], r#""api";q=5;w=60"#);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ResponseHeaders {
    pub(super) decision: Option<Decision>,
    revision: Option<Revision>,
    /// The reset time in epoch seconds, if the legacy headers are wanted.
    legacy_reset: Option<u64>,
}

/// A revision of the IETF's draft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Revision {
    Ten,
    Twelve,
}

impl ResponseHeaders {
    /// Whether these headers belong on an admitted request's response with this status. Under
    /// [`Headers::Draft12`] they do not belong on a redirect, since a client might delay following
    /// it.
    pub fn belong_on(&self, status: u16) -> bool {
        self.revision != Some(Revision::Twelve) || !(300..400).contains(&status)
    }

    /// Puts these headers on a refusal, replacing any that the refusal already has.
    ///
    /// ```
    /// # use weirgate::{Limiter, Quota};
    /// let rejection = Limiter::new("api", Quota::per_minute(0)).check(()).wait().or_reject().unwrap_err();
    ///
    /// let mut response = http::Response::<bytes::Bytes>::from(rejection.clone());
    /// rejection.headers().set_on(response.headers_mut());
    /// assert_eq!(response.headers().get_all("ratelimit").iter().count(), 1);
    /// ```
    pub fn set_on(&self, refusal: &mut impl HeaderWriter) {
        if self.decision.is_some() && self.revision.is_some() {
            refusal.remove_header("ratelimit-policy");
            refusal.remove_header("ratelimit");
        }
        self.add_to(refusal);
    }

    /// Adds these headers to a response, which may have some from an inner limiter or an upstream.
    ///
    /// The draft's headers are lists, so our policies are appended. If the list already has a
    /// policy's name, ours gets a number, as in `api-2`. The legacy headers hold one value, so the
    /// set with less remaining wins.
    pub fn add_to(&self, response: &mut impl HeaderWriter) {
        let Some(decision) = &self.decision else { return };
        if let Some(revision) = self.revision {
            add_draft(revision, decision, response);
        }
        if let Some(reset) = self.legacy_reset {
            let mut theirs = None;
            response.visit_header("x-ratelimit-remaining", &mut |text| {
                theirs = theirs.or_else(|| str::from_utf8(text).ok()?.parse().ok());
            });
            let (limit, remaining) = decision.deciding().enforced();
            if theirs.is_none_or(|theirs: u64| theirs > remaining) {
                set(response, "x-ratelimit-limit", limit);
                set(response, "x-ratelimit-remaining", remaining);
                if !decision.deciding().quota().is_total() {
                    set(response, "x-ratelimit-reset", reset);
                }
            }
        }
        let is_final = match decision.reason() {
            Reason::LimitReached | Reason::Banned => decision.retry_after().is_none(),
            Reason::CostTooHigh
            | Reason::NeedsPermit
            | Reason::NeedsPrice
            | Reason::PlanUnknown => true,
            _ => false,
        };
        if !decision.is_allowed() && !is_final {
            set(response, "retry-after", decision.retry_after().map_or(1, seconds));
        }
    }
}

#[inline(always)]
fn set(response: &mut impl HeaderWriter, name: &'static str, value: u64) {
    response.remove_header(name);
    response.append_header(name, itoa::Buffer::new().format(value).as_bytes());
}

fn add_draft(revision: Revision, decision: &Decision, response: &mut impl HeaderWriter) {
    let (units_left, time_left) = match revision {
        Revision::Ten => (b";r=", b";t="),
        Revision::Twelve => (b";a=", b";w="),
    };
    let mut taken = Names::default();
    response.visit_header("ratelimit-policy", &mut |line| taken.reserve(line));
    response.visit_header("ratelimit", &mut |line| taken.reserve(line));
    let policies = match taken.is_empty() {
        true => Policies::of(decision),
        false => Policies::beside(taken, decision).into(),
    };
    let Some(header) = &policies.header else { return };

    let mut state = HeaderText::new();
    for (name, status) in policies.iter(decision) {
        if !state.is_empty() {
            state.extend_from_slice(b", ");
        }
        state.push(b'"');
        state.extend_from_slice(name.as_bytes());
        state.push(b'"');
        push_parameter(&mut state, units_left, status.enforced().1);
        if !status.quota().is_total() {
            // The time must not point later than `Retry-After`.
            let until_more = status.retry_after().unwrap_or(status.reset_after());
            let until_more = decision.retry_after().map_or(until_more, |wait| wait.min(until_more));
            push_parameter(&mut state, time_left, seconds(until_more));
        }
    }
    response.append_shared("ratelimit-policy", header);
    response.append_header("ratelimit", &state);
}

/// The value of a header. It is on the stack for up to four usual quotas.
type HeaderText = SmallVec<[u8; 128]>;

#[inline(always)]
fn push_parameter(header: &mut HeaderText, name: &[u8; 3], value: u64) {
    header.extend_from_slice(name);
    match u8::try_from(value) {
        Ok(digit @ 0..10) => header.push(b'0' + digit),
        _ => header.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

/// Whole seconds, rounded up.
fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}
