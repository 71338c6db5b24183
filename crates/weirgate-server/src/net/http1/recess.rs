//! A delayed request waits without hyper, whose buffers take 24 KiB for each connection.
//!
//! Its service fails, which ends hyper's connection and leaves us the socket. When the response is
//! there, a new connection reads a stand-in for the request, and answers it with that response.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;
use parking_lot::Mutex;

use super::socket::Socket;
use crate::body::Body;
use crate::net::connection::Peer;
use crate::net::delayed::StandIn;
use crate::net::places::Order;

pub(super) struct Recess<'a> {
    response: BoxFuture<'a, Response<Body>>,
    stand_in: StandIn,
}

/// Where a service leaves the request for which it has failed.
pub(super) type Slot<'a> = Mutex<Option<Recess<'a>>>;

/// What the new connection starts with.
pub(super) struct Sequel {
    pub input: Bytes,
    pub response: Box<Response<Body>>,
}

/// Waits for `response`, unless the request is delayed while hyper `is_idle`. Then it goes into `slot`.
pub(super) async fn respond_or_begin<'a>(
    mut response: BoxFuture<'a, Response<Body>>,
    peer: &Peer,
    is_idle: impl Fn() -> bool,
    slot: &Slot<'a>,
) -> io::Result<Response<Body>> {
    let outcome = poll_fn(|cx| match (response.poll_unpin(cx), peer.stand_in.lock().take()) {
        (Poll::Ready(response), _) => Poll::Ready(Ok(response)),
        (Poll::Pending, Some(stand_in)) if is_idle() => Poll::Ready(Err(stand_in)),
        (Poll::Pending, _) => Poll::Pending,
    });
    outcome.await.map_err(|stand_in| {
        *slot.lock() = Some(Recess { response, stand_in });
        io::ErrorKind::WouldBlock.into()
    })
}

impl Recess<'_> {
    /// `ahead` is what has been read beyond the request. `None` if the client has left.
    pub async fn wait<H>(
        self,
        socket: &mut Socket<H>,
        mut ahead: Vec<u8>,
        drain: &mut Order,
    ) -> Option<Sequel> {
        let response = tokio::select! {
            biased;
            _ = poll_fn(|cx| socket.poll_disconnect(cx)) => return None,
            response = self.response => Box::new(response),
        };
        let mut input = self.stand_in.into_request(drain.given().now_or_never().is_some());
        input.append(&mut ahead);
        Some(Sequel { input: input.into(), response })
    }
}
