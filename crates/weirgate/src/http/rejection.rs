use std::borrow::Cow;
use std::fmt;
use std::sync::Once;

use super::fields::{self, Fields, Headers};
use crate::{Decision, Reason};

/// A request that does not go on, and the answer it gets.
///
/// | Status | Code | When |
/// |---|---|---|
/// | 429 | `rate_limited` | a quota refused |
/// | 503 | `limiter_unavailable` | the store failed under `deny`, or is overloaded |
/// | 400 | `bad_request` | the key is ambiguous, or [your own](Self::bad_request) |
/// | 500 | `peer_unknown` | the key needs an address, and the server gives none |
#[derive(Clone, Debug)]
pub struct Rejection(Box<Cause>);

#[derive(Clone, Debug)]
struct Cause {
    kind: &'static Kind,
    message: Cow<'static, str>,
    decision: Option<Decision>,
    fields: Fields,
}

#[derive(Debug)]
struct Kind {
    status: u16,
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    grpc_status: u8,
    code: &'static str,
    title: &'static str,
}

const REFUSED: Kind =
    Kind { status: 429, grpc_status: 8, code: "rate_limited", title: "Too Many Requests" };
const UNAVAILABLE: Kind = Kind {
    status: 503,
    grpc_status: 14,
    code: "limiter_unavailable",
    title: "Service Unavailable",
};
const BAD_REQUEST: Kind =
    Kind { status: 400, grpc_status: 3, code: "bad_request", title: "Bad Request" };
const NO_PEER: Kind =
    Kind { status: 500, grpc_status: 13, code: "peer_unknown", title: "Internal Server Error" };

impl Rejection {
    /// A 400 that tells the client `message`.
    pub fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::plain(&BAD_REQUEST, message.into())
    }

    /// The answer to a decision that did not allow its request.
    pub fn refusal(decision: Decision, headers: Headers) -> Self {
        let mut fields = headers.fields(&decision);
        let (kind, message) = match decision.reason() {
            Reason::StoreFailed | Reason::Overloaded => {
                fields.number("retry-after", 1);
                (&UNAVAILABLE, "the rate limiter cannot decide now")
            }
            Reason::CostTooHigh => (&REFUSED, "the request costs more than the rate limit allows"),
            _ => (&REFUSED, "rate limit exceeded"),
        };
        Self(Box::new(Cause { kind, message: message.into(), decision: Some(decision), fields }))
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

    fn plain(kind: &'static Kind, message: Cow<'static, str>) -> Self {
        Self(Box::new(Cause { kind, message, decision: None, fields: Fields::default() }))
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
        self.0.decision.as_ref()
    }

    /// The default body, of the type `application/problem+json`.
    pub fn problem_json(&self) -> String {
        let Kind { status, code, title, .. } = self.0.kind;
        let mut body = Vec::with_capacity(256);
        let mut member = |prefix: &str, value: &dyn Fn(&mut Vec<u8>) -> serde_json::Result<()>| {
            body.extend_from_slice(prefix.as_bytes());
            _ = value(&mut body);
        };
        let refusal = self.decision().filter(|_| *status == REFUSED.status);
        let kind = refusal.map_or(
            "about:blank",
            |_| "https://iana.org/assignments/http-problem-types#quota-exceeded",
        );
        member("{\"type\":", &|out| serde_json::to_writer(out, kind));
        member(",\"title\":", &|out| serde_json::to_writer(out, title));
        member(",\"status\":", &|out| serde_json::to_writer(out, status));
        member(",\"code\":", &|out| serde_json::to_writer(out, code));
        member(",\"detail\":", &|out| serde_json::to_writer(out, self.message()));
        if let Some(decision) = refusal {
            let violated = fields::shown(decision).filter(|standing| !standing.has_room());
            let names = violated.map(|standing| {
                let mut name = String::new();
                fields::write_policy_name(&mut name, standing, decision);
                name
            });
            let names: smallvec::SmallVec<[String; 1]> = names.collect();
            member(",\"violated-policies\":", &|out| serde_json::to_writer(out, &*names));
        }
        body.extend_from_slice(b"}\n");
        String::from_utf8(body).unwrap_or_default()
    }

    /// The fields that belong on the answer, whatever its body.
    pub fn into_fields(self) -> Fields {
        self.0.fields
    }

    /// The fields of the answer to a gRPC call, which has status 200 and no body.
    #[cfg(feature = "tower")]
    pub(crate) fn into_grpc_fields(self) -> Fields {
        use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
        const NOT_IN_GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

        let Cause { kind, message, decision, mut fields } = *self.0;
        fields.number("grpc-status", kind.grpc_status);
        fields.text("grpc-message", utf8_percent_encode(&message, NOT_IN_GRPC_MESSAGE).to_string());
        if let Some(decision) = decision.filter(|_| kind.status == REFUSED.status) {
            // A negative pushback tells the client not to retry.
            let wait = decision.retry_after().map(|wait| wait.as_micros().div_ceil(1000) as i64);
            fields.number("grpc-retry-pushback-ms", wait.unwrap_or(-1));
        }
        fields
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Rejection {}
