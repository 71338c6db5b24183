use std::borrow::Cow;
use std::fmt;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::headers::{Headers, ResponseHeaders};
use super::policy::Policies;
use crate::{Clock, Decision, Reason, Refusal};

/// A request that is turned down, and the response that it gets. The cause is a [`Refusal`], or an
/// error in the request or in the set-up.
///
/// ```
/// use weirgate::{Limiter, Quota, http::Rejection};
///
/// let refusal = Limiter::new("api", Quota::per_minute(0)).acquire("alice").wait().unwrap_err();
/// let rejection = Rejection::from(refusal);
/// assert_eq!((rejection.status(), rejection.code()), (429, "rate_limited"));
/// ```
///
/// | Status | Code | When |
/// |---|---|---|
/// | 429 | `rate_limited` | a quota refused |
/// | 429 | `banned` | the key is [banned](crate::Bans) |
/// | 429 or 503 | `overloaded` | a [`Capacity`](crate::Capacity) has shed the request. 429 says that the key has had its fair share |
/// | 503 | `limiter_unavailable` | the store failed under `deny`, or is overloaded, or [a look-up failed](Self::unavailable) |
/// | 400 | `bad_request` | the key is ambiguous, or [your own](Self::bad_request) |
/// | 500 | `peer_unknown` | the key needs an address, and the server gives none |
/// | 500 | `place_not_held` | a plain check [cannot hold a concurrency slot](Reason::NeedsPermit) |
/// | 500 | `not_limited` | a handler takes a [`Decision`] or a [`Permit`](crate::Permit), and no middleware gave one |
/// | 500 | `misconfigured` | a header's name is not valid, or a peek [lacks its plan](Reason::PlanUnknown) |
#[derive(Clone, Debug)]
pub struct Rejection(Box<Cause>);

#[derive(Clone, Debug)]
struct Cause {
    kind: &'static Kind,
    message: Cow<'static, str>,
    headers: ResponseHeaders,
}

#[derive(Debug)]
struct Kind {
    status: u16,
    code: &'static str,
    /// The start of the JSON body, up to the value of `detail`.
    start: &'static str,
}

macro_rules! kind {
    ($status:literal, $title:literal, $code:literal, $type:literal) => {
        Kind {
            status: $status,
            code: $code,
            start: concat!(
                r#"{"type":""#,
                $type,
                r#"","title":""#,
                $title,
                r#"","status":"#,
                $status,
                r#","code":""#,
                $code,
                r#"","detail":"#
            ),
        }
    };
}

const REFUSED: Kind = kind!(
    429,
    "Too Many Requests",
    "rate_limited",
    "https://iana.org/assignments/http-problem-types#quota-exceeded"
);
const BANNED: Kind = kind!(
    429,
    "Too Many Requests",
    "banned",
    "https://iana.org/assignments/http-problem-types#quota-exceeded"
);
const OVER_SHARE: Kind = kind!(429, "Too Many Requests", "overloaded", "about:blank");
const NO_CAPACITY: Kind = kind!(503, "Service Unavailable", "overloaded", "about:blank");
const UNAVAILABLE: Kind = kind!(503, "Service Unavailable", "limiter_unavailable", "about:blank");
const BAD_REQUEST: Kind = kind!(400, "Bad Request", "bad_request", "about:blank");
const NOT_HELD: Kind = kind!(500, "Internal Server Error", "place_not_held", "about:blank");
const MISCONFIGURED: Kind = kind!(500, "Internal Server Error", "misconfigured", "about:blank");
const NO_PEER: Kind = kind!(500, "Internal Server Error", "peer_unknown", "about:blank");
#[cfg(any(feature = "axum", feature = "actix-web"))]
const NOT_LIMITED: Kind = kind!(500, "Internal Server Error", "not_limited", "about:blank");

const LIMIT_EXCEEDED: &str = "rate limit exceeded";
const CANNOT_DECIDE: &str = "the rate limiter cannot decide now";

