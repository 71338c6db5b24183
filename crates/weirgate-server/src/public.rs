//! A request on the public listener: evaluated, then forwarded or refused, and settled.

use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, Uri, Version};
use hyper::body::Body as _;
use prometheus_client::metrics::gauge::Gauge;
use weirgate::Permit;
use weirgate::http::Rejection;
use weirgate_rules::engine::{
    Audience, Evaluation, Live, Padded, Rejected, Replica, RequestHead, RequestLine, Responder,
    add_cors, cors_origin, is_grpc, turn_into_grpc,
};
use weirgate_rules::rules::{host, unify_host};
use weirgate_rules::web::body::{self, Body};

use super::access_line::REQUEST_ID;
use super::context::{RequestContext, RequestContexts};
use super::forward_auth::ForwardAuth;
use super::gateway::Gateway;
use super::net::{Handler, Peer, ProxyProtocol, Upload};
use super::proxy::{Failure, Proxy};
use super::request_log::RequestLog;

/// One worker's handler for the public listener.
pub struct Public {
    gateway: Arc<Gateway>,
    live: Replica<Live>,
    role: Role,
    contexts: RequestContexts,
}

pub enum Role {
    Proxy(Arc<Proxy>),
    /// Somebody else's proxy asks us about each request.
    ForwardAuth(Arc<ForwardAuth>),
}

impl Handler for Public {
    async fn handle(&self, request: Request<Upload>, peer: &Peer) -> Response<Body> {
        let (mut parts, mut upload) = request.into_parts();
        let live = self.live.get();
        let mut context = self.contexts.begin(peer);
        let mut evaluation = Evaluation::new(&self.gateway.engine, &live);

        let permit = {
            let mut is_valid = self.validate(&mut parts, &upload);
            let mut head =
                RequestHead { parts: &parts, peer: peer.address, line: RequestLine::of(&parts) };
            if let (Role::ForwardAuth(forward_auth), Ok(())) = (&self.role, &is_valid) {
                is_valid =
                    forward_auth.read(&mut head.line, &parts, peer, &live).map_err(Into::into);
            }
            if let Some(line) = self.log(&live, &head, &context).access_line() {
                context.set_line(line);
            }
            let evaluated = match is_valid {
                Ok(()) => evaluation.evaluate(&head, &mut upload, peer.left()).await,
                Err(rejected) => Err(rejected),
            };
            let log = self.log(&live, &head, &context);
            match evaluated {
                Ok(permit) => {
                    permit.iter().for_each(|permit| log.admitted(&mut evaluation, permit));
                    permit
                }
                Err(rejected) => {
                    log.rejected(&evaluation, &rejected);
                    let audience = Audience::of(&head, &live);
                    drop(head);
                    let mut response = evaluation.respond(&rejected, &audience, parts.headers);
                    context.end(&mut response);
                    return response;
                }
            }
        };

        let mut response =
            self.serve(parts, upload, &context, &live, &evaluation, permit.as_ref()).await;
        context.end(&mut response);
        response
    }

    fn proxy_protocol(&self, peer: IpAddr) -> ProxyProtocol {
        if !self.gateway.engine.started_with.proxy_protocol {
            ProxyProtocol::Off
        } else if self.live.get().settings.clients.is_trusted(peer) {
            ProxyProtocol::Required
        } else {
            ProxyProtocol::Untrusted
        }
    }
}

impl Public {
    pub fn new(gateway: Arc<Gateway>, role: Role) -> Self {
        let (contexts, live) = (RequestContexts::new(&gateway), gateway.engine.add_replica());
        Self { contexts, live, gateway, role }
    }

    /// Refuses what cannot be served whatever the rules say, and leaves a target without a host.
    fn validate(&self, parts: &mut Parts, upload: &Upload) -> Result<(), Rejected<'static>> {
        if let Role::Proxy(_) = self.role
            && !upload.is_end_stream()
            && let Some(problem) = Proxy::unsupported(parts)
        {
            return Err(problem.into());
        }
        if parts.version == Version::HTTP_11 && host(&parts.headers).is_none() {
            return Err(Rejection::bad_request("a request of HTTP/1.1 must have a Host").into());
        }
        unify_host(parts)?;
        if parts.uri.authority().is_some() {
            parts.uri = match parts.uri.path_and_query() {
                Some(rest) if rest.as_str().starts_with('?') => {
                    format!("/{}", rest.as_str()).parse().unwrap_or_default()
                }
                rest => rest.cloned().map(Uri::from).unwrap_or_default(),
            };
        }
        Ok(())
    }

    /// Gets the response to an admitted request, and settles the permit by it.
    async fn serve(
        &self,
        mut parts: Parts,
        upload: Upload,
        context: &RequestContext<'_>,
        live: &Arc<Padded<Live>>,
        evaluation: &Evaluation<'_>,
        permit: Option<&Permit>,
    ) -> Response<Body> {
        let is_grpc = is_grpc(&parts, &live.settings);
        let origin = cors_origin(&parts.headers, &live.settings);
        let slot = permit.filter(|permit| permit.holds_slot());
        if let Some(permit) = slot {
            permit.add_guard(InFlight::new(&self.gateway.metrics.in_flight));
        }

        let usage = evaluation.report_usage(&parts.headers);
        let served = match (&self.role, usage) {
            (_, Some(report)) => Ok(report.await),
            (Role::ForwardAuth(_), None) => Ok(body::plain("allowed\n")),
            (Role::Proxy(proxy), None) => {
                // Only now, so that no rule sees an id that we have made.
                if let Some(id) = context.with_line(|line| line.id()).flatten() {
                    parts.headers.insert(REQUEST_ID, id);
                }
                evaluation.replace_key(&mut parts);
                let options = evaluation.upstream_options();
                if slot.is_none() && !options.usage {
                    proxy.forward(&mut parts, upload, context.peer, live, options).await
                } else {
                    let request = Request::from_parts(parts, upload);
                    proxy
                        .forward_owned(request, context.peer, live.clone(), options, slot.cloned())
                        .await
                }
            }
        };

        let (mut response, failure) = match served {
            Ok(response) => (response, None),
            Err(failure) => (failure.problem.to_response_with_wait(), Some(failure)),
        };
        if let Some(permit) = permit {
            let responder = failure.as_ref().map_or(Responder::Application, |it| it.responder);
            evaluation.settle(permit, &mut response, responder).await;
        }
        if let Some(Failure { problem, .. }) = failure {
            add_cors(origin.as_ref(), &live.settings, response.headers_mut());
            if is_grpc {
                context.note_true_status(problem.status);
                turn_into_grpc(&mut response, &problem.detail, None);
            }
        }
        response
    }

    fn log<'a>(
        &'a self,
        live: &'a Live,
        head: &'a RequestHead<'a>,
        context: &'a RequestContext<'a>,
    ) -> RequestLog<'a> {
        RequestLog { gateway: &self.gateway, live, head, context }
    }
}

/// Counts a request in the gauge for as long as it holds a slot.
struct InFlight(Gauge);

impl InFlight {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}
