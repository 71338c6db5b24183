//! Passing a request to the upstream, and its response back.

mod dial;
mod fields;
mod pool;

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use self::dial::Dialer;
use self::pool::Pool;
use super::body::{Body, Problem};
use super::gateway::Live;
use super::metrics::{Metrics, Sparse};
use super::net::Peer;
use crate::config::Settings;

type Fault = Box<dyn Error + Send + Sync>;

pub struct Proxy {
    dialer: Arc<Dialer>,
    pool: Pool,
    metrics: Arc<Metrics>,
    log: Arc<Sparse>,
}

impl Proxy {
    /// `None` if there is no upstream.
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> Option<Self> {
        let dialer = Dialer {
            upstream: settings.upstream.clone()?,
            tls: settings.upstream_tls.clone().map(Into::into),
            timeout: settings.limits.upstream_timeout,
        };
        Some(Self {
            dialer: dialer.into(),
            pool: Pool::default(),
            metrics: metrics.clone(),
            log: Sparse::per_second(1).into(),
        })
    }

    /// For another worker, since a connection stays on the thread that opened it.
    pub fn with_own_pool(&self) -> Self {
        Self {
            dialer: self.dialer.clone(),
            pool: Pool::default(),
            metrics: self.metrics.clone(),
            log: self.log.clone(),
        }
    }

    pub async fn forward(
        &self,
        mut head: Parts,
        body: Incoming,
        peer: &Peer,
        live: &Live,
    ) -> Result<Response<Body>, Problem> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "CONNECT is not passed on",
            ));
        }
        let upgrade =
            head.extensions.remove::<OnUpgrade>().filter(|_| fields::asks_for_websocket(&head));
        fields::prepare_request(
            &mut head,
            !body.is_end_stream(),
            peer,
            live,
            &self.dialer.upstream,
        );
        if upgrade.is_some() {
            fields::mark_websocket(&mut head.headers);
        }
        let awaits_client = (!body.is_end_stream()).then(Arc::<AtomicBool>::default);
        let body = awaits_client.clone().map_or(Body::EMPTY, |flag| Body::Upload(body, flag));
        let sent = self.pool.send(Request::from_parts(head, body), &self.dialer).await;
        let mut response = sent.map_err(|fault| {
            self.explain(&*fault, awaits_client.is_some_and(|flag| flag.load(Relaxed)))
        })?;

        *response.version_mut() = Version::HTTP_11;
        fields::drop_hop_by_hop(response.headers_mut(), |_| false);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = upgrade.ok_or_else(|| {
                self.explain(&io::Error::other("it switched protocols unasked"), false)
            })?;
            fields::mark_websocket(response.headers_mut());
            tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }

    fn explain(&self, fault: &(dyn Error + 'static), awaits_client: bool) -> Problem {
        let causes = || std::iter::successors(Some(fault), |&fault| fault.source());
        // hyper blames its user when the body that it was given to send breaks off.
        if fault.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_user) {
            return Problem::bad_request("the request's body broke off");
        }
        let timed_out = causes()
            .filter_map(<dyn Error>::downcast_ref::<io::Error>)
            .any(|error| error.kind() == io::ErrorKind::TimedOut);
        if timed_out && awaits_client {
            return Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "too_slow",
                "the body did not arrive in time",
            );
        }
        self.metrics.upstream_failures.inc();
        if let Some(unlogged) = self.log.admit() {
            let cause = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
            tracing::warn!(upstream = %self.dialer.upstream, cause, unlogged, "the upstream failed");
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

async fn tunnel(client: OnUpgrade, upstream: OnUpgrade) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream))
            .await;
    }
}
