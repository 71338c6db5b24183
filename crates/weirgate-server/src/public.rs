//! A request on the public listener: judged, then passed on or answered.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::{CACHE_CONTROL, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use hyper::body::Body as _;
use weirgate::http::Rejection;
use weirgate_rules::config::Settings;
use weirgate_rules::rules::{Matches, unify_host};

use super::access_line::{Outcome, REQUEST_ID};
use super::admission::Admission;
use super::body::{self, Body, Problem};
use super::context::{RequestContext, RequestContexts};
use super::figures;
use super::forward_auth::ForwardAuth;
use super::gateway::{Gateway, Live};
use super::inquiry::{Finding, Inquiry};
use super::net::{Handler, Peer, ProxyProtocol, Upload};
use super::proxy::Proxy;
use super::refusal::{explain_in_grpc, is_grpc, own_answer, share_with};
use super::replicas::{Held, Replica};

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
        let (mut head, mut upload) = request.into_parts();
        let live = self.live.get();
        let objection = self.objection(&mut head, &upload);
        let mut context = self.contexts.begin(peer);
        if let Some(line) = self.inquiry(&head, &live, &context).access_line() {
            context.set_line(line);
        }
        if live.rules.has_delays && objection.is_none() {
            return self.handle_with_delays(head, upload, live, context).await;
        }
        let inquiry = self.inquiry(&head, &live, &context);
        let mut response = 'answer: {
            if let Some(objection) = objection {
                break 'answer answer_objection(*objection, &inquiry);
            }
            let mut finding = match inquiry.conclude(&mut upload).await {
                Ok(finding) => finding,
                Err(refusal) => break 'answer inquiry.refuse(refusal),
            };
            let metrics = &self.gateway.metrics;
            // The admission is large, so it is borrowed where it lies.
            match Admission::ask(&finding.matches, live.settings.headers, metrics).await {
                Ok(ref mut admission) => {
                    if live.rules.has_shadows {
                        inquiry.log_refusals(admission.decision(), &finding.matches);
                    }
                    let usage = finding.usage.take();
                    let mut response =
                        self.pass(head, upload, &context, &live, usage, admission).await;
                    admission.hand_over(&mut response, live.settings.headers);
                    response
                }
                Err(rejection) => inquiry.refuse_charged(rejection, &finding.matches),
            }
        };
        context.end(&mut response);
        response
    }

    fn proxy_protocol(&self, peer: IpAddr) -> ProxyProtocol {
        if !self.gateway.started_with.proxy_protocol {
            ProxyProtocol::Off
        } else if self.live.get().settings.clients.is_trusted(peer) {
            ProxyProtocol::Required
        } else {
            ProxyProtocol::Untrusted
        }
    }
}

/// Why no rule is asked about a request.
enum Objection {
    NotPassedOn(Problem),
    Malformed(Rejection),
}

impl Public {
    pub fn new(gateway: Arc<Gateway>, role: Role) -> Self {
        Self {
            contexts: RequestContexts::new(&gateway),
            live: gateway.add_replica(),
            gateway,
            role,
        }
    }

