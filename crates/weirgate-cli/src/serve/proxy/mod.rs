//! Passing a request to the upstream, and its response back.

mod client;
mod dial;
mod fault;
mod fields;
mod http1;
mod http2;
mod outgoing;
mod pool;
mod resolve;
mod trial;

use std::io;
use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response, StatusCode, Version};

use self::client::Client;
use self::dial::Dialer;
use self::fault::Fault;
pub use self::fields::Wishes;
use self::outgoing::Outgoing;
pub use self::trial::try_upstream;
use super::body::{Body, Problem};
use super::gateway::Live;
use super::metrics::Metrics;
use super::net::{Peer, Upload};
use super::sparse::Sparse;
use crate::config::Settings;

/// What all workers' proxies share.
pub struct Backend {
    dialer: Dialer,
    metrics: Arc<Metrics>,
    log: Sparse,
}

impl Backend {
    /// `None` if there is no upstream.
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> Option<Arc<Self>> {
        let dialer = Dialer::new(settings)?;
        Some(Arc::new(Self { dialer, metrics: metrics.clone(), log: Sparse::per_second(1) }))
    }
}

/// One for each worker, since a connection stays on the thread that opened it.
pub struct Proxy {
    backend: Arc<Backend>,
    client: Client,
}

impl Proxy {
    pub fn new(backend: Arc<Backend>, most_idle: usize, settings: &Settings) -> Self {
        Self { client: Client::new(&backend.dialer, most_idle, settings), backend }
    }

    /// Why the request cannot be passed on as it is, whatever the limits say.
    pub fn objection(head: &Parts) -> Option<Problem> {
        fields::has_other_coding(&head.headers).then(|| {
            let detail = "chunked is the only transfer coding that is passed on";
            Problem::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", detail)
        })
    }

    pub async fn forward(
        &self,
        head: &mut Parts,
        upload: Upload,
        peer: &Peer,
        live: &Live,
        wishes: Wishes,
    ) -> Result<Response<Body>, Problem> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "CONNECT is not passed on",
            ));
        }
        let dialer = &self.backend.dialer;
        let is_websocket = fields::asks_for_websocket(head);
        let additions = fields::prepare_request(head, peer, live, &dialer.upstream, wishes);
        match (self.client.is_http2(), is_websocket) {
            (true, true) => {
                let detail = "a WebSocket cannot be passed on to an upstream in HTTP/2";
                return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", detail));
            }
            (true, false) => fields::turn_into_http2(head)?,
            (false, true) => fields::mark_websocket(&mut head.headers),
            (false, false) => {}
        }
        // hyper tells of no `100 Continue` in HTTP/2.
        let upload = Outgoing::new(upload, !self.client.is_http2());
        let result = tokio::select! {
            biased;
            sent = self.client.send(dialer, head, &additions, &upload) => {
                sent.map_err(|fault| self.explain(&fault, upload.awaits_client()))
            }
            () = upload.lost_its_room() => Err(Problem::no_room_for_body()),
        };
        let mut response = result.inspect_err(|_| upload.withdraw())?;

        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS && !is_websocket {
            return Err(
                self.explain(&io::Error::other("it switched protocols unasked").into(), false)
            );
        }
        *response.version_mut() = Version::HTTP_11;
        fields::prepare_response(status, response.headers_mut());
        Ok(response)
    }

    fn explain(&self, fault: &Fault, awaits_client: bool) -> Problem {
        if let Fault::BrokenOff = fault {
            return Problem::broken_off();
        }
        let timed_out = fault.is_timeout();
        if timed_out && awaits_client {
            return Problem::too_slow();
        }
        let Backend { dialer, metrics, log } = &*self.backend;
        metrics.upstream_failures.inc();
        if let Some(unlogged) = log.admit() {
            let cause = fault.to_string();
            tracing::warn!(upstream = %dialer.upstream, cause, unlogged, "the upstream failed");
        }
        if timed_out {
            Problem::new(
                StatusCode::GATEWAY_TIMEOUT,
                "upstream_timeout",
                "the application did not answer in time",
            )
        } else {
            Problem::new(
                StatusCode::BAD_GATEWAY,
                "upstream_unavailable",
                "the application gave no usable answer",
            )
        }
    }
}
