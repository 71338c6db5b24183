//! The answers that a request on the public listener gets from us, in the form that its client reads.

use std::time::Duration;

use http::header::{
    ACCEPT, ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, CACHE_CONTROL, CONTENT_TYPE, ORIGIN, RETRY_AFTER, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};
use weirgate::http::Rejection;
use weirgate::{Decision, QuotaStatus, Reason};
use weirgate_rules::config::{Origin, Protocol, Settings, Upstream};
use weirgate_rules::rules::{Page, Rules};
use weirgate_rules::text::{duration, number};

use super::body::{Body, Problem};
use super::figures::millis;
use super::gateway::Live;
use super::grpc;
use super::tokens::tokens;

const OUR_FIELDS: &str = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset";

/// Beyond this, some SDKs retry too early, and Anthropic's sleeps for weeks without a word.
const MAX_SDK_WAIT: Duration = Duration::from_secs(60);

/// Why a request does not go on.
pub enum Refusal {
    Rejected(Rejection),
    Denied,
    /// A rule needs its body, which cannot be read.
    Unreadable(Box<Problem>),
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl Refusal {
    /// `request` has the request's headers.
    pub fn answer(self, request: &HeaderMap, live: &Live, is_for_model: bool) -> Response<Body> {
        let decision = match &self {
            Self::Rejected(rejection) if is_for_model || live.rules.has_pages => {
                rejection.decision().cloned()
            }
            _ => None,
        };
        let mut response = match self {
            Self::Rejected(rejection) => Response::from(rejection).map(Body::Whole),
            Self::Denied => {
                Problem::new(StatusCode::FORBIDDEN, "denied", "this request is not allowed")
                    .into_response()
            }
            Self::Unreadable(problem) => with_wait(*problem),
        };
        share_with(request.get(ORIGIN), &live.settings, response.headers_mut());
        if is_for_model {
            explain_to_sdk(&mut response, decision.as_ref(), &live.rules);
        }
        if let Some(page) = decision.as_ref().and_then(|decision| page_for(decision, live)) {
            response.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
            if prefers_html(request) {
                show(page, &mut response);
            }
        }
        response
    }
}

/// Gives a refusal another status, for a client or a proxy that would misread the true one.
pub fn restate(response: &mut Response<Body>, request: &Parts, settings: &Settings) {
    if is_grpc(request, settings) {
        explain_in_grpc(response);
    } else if let Some(status) = settings.refusal_status {
        let true_status = std::mem::replace(response.status_mut(), status);
        response.headers_mut().insert("weirgate-status", true_status.as_u16().into());
    }
}

/// Whether it is a call of a gRPC service behind us.
#[inline]
pub fn is_grpc(request: &Parts, settings: &Settings) -> bool {
    let speaks_grpc = |upstream: &Upstream| upstream.protocol == Protocol::H2c;
    settings.upstream.as_ref().is_some_and(speaks_grpc) && grpc::is_call(request)
}

/// A client of gRPC would take 429 for an outage, and a problem for a message.
pub fn explain_in_grpc(response: &mut Response<Body>) {
    let problem = problem_in(response).unwrap_or_default();
    let message = problem["detail"].as_str().unwrap_or("refused");
    let status = grpc::Status::of_http(response.status(), message).into_response();
    let (refusal, _) = std::mem::replace(response, status).into_parts();
    let fields = response.headers_mut();
    if refusal.status == StatusCode::TOO_MANY_REQUESTS {
        let seconds =
            refusal.headers.get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        // A negative pushback tells the client not to retry.
        fields.insert(
            "grpc-retry-pushback-ms",
            seconds.map_or(-1, |seconds: i64| 1000 * seconds).into(),
        );
    }
    for (name, value) in refusal.headers.iter().filter(|(name, _)| *name != CONTENT_TYPE) {
        fields.append(name, value.clone());
    }
}

fn problem_in(response: &Response<Body>) -> Option<Value> {
    let Body::Whole(bytes) = response.body() else { return None };
    serde_json::from_slice(bytes).ok().filter(Value::is_object)
}

pub fn own_answer(
    problem: Problem,
    origin: Option<&HeaderValue>,
    settings: &Settings,
) -> Response<Body> {
    let mut response = with_wait(problem);
    share_with(origin, settings, response.headers_mut());
    response
}

/// A room that is full soon has space again.
fn with_wait(problem: Problem) -> Response<Body> {
    let is_crowded = problem.status == StatusCode::SERVICE_UNAVAILABLE;
    let mut response = problem.into_response();
    response.headers_mut().extend(is_crowded.then(|| (RETRY_AFTER, 1.into())));
    response
}

/// Lets a page at a listed origin read an answer that the application never saw.
pub fn share_with(origin: Option<&HeaderValue>, settings: &Settings, fields: &mut HeaderMap) {
    if settings.cors_origins.is_empty() {
        return;
    }
    fields.insert(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) =
        origin.filter(|origin| settings.cors_origins.iter().any(|listed| listed.is(origin)))
    {
        fields.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        fields.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    } else if settings.cors_origins.iter().any(|listed| matches!(listed, Origin::Any)) {
        fields.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    } else {
        return;
    }
    fields.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(OUR_FIELDS));
}

