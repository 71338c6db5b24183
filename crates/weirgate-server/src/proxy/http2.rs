//! The upstream client for HTTP/2, built on hyper.
//!
//! A connection carries one request at a time. So no stream waits behind another, and the pool, the
//! timeouts and the count of descriptors are as in HTTP/1.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use weirgate_rules::web::body::{Body, BodyError};

use super::dial::Dialer;
use super::error::UpstreamError;
use super::outgoing::{LateUpload, Outgoing};
use super::pool::{Pool, Poolable};

/// The flow-control window, which bounds how much of a response is buffered for a slow client.
const WINDOW: u32 = 256 << 10;

/// A dropped connection closes after its current exchange.
pub struct Connection {
    sender: SendRequest<Outgoing>,
    /// Aborting this task closes the connection immediately.
    task: AbortHandle,
}

impl Poolable for Connection {
    fn is_usable(&mut self) -> bool {
        !self.sender.is_closed()
    }
}

pub async fn send(
    pool: &Arc<Pool<Connection>>,
    dialer: &Dialer,
    request: &Parts,
    upload: &Outgoing,
) -> Result<Response<Body>, UpstreamError> {
    let is_retryable = request.method.is_idempotent() && upload.is_end_stream();
    let mut idle = pool.take();
    loop {
        let was_idle = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => Connection::open(dialer).await?,
        };
        let sent = connection
            .sender
            .try_send_request(Request::from_parts(request.clone(), upload.clone()));
        let mut checkout = Checkout { connection: Some(connection), pool: None, upload: None };
        match sent.await {
            Ok(response) => {
                checkout.pool = Some(pool.clone());
                return Ok(checkout.attach_to(response, upload));
            }
            // The upstream closed the idle connection before the request was sent, so retry.
            Err(error) if was_idle && error.message().is_some() => {}
            Err(error) => {
                let was_canceled = error.error().is_canceled();
                let error = UpstreamError::from(error.into_error());
                if !(was_idle && is_retryable && (was_canceled || error.is_disconnect())) {
                    return Err(error);
                }
            }
        }
    }
}

impl Connection {
    async fn open(dialer: &Dialer) -> Result<Self, UpstreamError> {
        let (tasks, spawned) = unbounded_channel();
        let (sender, connection) = Builder::new(Executor(tasks))
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .handshake(TokioIo::new(dialer.dial().await.map_err(UpstreamError::Unreachable)?))
            .await?;
        let task = tokio::spawn(run_together(connection.map(drop).boxed(), spawned));
        Ok(Self { sender, task: task.abort_handle() })
    }
}

/// A connection checked out for one exchange, until the response body is dropped.
struct Checkout {
    connection: Option<Connection>,
    /// The pool to return to. `None` until a response has arrived.
    pool: Option<Arc<Pool<Connection>>>,
    upload: Option<LateUpload>,
}

impl Checkout {
    fn attach_to(mut self, response: Response<Incoming>, upload: &Outgoing) -> Response<Body> {
        if let Some(connection) = self.connection.as_ref().filter(|_| !upload.is_end_stream()) {
            self.upload = Some(LateUpload::new(upload, response.status(), connection.task.clone()));
        }
        response.map(|body| {
            Body::streamed(body.map_err(move |error| {
                let _held_by_the_body = &self;
                BodyError::from(error)
            }))
        })
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let Some(pool) = &self.pool else { return connection.task.abort() };
        if self.upload.as_mut().is_none_or(LateUpload::release_if_sent) {
            pool.put_back(connection);
        }
    }
}

type Task = BoxFuture<'static, ()>;

/// Collects the futures that hyper spawns for a connection into one task, so one abort ends all.
#[derive(Clone)]
struct Executor(UnboundedSender<Task>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        _ = self.0.send(task.boxed());
    }
}

async fn run_together(first: Task, mut spawned: UnboundedReceiver<Task>) {
    let mut running = FuturesUnordered::from_iter([first]);
    loop {
        tokio::select! {
            Some(task) = spawned.recv() => running.push(task),
            Some(()) = running.next() => {}
            else => return,
        }
    }
}