    /// The steps of `handle`, with a wait. Thousands may wait in here, so it boxes what `handle` keeps
    /// inline, and holds as little as it can. An `async fn` would hold its arguments twice.
    fn handle_with_delays<'a>(
        &'a self,
        head: Parts,
        mut upload: Upload,
        live: Arc<Held<Live>>,
        context: RequestContext<'a>,
    ) -> BoxFuture<'a, Response<Body>> {
        Box::pin(async move {
            let mut response = 'answer: {
                let Finding { matches, usage, .. } = {
                    let inquiry = self.inquiry(&head, &live, &context);
                    match inquiry.conclude(&mut upload).await {
                        Ok(finding) => finding,
                        Err(refusal) => break 'answer inquiry.refuse(refusal),
                    }
                };
                let inquiry = self.inquiry(&head, &live, &context);
                let mut admission = match Admission::wait(&matches, &inquiry, &mut upload).await {
                    Ok(admission) => admission,
                    Err(rejection) => break 'answer inquiry.refuse_charged(rejection, &matches),
                };
                inquiry.log_refusals(admission.decision(), &matches);
                let mut response =
                    Box::pin(self.pass(head, upload, &context, &live, usage, &mut admission)).await;
                admission.hand_over(&mut response, live.settings.headers);
                response
            };
            context.end(&mut response);
            response
        })
    }

    fn objection(&self, head: &mut Parts, upload: &Upload) -> Option<Box<Objection>> {
        if let Role::Proxy(_) = self.role
            && !upload.is_end_stream()
            && let Some(problem) = Proxy::objection(head)
        {
            return Some(Objection::NotPassedOn(problem).into());
        }
        Some(Objection::Malformed(unify_host(head).err()?).into())
    }

    /// Answers a request that has been admitted, and settles its charges by that.
    async fn pass(
        &self,
        mut head: Parts,
        upload: Upload,
        context: &RequestContext<'_>,
        live: &Arc<Held<Live>>,
        usage: Option<Box<Matches<'_>>>,
        admission: &mut Admission,
    ) -> Response<Body> {
        let is_grpc = is_grpc(&head, &live.settings);
        let mut response = match (&self.role, usage) {
            (_, Some(usage)) => {
                Box::pin(tell_usage(*usage, head.headers.get(ORIGIN), &live.settings)).await
            }
            (Role::Proxy(proxy), None) => {
                // Only now, so that no rule sees one that we have made.
                if let Some(id) = context.with_line(|line| line.id()).flatten() {
                    head.headers.insert(REQUEST_ID, id);
                }
                let has_cors = !live.settings.cors_origins.is_empty();
                let origin = has_cors.then(|| head.headers.get(ORIGIN).cloned()).flatten();
                let options = admission.options();
                let forwarded = match admission.slot() {
                    None if !options.usage => {
                        proxy.forward(&mut head, upload, context.peer, live, options).await
                    }
                    slot => {
                        let request = Request::from_parts(head, upload);
                        proxy
                            .forward_owned(request, context.peer, live.clone(), options, slot)
                            .await
                    }
                };
                forwarded.unwrap_or_else(|problem| {
                    admission.note_failure(&problem);
                    own_answer(problem, origin.as_ref(), &live.settings)
                })
            }
            (Role::ForwardAuth(_), None) => return body::plain("allowed\n"),
        };
        admission.settle(&mut response, &self.gateway.metrics).await;
        if is_grpc && let Body::Whole(_) = response.body() {
            context.note_true_status(response.status());
            explain_in_grpc(&mut response);
        }
        response
    }

    fn inquiry<'h, 'a>(
        &'a self,
        head: &'h Parts,
        live: &'a Live,
        context: &'h RequestContext<'h>,
    ) -> Inquiry<'h, 'a> {
        let forward_auth = match &self.role {
            Role::ForwardAuth(forward_auth) => Some(&**forward_auth),
            Role::Proxy(_) => None,
        };
        Inquiry { gateway: &self.gateway, live, forward_auth, head, peer: context.peer, context }
    }
}

fn answer_objection(objection: Objection, inquiry: &Inquiry<'_, '_>) -> Response<Body> {
    match objection {
        Objection::NotPassedOn(problem) => {
            inquiry.context.with_line(|line| line.note(Outcome::Invalid, None, None));
            let settings = &inquiry.live.settings;
            let mut response = own_answer(problem, inquiry.head.headers.get(ORIGIN), settings);
            if is_grpc(inquiry.head, settings) {
                inquiry.context.note_true_status(response.status());
                explain_in_grpc(&mut response);
            }
            response
        }
        Objection::Malformed(rejection) => inquiry.refuse(rejection.into()),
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
