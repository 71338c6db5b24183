//! A request on the public listener, as the metrics and the access log follow it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use http::{Response, StatusCode};
use parking_lot::Mutex;
use weirgate::Clock;

use super::access_line::{AccessLine, CLIENT_LEFT};
use super::body::Body;
use super::gateway::Gateway;
use super::metrics::Traffic;
use super::net::Peer;

/// One worker's.
pub struct Visits {
    /// There is none without an admin listener, where nobody could read it.
    traffic: Option<Arc<Traffic>>,
    clock: Clock,
}

/// It is counted when it is dropped, with or without an answer.
pub struct Visit<'a> {
    pub peer: &'a Peer,
    visits: &'a Visits,
    began: Duration,
    status: AtomicU16,
    line: Option<Box<Mutex<AccessLine>>>,
}

impl Visits {
    pub fn new(gateway: &Gateway) -> Self {
        let traffic = gateway.started_with.admin.map(|_| gateway.metrics.add_traffic());
        Self { traffic, clock: Clock::default() }
    }

    #[inline]
    pub fn begin<'a>(&'a self, peer: &'a Peer) -> Visit<'a> {
        let began = if self.traffic.is_some() { self.clock.now() } else { Duration::ZERO };
        Visit { peer, visits: self, began, status: CLIENT_LEFT.into(), line: None }
    }
}

impl Visit<'_> {
    pub fn set_line(&mut self, line: AccessLine) {
        self.line = Some(Box::new(line.into()));
    }

    /// `None` without an access log.
    #[inline]
    pub fn with_line<T>(&self, action: impl FnOnce(&mut AccessLine) -> T) -> Option<T> {
        self.line.as_ref().map(|line| action(&mut line.lock()))
    }

    pub fn count_refusal(&self) {
        if let Some(traffic) = &self.visits.traffic {
            traffic.count_refusal();
        }
    }

    /// For an answer that may be sent with another status.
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

impl Drop for Visit<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Visits { traffic: Some(traffic), clock } = self.visits {
            traffic.count_request(*self.status.get_mut(), clock.now().saturating_sub(self.began));
        }
    }
}
