use std::borrow::Cow;
use std::fmt;
use std::sync::Once;

use super::fields::{Headers, ResponseHeaders};
use super::policy::{self, Names};
use crate::{Decision, Reason};

/// A request that does not go on, and the answer it gets.
///
/// | Status | Code | When |
/// |---|---|---|
/// | 429 | `rate_limited` | a quota refused |
/// | 429 | `banned` | the key is [banned](crate::Bans) |
/// | 503 | `limiter_unavailable` | the store failed under `deny`, or is overloaded, or [a look-up failed](Self::unavailable) |
/// | 400 | `bad_request` | the key is ambiguous, or [your own](Self::bad_request) |
/// | 500 | `peer_unknown` | the key needs an address, and the server gives none |
/// | 500 | `place_not_held` | a plain check [met a quota in flight](Reason::NeedsPermit) |
/// | 500 | `not_limited` | a handler takes a [`Decision`] or a [`Bill`](super::Bill), and no middleware gave one |
#[derive(Clone, Debug)]
pub struct Rejection(Box<Cause>);

#[derive(Clone, Debug)]
struct Cause {
    kind: &'static Kind,
    message: Cow<'static, str>,
    fields: ResponseHeaders,
}

#[derive(Debug)]
struct Kind {
    status: u16,
    code: &'static str,
    /// The problem in JSON, up to the value of `detail`.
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
const UNAVAILABLE: Kind = kind!(503, "Service Unavailable", "limiter_unavailable", "about:blank");
const BAD_REQUEST: Kind = kind!(400, "Bad Request", "bad_request", "about:blank");
const NOT_HELD: Kind = kind!(500, "Internal Server Error", "place_not_held", "about:blank");
const NO_PEER: Kind = kind!(500, "Internal Server Error", "peer_unknown", "about:blank");
#[cfg(any(feature = "axum", feature = "actix-web"))]
const NOT_LIMITED: Kind = kind!(500, "Internal Server Error", "not_limited", "about:blank");

impl Decision {
    /// Turns a refusal into the answer to send. It is for `?` in a handler.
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

    /// A 503 that tells the client `message`, for a look-up that has failed.
    ///
    /// ```
    /// let rejection = weirgate::http::Rejection::unavailable("the plans cannot be read now");
    /// assert_eq!((rejection.status(), rejection.code()), (503, "limiter_unavailable"));
    /// ```
    pub fn unavailable(message: impl Into<Cow<'static, str>>) -> Self {
        Self::plain(&UNAVAILABLE, message.into())
    }

    /// The answer to a decision that did not allow its request.
    pub fn refusal(decision: &Decision, headers: Headers) -> Self {
        let (kind, message) = match decision.reason() {
            Reason::StoreFailed | Reason::Overloaded => {
                (&UNAVAILABLE, "the rate limiter cannot decide now")
            }
            Reason::NeedsPermit => {
                (&NOT_HELD, "a plain check cannot hold a place in flight; use hold")
            }
            Reason::CostTooHigh => (&REFUSED, "the request costs more than the rate limit allows"),
            Reason::Banned => (&BANNED, "this client is banned for a while"),
            _ => (&REFUSED, "rate limit exceeded"),
        };
        Self(Box::new(Cause { kind, message: message.into(), fields: headers.fields(decision) }))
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
    pub(crate) fn no_decision() -> Self {
        let message = "the handler takes a Decision, and no rate limiter has judged this request; put \
                       one before the route, or take an Option<Decision>";
        Self::plain(&NOT_LIMITED, message.into())
    }

    #[cfg(any(feature = "axum", feature = "actix-web"))]
    pub(crate) fn no_bill() -> Self {
        let message = "the handler takes a Bill, and this request has none; call settle_later on the \
                       rate limiter, or take an Option<Bill>";
        Self::plain(&NOT_LIMITED, message.into())
    }

    fn plain(kind: &'static Kind, message: Cow<'static, str>) -> Self {
        Self(Box::new(Cause { kind, message, fields: ResponseHeaders::default() }))
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.0.kind.status
    }

    /// The status for an application's own response, which came with the status `chosen`. The
    /// application may replace 429, but a failure is never passed off as a refusal or a success.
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

    /// The decision, if it came to one.
    pub fn decision(&self) -> Option<&Decision> {
        self.0.fields.decision.as_ref()
    }

    /// The fields that belong on the answer, whatever its body.
    pub fn fields(&self) -> &ResponseHeaders {
        &self.0.fields
    }

    /// The default body, of the type `application/problem+json`.
    pub fn problem_json(&self) -> String {
        let start = self.0.kind.start;
        let Some(decision) = self.decision().filter(|_| self.status() == REFUSED.status) else {
            return format!("{start}{}}}\n", serde_json::Value::from(self.message()));
        };
        let mut names = Names::default();
        let mut violated = Vec::new();
        for status in policy::shown(decision) {
            let name = names.assign(status, decision);
            if !status.has_room() {
                policy::push_name(&mut violated, name);
            }
        }
        // A refusal's message is one of ours, and needs no escapes.
        let violated = str::from_utf8(&violated).unwrap_or_default();
        [start, "\"", self.message(), "\",\"violated-policies\":[", violated, "]}\n"].concat()
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Rejection {}
