//! The responses that we make ourselves, in the form that their client reads.

use std::time::Duration;

use http::header::{
    ACCEPT, ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, CACHE_CONTROL, CONTENT_TYPE, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;
use weirgate::{Decision, QuotaStatus, Reason};

use super::decision_json::{self, millis};
use super::evaluate::{Evaluation, RequestHead};
use super::live::Live;
use super::rejected::Rejected;
use crate::config::{Origin, Protocol, Purpose, Settings, Upstream};
use crate::rules::{Page, Rules, rate_text};
use crate::text::{duration, number};
use crate::web::body::{self, Body};
use crate::web::grpc;
use crate::web::problem::Problem;
use crate::web::tokens::tokens;

const OUR_HEADERS: &str = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset";

/// Beyond this, some SDKs retry too early, and Anthropic's sleeps for weeks without a word.
const MAX_SDK_WAIT: Duration = Duration::from_secs(60);

/// What a rejected request says of the response that its client can read.
pub struct Audience {
    origin: Option<HeaderValue>,
    is_sdk: bool,
    prefers_html: bool,
    is_grpc: bool,
}

impl Audience {
    #[inline]
    pub fn of(head: &RequestHead<'_>, live: &Live) -> Self {
        let headers = &head.parts.headers;
        Self {
            origin: cors_origin(headers, &live.settings),
            is_sdk: head.is_for_model(live),
            prefers_html: live.rules.has_pages && prefers_html(headers),
            is_grpc: is_grpc(head.parts, &live.settings),
        }
    }
}

impl<'a> Evaluation<'a> {
    /// The response to a rejected request: a problem in JSON, an SDK's error, a page, or a gRPC status. It
    /// reuses the memory of `spare`.
    pub fn respond(
        &self,
        rejected: &Rejected<'_>,
        audience: &Audience,
        spare: HeaderMap,
    ) -> Response<Body> {
        let Live { settings, rules, .. } = self.live;
        let mut response = match rejected {
            Rejected::Rejection(rejection) => rejection.to_response(spare).map(Body::Whole),
            Rejected::Problem(problem) => problem.to_response_with_wait(),
            Rejected::Denied(_) => {
                Problem::new(rejected.status(), rejected.code(), rejected.detail()).to_response()
            }
        };
        add_cors(audience.origin.as_ref(), settings, response.headers_mut());
        if audience.is_sdk {
            explain_to_sdk(&mut response, rejected, rules);
        }
        if let Some(decision) = rejected.decision().filter(|_| rules.has_pages)
            && let Some(page) = page_for(decision, self.live)
        {
            response.headers_mut().append(VARY, HeaderValue::from_static("Accept"));
            if audience.prefers_html {
                show(page, decision, &mut response);
            }
        }
        if audience.is_grpc {
            let wait = rejected.decision().and_then(Decision::retry_after);
            turn_into_grpc(&mut response, rejected.detail(), wait);
        } else if let Some(status) = settings.refusal_status {
            let true_status = std::mem::replace(response.status_mut(), status);
            response.headers_mut().insert("weirgate-status", true_status.as_u16().into());
        }
        response
    }

    /// The response to a request for a `usage_path`. `None` for any other request.
    pub fn report_usage<'s>(
        &'s self,
        request: &HeaderMap,
    ) -> Option<impl Future<Output = Response<Body>> + Send + use<'a, 's>> {
        let usage = self.usage.as_ref()?;
        let origin = cors_origin(request, &self.live.settings);
        let peek = usage.joined().map(|charge| charge.peek());
        Some(Box::pin(async move {
            // Figures that were not read from the store would look like an unused quota.
            let mut response = match futures_util::future::OptionFuture::from(peek).await {
                Some(decision) if !decision.is_degraded() => {
                    body::json(&decision_json::of_usage(&decision, &usage.0))
                }
                _ => Problem::unavailable("the rate limiter cannot tell now").to_response(),
            };
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            add_cors(origin.as_ref(), &self.live.settings, response.headers_mut());
            response
        }))
    }
}

/// Whether the request calls a gRPC service behind us.
#[inline]
pub fn is_grpc(request: &Parts, settings: &Settings) -> bool {
    let speaks_grpc = |upstream: &Upstream| upstream.protocol == Protocol::H2c;
    (settings.purpose == Purpose::Layer || settings.upstream.as_ref().is_some_and(speaks_grpc))
        && grpc::is_call(request)
}

