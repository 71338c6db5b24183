//! One client's connection, in HTTP/1.1 or cleartext HTTP/2.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use weirgate::Clock;

use super::{Patience, Watched};
use crate::config::Limits;
use crate::serve::body::Body;

const MOST_STREAMS: u32 = 100;

pub trait Handler: Send + Sync + 'static {
    fn handle(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> impl Future<Output = Response<Body>> + Send;
}

pub struct Peer {
    pub address: IpAddr,
    /// The address again, written out once for all its requests.
    pub text: HeaderValue,
}

/// In `head_began`: the connection is between requests.
const BETWEEN: u64 = u64::MAX;
/// In `head_began`: what arrives is a body, a frame or a tunnel's data, and not the start of a head.
const STREAMING: u64 = u64::MAX - 1;

/// Lives as long as the socket does, through an upgrade too.
struct Connection<H> {
    handler: Arc<H>,
    peer: Peer,
    limits: Limits,
    is_http2: bool,
    /// When the head that is arriving began, in microseconds.
    head_began: AtomicU64,
    /// Requests that wait for an answer, which the store's and the upstream's deadlines bound.
    handling: AtomicUsize,
    _place: OwnedSemaphorePermit,
}

impl<H> Patience for Arc<Connection<H>> {
    fn deadline(&self, last: Duration) -> Duration {
        match self.head_began.load(Relaxed) {
            _ if self.handling.load(Relaxed) > 0 => Duration::MAX,
            BETWEEN | STREAMING => last + self.limits.idle_timeout,
            began => Duration::from_micros(began) + self.limits.header_timeout,
        }
    }

    fn shortest(&self) -> Duration {
        self.limits.header_timeout.min(self.limits.idle_timeout)
    }

    fn received(&self, now: Duration) {
        if self.head_began.load(Relaxed) == BETWEEN {
            self.head_began.store(now.as_micros() as u64, Relaxed);
        }
    }
}

/// Runs its function when it is dropped.
struct Finally<H>(Arc<Connection<H>>, fn(&Connection<H>));

impl<H> Drop for Finally<H> {
    fn drop(&mut self) {
        self.1(&self.0);
    }
}

impl<H: Handler> Connection<H> {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        self.head_began.store(STREAMING, Relaxed);
        self.handling.fetch_add(1, Relaxed);
        let handling = Finally(self, |this| _ = this.handling.fetch_sub(1, Relaxed));
        let (this, uploading) = (&handling.0, !request.body().is_end_stream());
        let mut response = this.handler.handle(request, &this.peer).await;
        if this.is_http2 || response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let await_head: fn(&Self) = |this| this.head_began.store(BETWEEN, Relaxed);
        match response.body_mut() {
            // The upload may go on for as long as the response does.
            Body::Streamed(_, held) if uploading => {
                *held = Some(Box::new((held.take(), Finally(this.clone(), await_head))));
            }
            _ => await_head(this),
        }
        Ok(response)
    }
}

pub(super) async fn serve<H: Handler>(
    stream: std::net::TcpStream,
    address: IpAddr,
    place: OwnedSemaphorePermit,
    limits: Limits,
    mut draining: watch::Receiver<()>,
    handler: Arc<H>,
) -> Option<()> {
    let (stream, clock, address) =
        (TcpStream::from_std(stream).ok()?, Clock::default(), address.to_canonical());
    stream.set_nodelay(true).ok()?;
    let (head_began, mut start) = (AtomicU64::new(clock.now().as_micros() as u64), [0; 4]);
    tokio::select! {
        biased;
        peeked = tokio::time::timeout(limits.header_timeout, stream.peek(&mut start)) => peeked.ok()?.ok()?,
        () = after_grace(draining.clone()) => return None,
    };
    let (peer, is_http2) =
        (Peer { address, text: address.to_string().try_into().ok()? }, start == *b"PRI ");
    let connection = Arc::new(Connection {
        handler,
        peer,
        limits,
        is_http2,
        head_began,
        handling: 0.into(),
        _place: place,
    });
    let io = TokioIo::new(Watched::new(stream, connection.clone()));
    let service = hyper::service::service_fn(move |request| connection.clone().answer(request));
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(MOST_STREAMS)
            .max_header_list_size(limits.max_header_size as u32);
        Box::pin(until_drained(builder.serve_connection(io, service), &mut draining, |c| {
            c.graceful_shutdown();
        }))
        .await;
    } else {
        let mut builder = http1::Builder::new();
        builder
            .header_read_timeout(None)
            .max_header_size(limits.max_header_size)
            .max_buf_size(2 * limits.max_header_size);
        until_drained(builder.serve_connection(io, service).with_upgrades(), &mut draining, |c| {
            c.graceful_shutdown();
        })
        .await;
    }
    Some(())
}

/// A client that has only just connected is about to send a request.
async fn after_grace(mut draining: watch::Receiver<()>) {
    _ = draining.changed().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
}

async fn until_drained<C: Future>(
    connection: C,
    draining: &mut watch::Receiver<()>,
    wind_down: fn(Pin<&mut C>),
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = draining.changed() => wind_down(connection.as_mut()),
    }
    connection.await;
}