impl Decision {
    /// Turns a decision that refuses into a [`Rejection`], for `?` in a handler.
    ///
    /// ```
    /// use axum::extract::State;
    /// use weirgate::{Limiter, http::Rejection};
    ///
    /// async fn export(State(exports): State<Limiter>) -> Result<&'static str, Rejection> {
    ///     exports.check("acme").await.or_reject()?;
    ///     Ok("started")
    /// }
    /// # let _: axum::Router<Limiter> = axum::Router::new().route("/", axum::routing::post(export));
    /// ```
    ///
    /// # Errors
    ///
    /// The [refusal](Rejection::refusal), with the default [`Headers`].
    pub fn or_reject(&self) -> Result<(), Rejection> {
        if self.is_allowed() { Ok(()) } else { Err(Rejection::refusal(self, Headers::default())) }
    }
}

impl Rejection {
    /// A 400 that tells the client `message`.
    pub fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::plain(&BAD_REQUEST, message.into())
    }

    /// A 503, for a look-up that has failed. `cause` goes to the log, at most once a second, and the
    /// client does not see it.
    ///
    /// ```
    /// let rejection = weirgate::http::Rejection::unavailable("db.internal refused the password");
    /// assert!(!rejection.problem_json().contains("db.internal"));
    /// assert_eq!((rejection.status(), rejection.code()), (503, "limiter_unavailable"));
    /// ```
    pub fn unavailable(cause: impl fmt::Display) -> Self {
        static LOGGED_AT: AtomicU64 = AtomicU64::new(0);
        let second = Clock::default().now().as_secs() + 1;
        if LOGGED_AT.swap(second, Relaxed) != second {
            tracing::warn!(cause = cause.to_string(), "a look-up failed, so its request gets 503");
        }
        Self::plain(&UNAVAILABLE, CANNOT_DECIDE.into())
    }

    /// The rejection for a decision that did not allow its request.
    pub fn refusal(decision: &Decision, headers: Headers) -> Self {
        let (kind, message) = match decision.reason() {
            Reason::StoreFailed | Reason::Overloaded => (&UNAVAILABLE, CANNOT_DECIDE),
            Reason::NeedsPermit => {
                (&NOT_HELD, "a plain check cannot hold a concurrency slot; use acquire")
            }
            Reason::NeedsPrice => (&MISCONFIGURED, "the rate limiter was not told the price"),
            Reason::PlanUnknown => (&MISCONFIGURED, "the rate limiter was not told the plan"),
            Reason::LimitReached | Reason::CostTooHigh
                if decision.deciding().quota().is_total() =>
            {
                (&REFUSED, "the balance does not cover this request, and does not renew")
            }
            Reason::CostTooHigh => (&REFUSED, "the request costs more than the rate limit allows"),
            Reason::OverShare => {
                (&OVER_SHARE, "the service is busy, and this client has had its share")
            }
            Reason::NoCapacity => (&NO_CAPACITY, "the service is overloaded"),
            Reason::Banned if decision.retry_after().is_none() => {
                (&BANNED, "this client is banned")
            }
            Reason::Banned => (&BANNED, "this client is banned for a while"),
            _ => (&REFUSED, LIMIT_EXCEEDED),
        };
        Self(Box::new(Cause {
            kind,
            message: message.into(),
            headers: headers.for_decision(decision),
        }))
    }

    pub(super) fn no_peer() -> Self {
        static LOGGED: Once = Once::new();
        LOGGED.call_once(|| {
            tracing::error!(
                "the server gives no peer address to count by; with axum, serve \
                 app.into_make_service_with_connect_info::<SocketAddr>(); with hyper, put the \
                 peer's SocketAddr in the request's extensions"
            );
        });
        Self::plain(
            &NO_PEER,
            "the server does not tell the rate limiter the client's address".into(),
        )
    }

    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn not_limited(argument: &str) -> Self {
        let message = format!(
            "the handler takes a {argument}, and no rate limiter has checked this request; put one \
             before the route, or take an Option<{argument}>"
        );
        Self::plain(&NOT_LIMITED, message.into())
    }

    pub(super) fn bad_header_name(name: &str) -> Self {
        static LOGGED: Once = Once::new();
        let message =
            format!("the rate limiter is set up with {name:?}, which is not a header's name");
        LOGGED.call_once(|| tracing::error!("{message}; write only the name, as in \"X-API-Key\""));
        Self::plain(&MISCONFIGURED, message.into())
    }

    fn plain(kind: &'static Kind, message: Cow<'static, str>) -> Self {
        Self(Box::new(Cause { kind, message, headers: ResponseHeaders::default() }))
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.0.kind.status
    }

    /// The status for an application's own response, which came with the status `chosen`. The
    /// application may replace 429 with anything but 200. An error always keeps its own status.
    ///
    /// ```
    /// use weirgate::{Limiter, Quota, http::Rejection};
    ///
    /// let refused = Limiter::new("api", Quota::per_minute(0)).check(()).wait().or_reject().unwrap_err();
    /// assert_eq!((refused.status_for(403), refused.status_for(200)), (403, 429));
    /// assert_eq!(Rejection::bad_request("no tenant").status_for(403), 400);
    /// ```
    pub fn status_for(&self, chosen: u16) -> u16 {
        if self.status() == REFUSED.status && chosen != 200 { chosen } else { self.status() }
    }

    /// A name for programs, such as `rate_limited`.
    pub fn code(&self) -> &'static str {
        self.0.kind.code
    }

    /// A sentence for people, such as `rate limit exceeded`.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The limiter's decision. `None` if the request was rejected before any limiter was checked.
    pub fn decision(&self) -> Option<&Decision> {
        self.0.headers.decision.as_ref()
    }

    /// The headers that belong on the response, whatever its body.
    pub fn headers(&self) -> &ResponseHeaders {
        &self.0.headers
    }

    /// The names of the policies that had no room, as the headers have them.
    #[doc(hidden)]
    pub fn violated_policies(&self) -> Vec<String> {
        let mut violated = Vec::new();
        self.visit_violated(|name| violated.push(name.to_owned()));
        violated
    }

    #[inline]
    fn visit_violated(&self, mut visit: impl FnMut(&str)) {
        let Some(decision) = self.decision() else { return };
        for (name, status) in Policies::of(decision).iter(decision) {
            if !status.has_room() {
                visit(name);
            }
        }
    }

    /// The default body, of the type `application/problem+json`.
    ///
    /// ```
    /// let body = weirgate::http::Rejection::bad_request("no tenant").problem_json();
    ///
    /// let problem: serde_json::Value = serde_json::from_str(&body)?;
    /// assert_eq!(problem["status"], 400);
    /// assert_eq!(problem["detail"], "no tenant");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn problem_json(&self) -> String {
        let start = self.0.kind.start;
        if self.status() != REFUSED.status || self.code() == OVER_SHARE.code {
            return format!("{start}{}}}\n", serde_json::Value::from(self.message()));
        }
        let mut json = String::with_capacity(256);
        json += start;
        json += "\"";
        // A refusal's message is one of ours, and needs no escapes.
        json += self.message();
        json += "\",\"violated-policies\":[";
        self.visit_violated(|name| {
            if json.ends_with('"') {
                json += ", ";
            }
            json.extend(["\"", name, "\""]);
        });
        json + "]}\n"
    }

    /// Like [`problem_json`](Self::problem_json). Under a flood, the usual refusals share one body.
    #[cfg(feature = "tower")]
    pub(crate) fn problem_bytes(&self) -> bytes::Bytes {
        let write = || self.problem_json().into();
        match self.decision().filter(|_| self.message() == LIMIT_EXCEEDED) {
            Some(decision) => Policies::of(decision).problem.get_or_init(write).clone(),
            None => write(),
        }
    }
}

/// The response to a refusal, with the default [`Headers`].
impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::refusal(refusal.decision(), Headers::default())
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Rejection {}
