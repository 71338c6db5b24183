//! A request's way through the layer.

use std::fmt;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tower_service::Service;
use weirgate::Permit;
use weirgate::http::Incoming;
use weirgate::tower::{drain_upload, peer};

use super::body::ResponseBody;
use super::reloader::Reloader;
use crate::engine::{
    Audience, Engine, Evaluation, RequestHead, RequestLine, Responder, send_with_usage_option,
};
use crate::rules::unify_host;
use crate::web::body::{Body, BodyError};
use crate::web::read_ahead::ReadAhead;

/// A service behind a [`RulesLayer`](super::RulesLayer).
#[derive(Clone)]
pub struct RulesService<S> {
    pub(super) inner: S,
    pub(super) reloader: Arc<Reloader>,
}

impl<S, In, Out> Service<Request<In>> for RulesService<S>
where
    S: Service<Request<ReadAhead<In>>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: http_body::Body<Data = Bytes> + Unpin + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BodyError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The service that was made ready goes with this request.
        let fresh = self.inner.clone();
        let ready = std::mem::replace(&mut self.inner, fresh);
        let engine = self.reloader.engine.clone();
        Box::pin(async move { Ok(handle(&engine, ready, request).await?.map(ResponseBody)) })
    }
}

async fn handle<S, In, Out>(
    engine: &Engine,
    service: S,
    request: Request<In>,
) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<ReadAhead<In>>, Response = Response<Out>> + Clone,
    In: http_body::Body<Data = Bytes> + Unpin + Send + 'static,
    Out: http_body::Body<Data = Bytes, Error: Into<BodyError>> + Send + 'static,
{
    let (mut parts, body) = request.into_parts();
    let mut upload = ReadAhead::new(body);
    let live = engine.live();
    let peer = peer(&mut parts.extensions);
    let has_one_host = unify_host(&mut parts);
    // Finding the client's address gives the right error for a server that tells no peer.
    let is_valid = has_one_host.and(Incoming::new(&parts, peer, &live.settings.clients).address());

    let mut evaluation = Evaluation::new(engine, &live);
    let peer = peer.unwrap_or([0; 4].into());
    let head = RequestHead { parts: &parts, peer, line: request_line(&parts) };
    let evaluated = match is_valid {
        // A server drops this future when its client leaves.
        Ok(_) => evaluation.evaluate(&head, &mut upload, pending()).await,
        Err(rejection) => Err(rejection.into()),
    };
    let permit = match evaluated {
        Ok(permit) => permit,
        Err(rejected) => {
            drop(service);
            let mut response =
                evaluation.respond(&rejected, &Audience::of(&head, &live), HeaderMap::new());
            let connection = drain_upload(&parts, upload).await;
            response.headers_mut().extend(connection);
            return Ok(response);
        }
    };
    drop(head);

    evaluation.replace_key(&mut parts);
    let options = evaluation.upstream_options();
    if options.plain_body {
        parts.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if let Some(permit) = &permit {
        parts.extensions.insert(permit.decision().clone());
        let outer = parts.extensions.remove::<Permit>();
        parts.extensions.insert(permit.slots_only().within(outer));
    }
    let usage = evaluation.report_usage(&parts.headers);
    let mut response = match usage {
        Some(report) => report.await,
        None if options.usage => {
            let mut service = service;
            let send = move |parts, upload| {
                let fresh = service.clone();
                call(std::mem::replace(&mut service, fresh), parts, upload)
            };
            send_with_usage_option(parts, upload, send).await?
        }
        None => call(service, parts, upload).await?,
    };
    if let Some(permit) = &permit {
        evaluation.settle(permit, &mut response, Responder::Application).await;
    }
    Ok(response)
}

/// A nested router takes its prefix off the path, and the rules are about the whole path.
fn request_line(parts: &Parts) -> RequestLine<'_> {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = parts.extensions.get() {
        return RequestLine { target: crate::rules::Target::of(uri), ..RequestLine::of(parts) };
    }
    RequestLine::of(parts)
}

async fn call<S, In, Out>(
    mut service: S,
    parts: Parts,
    body: In,
) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: http_body::Body<Data = Bytes, Error: Into<BodyError>> + Send + 'static,
{
    poll_fn(|cx| service.poll_ready(cx)).await?;
    let response = service.call(Request::from_parts(parts, body)).await?;
    Ok(response.map(|body| Body::streamed(body.map_err(Into::into))))
}

impl<S: fmt::Debug> fmt::Debug for RulesService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RulesService").field(&self.inner).finish()
    }
}