/// A client of gRPC would take 429 for an outage, and a problem in JSON for a message.
pub fn turn_into_grpc(response: &mut Response<Body>, message: &str, wait: Option<Duration>) {
    let status = grpc::Status::of_http(response.status(), message).into_response();
    let (refusal, _) = std::mem::replace(response, status).into_parts();
    let headers = response.headers_mut();
    if refusal.status == StatusCode::TOO_MANY_REQUESTS {
        // A negative pushback tells the client not to retry.
        let pushback = wait.map_or(-1, |wait| 1000 * whole_seconds(wait) as i64);
        headers.insert("grpc-retry-pushback-ms", pushback.into());
    }
    for (name, value) in refusal.headers.iter().filter(|(name, _)| *name != CONTENT_TYPE) {
        headers.append(name, value.clone());
    }
}

/// Rounded up, as in `Retry-After`.
fn whole_seconds(time: Duration) -> u64 {
    millis(time).div_ceil(1000)
}

/// The request's `Origin`, if [`add_cors`] needs it.
#[inline]
pub fn cors_origin(request: &HeaderMap, settings: &Settings) -> Option<HeaderValue> {
    if settings.cors_origins.is_empty() { None } else { request.get(ORIGIN).cloned() }
}

/// Lets a page at a listed origin read a response that the application never saw.
#[inline]
pub fn add_cors(origin: Option<&HeaderValue>, settings: &Settings, headers: &mut HeaderMap) {
    if settings.cors_origins.is_empty() {
        return;
    }
    headers.insert(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) =
        origin.filter(|origin| settings.cors_origins.iter().any(|listed| listed.is(origin)))
    {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    } else if settings.cors_origins.iter().any(|listed| matches!(listed, Origin::Any)) {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    } else {
        return;
    }
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(OUR_HEADERS));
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

fn show(page: &Page, decision: &Decision, response: &mut Response<Body>) {
    let seconds = decision.retry_after().map(|wait| whole_seconds(wait).to_string());
    *response.body_mut() = Body::Whole(page.fill(seconds.as_deref()).into());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// Adds what the SDKs of OpenAI and Anthropic read. OpenAI's shows nothing but `error.message`.
fn explain_to_sdk(response: &mut Response<Body>, rejected: &Rejected<'_>, rules: &Rules) {
    let (status, code, detail) = (rejected.status(), rejected.code(), rejected.detail());
    let kind = match status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    let title = status.canonical_reason();
    let mut problem = json!({"type": "error", "title": title, "status": status.as_u16(), "code": code, "detail": detail});
    let mut message = detail.to_owned();
    if let Rejected::Rejection(rejection) = rejected
        && let Some(decision) = rejection.decision()
        && (status == StatusCode::TOO_MANY_REQUESTS || decision.reason().is_shed())
    {
        problem["violated-policies"] = rejection.violated_policies().into();
        message = sentence(decision, rules);
        let wait = decision.retry_after();
        let is_worth_waiting = wait.is_some_and(|wait| wait <= MAX_SDK_WAIT);
        let headers = response.headers_mut();
        let verdict = if is_worth_waiting { "true" } else { "false" };
        headers.insert("x-should-retry", HeaderValue::from_static(verdict));
        if let Some(wait) = wait {
            headers.insert("retry-after-ms", millis(wait).into());
        }
    }
    problem["error"] = json!({"type": kind, "message": message, "code": code});
    *response.body_mut() = Body::Whole(format!("{problem}\n").into());
}

fn sentence(decision: &Decision, rules: &Rules) -> String {
    let reserves = |name| rules.named(name).is_some_and(|rule| rule.limit.is_for_model());
    let longest = |quota_status: &&QuotaStatus| quota_status.retry_after().unwrap_or(Duration::MAX);
    let what = match refusing(decision).max_by_key(longest) {
        _ if decision.reason() == Reason::Banned && decision.retry_after().is_none() => {
            "This client is banned.".into()
        }
        _ if decision.reason() == Reason::Banned => "This client is banned for a while.".into(),
        _ if decision.reason() == Reason::OverShare => {
            format!("\"{}\" is busy, and this client has had its share of it.", decision.name())
        }
        Some(quota_status) if quota_status.quota().is_unlimited() => {
            format!("\"{}\" has no capacity left for this request.", quota_status.name())
        }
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
            rate_text(quota_status.quota()),
            match quota_status.quota() {
                quota if quota.is_money() => quota.amount(quota_status.remaining()).to_string(),
                _ => number(quota_status.remaining()),
            },
            if reserves(quota_status.name()) { "'s prompt and its cap on output" } else { "" }
        ),
        None => "Rate limit reached.".into(),
    };
    match decision.retry_after() {
        Some(wait) => {
            let seconds = Duration::from_secs(whole_seconds(wait));
            format!("{what} Try again in {}.", duration(seconds))
        }
        None => format!("{what} Waiting does not help."),
    }
}
