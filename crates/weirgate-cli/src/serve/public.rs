//! A request on the public listener: judged, then passed on or answered.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    CACHE_CONTROL, HOST, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, Uri, Version};
use hyper::body::Body as _;
use weirgate::http::Rejection;

use super::admission::Admission;
use super::body::{self, Body, Problem};
use super::figures;
use super::forward_auth::{ForwardAuth, Line};
use super::gateway::{Gateway, Live};
use super::net::{Handler, Peer, Upload};
use super::proxy::Proxy;
use crate::config::{Origin, Settings};
use crate::rules::{Client, Judgement, Matches, Request, Target};

const OUR_FIELDS: &str = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset";

const LONGEST_PATH: usize = 8 << 10;

pub struct Public {
    gateway: Arc<Gateway>,
    role: Role,
}

pub enum Role {
    Proxy(Proxy),
    /// Somebody else's proxy asks us about each request.
    ForwardAuth(Arc<ForwardAuth>),
}

impl Handler for Public {
    async fn handle(&self, request: http::Request<Upload>, peer: &Peer) -> Response<Body> {
        let (mut head, upload) = request.into_parts();
        let live = self.gateway.live();
        if let Role::Proxy(_) = self.role
            && !upload.is_end_stream()
            && let Some(problem) = Proxy::objection(&head)
        {
            return own_answer(problem, head.headers.get(ORIGIN), &live.settings);
        }
        if let Err(rejection) = unify_host(&mut head) {
            return reject(rejection, &head, &live.settings);
        }
        let (matches, usage) = match self.find_rules(&head, peer, &live) {
            Ok(found) => found,
            Err(rejection) => return reject(rejection, &head, &live.settings),
        };
        let mut admission =
            match Admission::ask(&matches, live.settings.headers, &self.gateway.metrics).await {
                Ok(admission) => admission,
                Err(rejection) => return reject(rejection, &head, &live.settings),
            };
        let mut response = match (&self.role, usage) {
            (_, Some(usage)) => {
                let response =
                    Box::pin(tell_usage(*usage, head.headers.get(ORIGIN), &live.settings)).await;
                admission.settle(response.status()).await;
                response
            }
            (Role::Proxy(proxy), None) => {
                let origin = head.headers.get(ORIGIN).cloned();
                let result = proxy.forward(head, upload, peer, &live).await;
                let status =
                    result.as_ref().map_or_else(|problem| problem.status, Response::status);
                // A client that breaks off its request must not earn a refund by that.
                if result.is_ok() || status.is_server_error() {
                    admission.settle(status).await;
                }
                result
                    .unwrap_or_else(|problem| own_answer(problem, origin.as_ref(), &live.settings))
            }
            (Role::ForwardAuth(_), None) => body::plain("allowed\n"),
        };
        admission.hand_over(&mut response);
        response
    }
}

impl Public {
    pub fn new(gateway: Arc<Gateway>, role: Role) -> Self {
        Self { gateway, role }
    }

    /// Those that it is charged, and any whose use it asks for.
    fn find_rules<'a>(
        &self,
        head: &Parts,
        peer: &Peer,
        live: &'a Live,
    ) -> Result<(Matches<'a>, Option<Box<Matches<'a>>>), Rejection> {
        if let Some(twin) = head.headers.keys().find(|name| live.rules.reads_twin_of(name.as_str()))
        {
            return Err(Rejection::bad_request(format!("write the {twin} header with dashes")));
        }
        let mut line = Line {
            method: head.method.as_str().as_bytes(),
            host: head.headers.get(HOST).map(HeaderValue::as_bytes),
            target: Target::of(&head.uri),
        };
        if let Role::ForwardAuth(forward_auth) = &self.role {
            forward_auth.read(&mut line, head, peer, live)?;
        }
        let Line { method, host, ref target } = line;
        if target.path_len() > LONGEST_PATH {
            return Err(Rejection::bad_request("the path is longer than 8 KiB"));
        }
        let clients = &live.settings.clients;
        let client = Client::behind(peer.address, head, clients);
        let request = Request { head, clients, client, method, target, host };
        let mut matches = match live.rules.judge(&request)? {
            Judgement::Exempt(_) => Matches::default(),
            Judgement::Limited(matches) => matches,
        };
        self.gateway.apply_overrides(&mut matches.0, &live.rules);
        let mut usage = live.rules.usage_paths.asked(&request)?;
        if usage.0.is_empty() {
            return Ok((matches, None));
        }
        self.gateway.apply_overrides(&mut usage.0, &live.rules);
        matches.0.retain(|found| usage.0.iter().all(|asked| asked.rule.at != found.rule.at));
        Ok((matches, Some(Box::new(usage))))
    }
}

/// Figures that were not read from the store would look like an unused quota, so they are not given.
async fn tell_usage(
    usage: Matches<'_>,
    origin: Option<&HeaderValue>,
    settings: &Settings,
) -> Response<Body> {
    let decision = match usage.joined() {
        Some(charge) => Some(charge.peek().await).filter(|decision| !decision.is_degraded()),
        None => None,
    };
    let mut response = match decision {
        Some(decision) => body::json(&figures::of_usage(&decision, &usage.0)),
        None => Problem::unavailable("the rate limiter cannot tell now").into_response(),
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    share_with(origin, settings, response.headers_mut());
    response
}

/// Leaves at most one `Host`. In HTTP/2, and where the target is a whole URL, the target names the
/// host. The rules and the upstream must both get that one.
fn unify_host(head: &mut Parts) -> Result<(), Rejection> {
    match head.headers.get_all(HOST).iter().count() {
        0 if head.version == Version::HTTP_11 => {
            return Err(Rejection::bad_request("a request of HTTP/1.1 must have a Host"));
        }
        0 | 1 => {}
        _ => return Err(Rejection::bad_request("the request has more than one Host")),
    }
    if let Some(authority) = head.uri.authority() {
        if let Some(Ok(host)) = authority.as_str().rsplit('@').next().map(HeaderValue::from_str) {
            head.headers.insert(HOST, host);
        }
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    Ok(())
}

fn reject(rejection: Rejection, head: &Parts, settings: &Settings) -> Response<Body> {
    let true_status = rejection.status();
    let mut response = Response::from(rejection).map(Body::Whole);
    if let Some(status) = settings.refusal_status {
        *response.status_mut() = status;
        response.headers_mut().insert("weirgate-status", true_status.into());
    }
    share_with(head.headers.get(ORIGIN), settings, response.headers_mut());
    response
}

fn own_answer(
    problem: Problem,
    origin: Option<&HeaderValue>,
    settings: &Settings,
) -> Response<Body> {
    let mut response = problem.into_response();
    share_with(origin, settings, response.headers_mut());
    response
}

/// Lets a page at a listed origin read an answer that the application never saw.
fn share_with(origin: Option<&HeaderValue>, settings: &Settings, fields: &mut HeaderMap) {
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
