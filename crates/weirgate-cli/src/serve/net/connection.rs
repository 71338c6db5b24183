//! What a client's connection is, in either version of HTTP.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use weirgate::Clock;

use super::places::Place;
use super::upload::Upload;
use crate::config::Limits;
use crate::serve::body::Body;
use crate::serve::sparse::Sparse;

pub trait Handler: Send + Sync + 'static {
    /// A response of 101 has the other end of its tunnel in its extensions, as hyper's `OnUpgrade`.
    fn handle(
        &self,
        request: Request<Upload>,
        peer: &Peer,
    ) -> impl Future<Output = Response<Body>> + Send;
}

pub struct Peer {
    pub address: IpAddr,
    /// The address again, written out once for all its requests.
    pub text: HeaderValue,
}

/// What the connections of one listener share on one worker.
pub(super) struct Service<H> {
    pub handler: H,
    pub limits: Limits,
    pub log: Arc<Sparse>,
}

pub(super) struct Connection<H> {
    pub service: Arc<Service<H>>,
    pub peer: Peer,
    pub place: Place,
    /// On the default [`Clock`].
    pub opened: Duration,
}

impl<H> Connection<H> {
    pub fn new(address: IpAddr, place: Place, service: Arc<Service<H>>) -> Option<Self> {
        let address = address.to_canonical();
        let peer = Peer { address, text: address.to_string().try_into().ok()? };
        Some(Self { service, peer, place, opened: Clock::default().now() })
    }

    pub fn limits(&self) -> &Limits {
        &self.service.limits
    }
}
