//! A request on the public listener: judged, then passed on or answered.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    HOST, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, Uri};
use hyper::body::Incoming;
use weirgate::Receipt;
use weirgate::http::{Fields, Rejection};

use super::body::{self, Body};
use super::gateway::{Gateway, Live};
use super::net::{Handler, Peer};
use super::proxy::Proxy;
use crate::config::{Origin, Settings};
use crate::rules::{Client, Judgement, Meeting, Request, Target};

const OUR_FIELDS: &str = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset";

/// A path may have to be read in dozens of ways.
const LONGEST_PATH: usize = 8 << 10;

pub struct Public {
    gateway: Arc<Gateway>,
    /// Without one, we are the forward auth of somebody else's proxy.
    proxy: Option<Proxy>,
}

impl Handler for Public {
    async fn handle(&self, request: http::Request<Incoming>, peer: &Peer) -> Response<Body> {
        let ((mut head, body), live) = (request.into_parts(), self.gateway.live());
        take_host_from_target(&mut head);
        let meeting = match self.meet(&head, peer, &live) {
            Ok(meeting) => meeting,
            Err(rejection) => return reject(rejection, &head, &live.settings),
        };
        let (fields, receipt) = match admit(&meeting, &live.settings).await {
            Ok(admitted) => admitted,
            Err(rejection) => return reject(rejection, &head, &live.settings),
        };
        let mut response = match &self.proxy {
            Some(proxy) => {
                let origin = head.headers.get(ORIGIN).cloned();
                let result = proxy.forward(head, body, peer, &live).await;
                let status =
                    result.as_ref().map_or_else(|problem| problem.status, Response::status);
                // A client that breaks off its request must not earn a refund by that.
                if let Some(receipt) =
                    receipt.filter(|_| result.is_ok() || status.is_server_error())
                {
                    meeting.settle(receipt, status.as_u16());
                }
                result.unwrap_or_else(|problem| {
                    let mut response = problem.into_response();
                    share_with(origin.as_ref(), &live.settings, response.headers_mut());
                    response
                })
            }
            None => body::plain("allowed\n"),
        };
        if fields.belong_on(response.status().as_u16()) {
            fields.add_to(response.headers_mut());
        }
        response
    }
}

impl Public {
    pub fn new(gateway: Arc<Gateway>, proxy: Option<Proxy>) -> Self {
        Self { gateway, proxy }
    }

    fn meet<'a>(
        &self,
        head: &Parts,
        peer: &Peer,
        live: &'a Live,
    ) -> Result<Meeting<'a>, Rejection> {
        let clients = &live.settings.clients;
        let client = Client::behind(peer.address, head, clients);
        let fields = weirgate::http::Incoming::new(head, None, clients);
        let mut method = head.method.as_str().as_bytes();
        let mut host = only_host(head)?;
        if let Some(twin) = head.headers.keys().find(|name| live.rules.reads_twin_of(name.as_str()))
        {
            return Err(Rejection::bad_request(format!("write the {twin} header with dashes")));
        }
        let mut forwarded = None;
        if self.proxy.is_none()
            && head.headers.keys().any(|name| name.as_str().starts_with("x-forwarded-"))
        {
            forwarded = fields.header("x-forwarded-uri")?;
            if client.via_proxy {
                method = fields.header("x-forwarded-method")?.unwrap_or(method);
                host = fields.header("x-forwarded-host")?.or(host);
            } else if forwarded.is_some() {
                return Err(Rejection::bad_request(format!(
                    "X-Forwarded-Uri came from {0}, which is not a trusted proxy; if it is yours, \
                     start weirgate with --trusted-proxy {0}",
                    peer.address
                )));
            }
        }
        if forwarded.map_or(head.uri.path().len(), |target| {
            target.split(|&byte| byte == b'?').next().map_or(0, <[u8]>::len)
        }) > LONGEST_PATH
        {
            return Err(Rejection::bad_request("the path is longer than 8 KiB"));
        }
        let own = || {
            Target::new(head.uri.path().as_bytes(), head.uri.query().unwrap_or_default().as_bytes())
        };
        let target = &forwarded.map_or_else(own, Target::parse);
        Ok(match live.rules.judge(&Request { head, clients, client, method, target, host })? {
            Judgement::Exempt(_) => Meeting::default(),
            Judgement::Limited(meeting) => meeting,
        })
    }
}

/// In HTTP/2, and where the target is a whole URL, the target names the host. The rules and the
/// upstream must both get that one.
fn take_host_from_target(head: &mut Parts) {
    if let Some(authority) = head.uri.authority() {
        if let Some(Ok(host)) = authority.as_str().rsplit('@').next().map(HeaderValue::from_str) {
            head.headers.insert(HOST, host);
        }
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
}

fn only_host(head: &Parts) -> Result<Option<&[u8]>, Rejection> {
    let mut hosts = head.headers.get_all(HOST).into_iter().map(HeaderValue::as_bytes);
    match (hosts.next(), hosts.next()) {
        (host, None) => Ok(host),
        _ => Err(Rejection::bad_request("the request has more than one Host")),
    }
}

async fn admit(
    meeting: &Meeting<'_>,
    settings: &Settings,
) -> Result<(Fields, Option<Receipt>), Rejection> {
    let Some(pending) = meeting.charge() else { return Ok((Fields::default(), None)) };
    let (decision, receipt) = pending.await;
    if !decision.is_allowed() {
        return Err(Rejection::refusal(&decision, settings.headers));
    }
    Ok((settings.headers.fields(&decision), receipt))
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
