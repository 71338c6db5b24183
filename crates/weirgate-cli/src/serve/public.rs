//! A request on the public listener: judged, then passed on or answered.

use std::sync::Arc;

use http::header::{CACHE_CONTROL, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Response, Uri, Version};
use hyper::body::Body as _;
use weirgate::http::Rejection;

use super::admission::Admission;
use super::body::{self, Body, Problem};
use super::figures;
use super::forward_auth::ForwardAuth;
use super::gateway::{Gateway, Live};
use super::inquiry::{Finding, Inquiry};
use super::net::{Handler, Peer, Upload};
use super::proxy::Proxy;
use super::refusal::{Refusal, own_answer, share_with};
use crate::config::Settings;
use crate::rules::Matches;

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
        let (mut head, mut upload) = request.into_parts();
        let live = self.gateway.live();
        if let Role::Proxy(_) = self.role
            && !upload.is_end_stream()
            && let Some(problem) = Proxy::objection(&head)
        {
            return own_answer(problem, head.headers.get(ORIGIN), &live.settings);
        }
        if let Err(rejection) = unify_host(&mut head) {
            return Refusal::from(rejection).answer(&head.headers, &live, false);
        }
        let inquiry = self.inquiry(&head, peer, &live);
        let refuse =
            |refusal: Refusal| refusal.answer(&head.headers, &live, inquiry.is_for_model());
        // The boxes keep the size of what few requests need out of the others' futures.
        let finding = if live.rules.need_evidence() {
            Box::pin(inquiry.in_full(&mut upload)).await
        } else {
            inquiry.by_head()
        };
        let Finding { matches, usage, .. } = match finding {
            Ok(finding) => finding,
            Err(refusal) => return refuse(refusal),
        };
        let metrics = &self.gateway.metrics;
        let admission = if matches.may_wait() {
            Box::pin(Admission::wait(&matches, &inquiry, &mut upload)).await
        } else {
            Admission::ask(&matches, live.settings.headers, metrics).await
        };
        let mut admission = match admission {
            Ok(admission) => admission,
            Err(rejection) => return refuse(rejection.into()),
        };
        let mut response = match (&self.role, usage) {
            (_, Some(usage)) => {
                let mut response =
                    Box::pin(tell_usage(*usage, head.headers.get(ORIGIN), &live.settings)).await;
                admission.settle(&mut response, metrics).await;
                response
            }
            (Role::Proxy(proxy), None) => {
                let origin = head.headers.get(ORIGIN).cloned();
                let result = proxy.forward(head, upload, peer, &live, admission.wishes()).await;
                // A client that breaks off its request must not earn a refund by that.
                let is_settled =
                    result.as_ref().err().is_none_or(|problem| problem.status.is_server_error());
                let mut response = result
                    .unwrap_or_else(|problem| own_answer(problem, origin.as_ref(), &live.settings));
                if is_settled {
                    admission.settle(&mut response, metrics).await;
                }
                response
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

    fn inquiry<'h, 'a>(
        &'a self,
        head: &'h Parts,
        peer: &'h Peer,
        live: &'a Live,
    ) -> Inquiry<'h, 'a> {
        let forward_auth = match &self.role {
            Role::ForwardAuth(forward_auth) => Some(&**forward_auth),
            Role::Proxy(_) => None,
        };
        Inquiry { gateway: &self.gateway, live, forward_auth, head, peer }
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