fn refusing(decision: &Decision) -> impl Iterator<Item = &QuotaStatus> {
    decision
        .quotas()
        .iter()
        .filter(|quota_status| !quota_status.has_room() && !quota_status.is_shadow())
}

fn page_for<'a>(decision: &Decision, live: &'a Live) -> Option<&'a Page> {
    refusing(decision)
        .find_map(|quota_status| live.rules.named(quota_status.name())?.limit.page.as_ref())
}

/// Whether `Accept` names HTML, and puts no JSON before it. `*/*` alone is what programs send.
fn prefers_html(request: &HeaderMap) -> bool {
    let [mut html, mut json, mut any] = [0.0_f32; 3];
    for item in request.get_all(ACCEPT).iter().flat_map(tokens) {
        let item = String::from_utf8_lossy(item).to_ascii_lowercase();
        let mut pieces = item.split(';').map(str::trim);
        let best = match pieces.next() {
            Some("text/html") => &mut html,
            Some("application/json" | "application/problem+json") => &mut json,
            Some("*/*") => &mut any,
            _ => continue,
        };
        *best = best
            .max(pieces.find_map(|piece| piece.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0));
    }
    html > json && html >= any
}

fn show(page: &Page, response: &mut Response<Body>) {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok());
    *response.body_mut() = Body::Whole(page.fill(seconds).into());
    let fields = response.headers_mut();
    fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    fields.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// Adds what the SDKs of OpenAI and Anthropic read. OpenAI's shows nothing but `error.message`.
fn explain_to_sdk(response: &mut Response<Body>, decision: Option<&Decision>, rules: &Rules) {
    let Some(mut problem) = problem_in(response) else { return };
    let kind = match response.status() {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    let mut message = problem["detail"].clone();
    if let Some(decision) = decision.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS)
    {
        message = sentence(decision, rules).into();
        let wait = decision.retry_after();
        let is_worth_waiting = wait.is_some_and(|wait| wait <= MAX_SDK_WAIT);
        let fields = response.headers_mut();
        let verdict = if is_worth_waiting { "true" } else { "false" };
        fields.insert("x-should-retry", HeaderValue::from_static(verdict));
        if let Some(wait) = wait {
            fields.insert("retry-after-ms", millis(wait).into());
        }
    }
    problem["error"] = json!({"type": kind, "message": message, "code": problem["code"]});
    problem["type"] = "error".into();
    *response.body_mut() = Body::Whole(format!("{problem}\n").into());
}

fn sentence(decision: &Decision, rules: &Rules) -> String {
    let reserves = |name| rules.named(name).is_some_and(|rule| rule.limit.is_for_model());
    let longest = |quota_status: &&QuotaStatus| quota_status.retry_after().unwrap_or(Duration::MAX);
    let what = match refusing(decision).max_by_key(longest) {
        _ if decision.reason() == Reason::Banned => "This client is banned for a while.".into(),
        Some(quota_status) if quota_status.quota().is_concurrency() => {
            format!(
                "Too many requests in progress: \"{}\" allows {}.",
                quota_status.name(),
                quota_status.quota()
            )
        }
        Some(quota_status) => format!(
            "Rate limit reached: \"{}\" allows {}, and the {} left do not cover this request{}.",
            quota_status.name(),
            quota_status.quota(),
            number(quota_status.remaining()),
            if reserves(quota_status.name()) { "'s prompt and its cap on output" } else { "" }
        ),
        None => "Rate limit reached.".into(),
    };
    match decision.retry_after() {
        Some(wait) => {
            let seconds = Duration::from_secs(millis(wait).div_ceil(1000));
            format!("{what} Try again in {}.", duration(seconds))
        }
        None => format!("{what} Waiting does not help."),
    }
}
