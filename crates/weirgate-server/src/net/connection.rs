//! What a client's connection is, in either version of HTTP.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use weirgate::Clock;
use weirgate_rules::config::Limits;

use super::proxy_protocol::ProxyProtocol;
use super::slots::ConnectionSlot;
use super::upload::Upload;
use crate::body::Body;
use crate::log_throttle::LogThrottle;

pub trait Handler: Send + Sync + 'static {
    /// Whether its answers in HTTP/2 get a `Date`.
    const HAS_DATE: bool = true;

    /// A response of 101 has the other end of its tunnel in its extensions, as `Upgraded`.
    fn handle(
        &self,
        request: Request<Upload>,
        peer: &Peer,
    ) -> impl Future<Output = Response<Body>> + Send;

    /// For a connection from `_peer`.
    fn proxy_protocol(&self, _peer: IpAddr) -> ProxyProtocol {
        ProxyProtocol::Never
    }
}

pub struct Peer {
    pub address: IpAddr,
    /// The address again, written out once for all its requests.
    pub text: HeaderValue,
    /// Whether it has ended its side of a connection in HTTP/1.
    pub(super) has_left: AtomicBool,
}

impl Peer {
    fn new(address: IpAddr, text: HeaderValue) -> Self {
        Self { address, text, has_left: false.into() }
    }

    /// The same address, for work that may outlive the connection.
    pub fn detached(&self) -> Self {
        Self::new(self.address, self.text.clone())
    }

    /// In HTTP/2 it never ends: a request whose client leaves is dropped.
    pub async fn left(&self) {
        // The socket is polled in the handler's own task, so this needs no waker.
        poll_fn(|_| if self.has_left.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }
}

/// What the connections of one listener share on one worker.
pub(super) struct Service<H> {
    pub handler: H,
    pub limits: Limits,
    pub log: Arc<LogThrottle>,
}

pub(super) struct Connection<H> {
    pub service: Arc<Service<H>>,
    pub peer: Peer,
    pub slot: ConnectionSlot,
    /// On the default [`Clock`].
    pub opened: Duration,
}

impl<H> Connection<H> {
    pub fn new(address: IpAddr, slot: ConnectionSlot, service: Arc<Service<H>>) -> Option<Self> {
        let peer = Peer::new(address, address.to_string().try_into().ok()?);
        Some(Self { service, peer, slot, opened: Clock::default().now() })
    }

    pub fn limits(&self) -> &Limits {
        &self.service.limits
    }
}
