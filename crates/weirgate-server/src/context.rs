//! A request on the public listener, as the metrics and the access log follow it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use http::{Response, StatusCode};
use parking_lot::Mutex;
use weirgate::Clock;
use weirgate_rules::web::body::Body;

use super::access_line::{AccessLine, CLIENT_LEFT};
use super::gateway::Gateway;
use super::metrics::Traffic;
use super::net::Peer;

/// Creates the contexts of one worker's requests.
pub struct RequestContexts {
    /// `None` without an admin listener, since nobody could read the metrics.
    traffic: Option<Arc<Traffic>>,
    clock: Clock,
}

/// The request is counted when this is dropped, with or without a response.
pub struct RequestContext<'a> {
    pub peer: &'a Peer,
    contexts: &'a RequestContexts,
    began: Duration,
    status: AtomicU16,
    line: Option<Box<Mutex<AccessLine>>>,
}

impl RequestContexts {
    pub fn new(gateway: &Gateway) -> Self {
        let traffic = gateway.engine.started_with.admin.map(|_| gateway.metrics.add_traffic());
        Self { traffic, clock: Clock::default() }
    }

    #[inline]
    pub fn begin<'a>(&'a self, peer: &'a Peer) -> RequestContext<'a> {
        let began = if self.traffic.is_some() { self.clock.now() } else { Duration::ZERO };
        RequestContext { peer, contexts: self, began, status: CLIENT_LEFT.into(), line: None }
    }
}

impl RequestContext<'_> {
    pub fn set_line(&mut self, line: AccessLine) {
        self.line = Some(Box::new(line.into()));
    }

    /// `None` without an access log.
    #[inline]
    pub fn with_line<T>(&self, action: impl FnOnce(&mut AccessLine) -> T) -> Option<T> {
        self.line.as_ref().map(|line| action(&mut line.lock()))
    }

    pub fn count_refusal(&self) {
        if let Some(traffic) = &self.contexts.traffic {
            traffic.count_refusal();
        }
    }

    /// Records the real status of a response that may be sent with another, as under `refusal_status` or
    /// gRPC.
    pub fn note_true_status(&self, status: StatusCode) {
        self.status.store(status.as_u16(), Relaxed);
    }

    #[inline]
    pub fn end(mut self, response: &mut Response<Body>) {
        let status = self.status.get_mut();
        if *status == CLIENT_LEFT {
            *status = response.status().as_u16();
        }
        if let Some(line) = self.line.take() {
            Box::new(line.into_inner()).follow(*status, response);
        }
    }
}

impl Drop for RequestContext<'_> {
    #[inline]
    fn drop(&mut self) {
        if let RequestContexts { traffic: Some(traffic), clock } = self.contexts {
            traffic.count_request(*self.status.get_mut(), clock.now().saturating_sub(self.began));
        }
    }
}
