//! Passing a request to the upstream, and its response back.

mod client;
mod detached;
mod dial;
mod error;
mod headers;
pub mod http1;
mod http2;
mod outgoing;
mod pool;
mod probe;
mod resolve;

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use tokio::sync::Semaphore;
use weirgate::Permit;
use weirgate_rules::config::Settings;
use weirgate_rules::engine::{Live, Padded, Responder, UpstreamOptions, send_with_usage_option};
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::web::body::Body;
use weirgate_rules::web::problem::Problem;

use self::client::Client;
use self::detached::Detached;
use self::dial::Dialer;
use self::error::UpstreamError;
use self::outgoing::Outgoing;
pub use self::probe::probe_upstream;
use super::metrics::Metrics;
use super::net::{Peer, Upload};

/// Why an admitted request has no response from the upstream.
pub struct Failure {
    pub problem: Problem,
    pub responder: Responder,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let is_clients = problem.status.is_client_error();
        Self {
            problem,
            responder: if is_clients { Responder::ClientError } else { Responder::Application },
        }
    }
}

/// What all workers' proxies share.
pub struct Backend {
    dialer: Dialer,
    metrics: Arc<Metrics>,
    log: LogThrottle,
}

impl Backend {
    /// `None` if there is no upstream.
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> Option<Arc<Self>> {
        let dialer = Dialer::new(settings)?;
        Some(Arc::new(Self { dialer, metrics: metrics.clone(), log: LogThrottle::per_second(1) }))
    }
}

/// One for each worker, since a connection stays on the thread that opened it.
pub struct Proxy {
    backend: Arc<Backend>,
    client: Client,
    /// Caps the requests whose clients have left, since each still has a connection to the upstream.
    abandoned: Arc<Semaphore>,
}

impl Proxy {
    pub fn new(backend: Arc<Backend>, max_idle: usize, settings: &Settings) -> Self {
        let abandoned = Arc::new(Semaphore::new(max_idle.max(1)));
        Self { client: Client::new(&backend.dialer, max_idle, settings), backend, abandoned }
    }

    /// Why the request cannot be forwarded, whatever the limits say.
    pub fn unsupported(head: &Parts) -> Option<Problem> {
        headers::has_other_coding(&head.headers).then(|| {
            let detail = "chunked is the only transfer coding that is passed on";
            Problem::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", detail)
        })
    }

    /// Forwards a request that has a concurrency slot, or must ask for its usage. If the client leaves, the
    /// slot is held until the upstream responds, since the upstream is still working.
    pub fn forward_owned(
        self: &Arc<Self>,
        request: Request<Upload>,
        peer: &Peer,
        live: Arc<Padded<Live>>,
        options: UpstreamOptions,
        slot: Option<Permit>,
    ) -> Detached<Result<Response<Body>, Failure>> {
        let abandoned = slot.is_some().then(|| self.abandoned.clone());
        let (proxy, peer) = (self.clone(), peer.detached());
        let exchange = async move {
            let (proxy, peer, live) = (&proxy, &peer, &live);
            let forward = |mut head, upload| async move {
                proxy.forward(&mut head, upload, peer, live, options).await
            };
            let (head, upload) = request.into_parts();
            let result = match options.usage {
                true => Box::pin(send_with_usage_option(head, upload, forward)).await,
                false => forward(head, upload).await,
            };
            if let Some(slot) = slot {
                let status = result.as_ref().map_or_else(|it| it.problem.status, Response::status);
                slot.record_status(status.as_u16());
            }
            result
        };
        Detached::new(exchange.boxed(), abandoned)
    }

    pub async fn forward(
        &self,
        head: &mut Parts,
        upload: Upload,
        peer: &Peer,
        live: &Live,
        options: UpstreamOptions,
    ) -> Result<Response<Body>, Failure> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "CONNECT is not passed on",
            )
            .into());
        }
        let dialer = &self.backend.dialer;
        let is_websocket = headers::asks_for_websocket(head);
        let additions = headers::prepare_request(head, peer, live, &dialer.upstream, options);
        match (self.client.is_http2(), is_websocket) {
            (true, true) => {
                let detail = "a WebSocket cannot be passed on to an upstream in HTTP/2";
                return Err(
                    Problem::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", detail).into()
                );
            }
            (true, false) => headers::turn_into_http2(head)?,
            (false, true) => headers::mark_websocket(&mut head.headers),
            (false, false) => {}
        }
        // hyper does not report `100 Continue` in HTTP/2.
        let upload = Outgoing::new(upload, !self.client.is_http2());
        let result = tokio::select! {
            biased;
            sent = self.client.send(dialer, head, &additions, &upload) => {
                sent.map_err(|error| self.explain(&error, upload.awaits_client()))
            }
            () = upload.lost_its_share() => Err(Problem::too_many_bodies().into()),
        };
        let mut response = result.inspect_err(|_| upload.withdraw())?;

        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS && !is_websocket {
            return Err(
                self.explain(&io::Error::other("it switched protocols unasked").into(), false)
            );
        }
        *response.version_mut() = Version::HTTP_11;
        headers::prepare_response(status, response.headers_mut());
        Ok(response)
    }

    fn explain(&self, error: &UpstreamError, awaits_client: bool) -> Failure {
        if let UpstreamError::IncompleteRequest = error {
            return Problem::incomplete_body().into();
        }
        let timed_out = error.is_timeout();
        if timed_out && awaits_client {
            return Problem::too_slow().into();
        }
        let Backend { dialer, metrics, log } = &*self.backend;
        metrics.upstream_failures.inc();
        if let Some(unlogged) = log.admit() {
            let cause = error.to_string();
            tracing::warn!(upstream = %dialer.upstream, cause, unlogged, "the upstream failed");
        }
        if !timed_out {
            let detail = "the application gave no usable response";
            return Problem::new(StatusCode::BAD_GATEWAY, "upstream_unavailable", detail).into();
        }
        let (code, responder) = match error {
            UpstreamError::Unreachable(_) => ("upstream_unavailable", Responder::Application),
            _ => ("upstream_timeout", Responder::Timeout),
        };
        let detail = "the application did not respond in time";
        Failure { problem: Problem::new(StatusCode::GATEWAY_TIMEOUT, code, detail), responder }
    }
}
