//! The state of a client connection that HTTP/1 and HTTP/2 have in common.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use weirgate::Clock;
use weirgate_rules::config::Limits;
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::web::body::Body;

use super::proxy_protocol::ProxyProtocol;
use super::slots::ConnectionSlot;
use super::upload::Upload;

pub trait Handler: Send + Sync + 'static {
    /// Whether HTTP/2 responses get a `Date` header.
    const HAS_DATE: bool = true;

    /// A 101 response carries the upstream's end of the tunnel in its extensions, as `Upgraded`.
    fn handle(
        &self,
        request: Request<Upload>,
        peer: &Peer,
    ) -> impl Future<Output = Response<Body>> + Send;

    /// Whether a connection from `_peer` must start with a PROXY protocol header.
    fn proxy_protocol(&self, _peer: IpAddr) -> ProxyProtocol {
        ProxyProtocol::Never
    }
}

pub struct Peer {
    pub address: IpAddr,
    /// `address` as a header value, formatted once per connection.
    pub text: HeaderValue,
    /// Whether the peer has closed its side of an HTTP/1 connection.
    pub(super) has_left: AtomicBool,
}

impl Peer {
    fn new(address: IpAddr, text: HeaderValue) -> Self {
        Self { address, text, has_left: false.into() }
    }

    /// A copy for work that may outlive the connection.
    pub fn detached(&self) -> Self {
        Self::new(self.address, self.text.clone())
    }

    /// Completes when the peer closes its side of an HTTP/1 connection. Never completes in HTTP/2,
    /// where a cancelled request's future is dropped instead.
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
    /// When the connection was accepted, on the default [`Clock`].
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
