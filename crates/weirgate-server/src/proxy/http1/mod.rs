//! The upstream client for HTTP/1.1. It runs in the request's own task.
//!
//! hyper's client needs a channel, a task for each connection and a copy of each request that may be
//! repeated. The upstream is trusted, so this one can be small.

mod connection;
mod download;
mod request;
pub mod response;

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use hyper::body::Body as _;
use hyper::ext::ReasonPhrase;
use tokio::io::AsyncWriteExt;
use weirgate_rules::web::body::Body;

pub use self::connection::Connection;
use self::download::Download;
use self::request::Sender;
use self::response::{Head, read_head};
use super::dial::Dialer;
use super::error::UpstreamError;
use super::headers::ForwardingHeaders;
use super::outgoing::{LateUpload, Outgoing};
use super::pool::Pool;
use crate::net::Upgraded;

pub async fn send(
    pool: &Arc<Pool<Box<Connection>>>,
    dialer: &Dialer,
    request: &mut Parts,
    forwarding: &ForwardingHeaders<'_>,
    upload: &Outgoing,
) -> Result<Response<Body>, UpstreamError> {
    let is_retryable = request.method.is_idempotent() && upload.is_end_stream();
    let mut idle = pool.take();
    loop {
        let was_idle = idle.is_some();
        let connection = match idle.take() {
            Some(connection) => connection,
            // Boxed, to keep the future small for requests on a pooled connection.
            None => {
                Connection::new(Box::pin(dialer.dial()).await.map_err(UpstreamError::Unreachable)?)
            }
        };
        let mut exchange = Exchange::start(connection, request, forwarding, upload);
        // The response reuses the request's `HeaderMap`, which saves an allocation.
        match poll_fn(|cx| exchange.poll_head(cx, &request.method, &mut request.headers)).await {
            Ok(head) => {
                return exchange.into_response(head, std::mem::take(&mut request.headers), pool);
            }
            // The upstream may have closed the idle connection just as it was reused, so retry.
            Err(error)
                if was_idle && is_retryable && !exchange.has_response && error.is_disconnect() => {}
            Err(error) => return Err(error),
        }
    }
}

/// One request, from its first byte until the response head has arrived.
struct Exchange<'a> {
    connection: Box<Connection>,
    upload: &'a Outgoing,
    sending: SendState,
    /// Whether any response head has arrived, including a 1xx.
    has_response: bool,
}

enum SendState {
    InProgress(Sender),
    Done,
    /// The upstream has stopped reading. It may have responded first, so the read side stays in
    /// use.
    Stopped,
}

impl<'a> Exchange<'a> {
    fn start(
        mut connection: Box<Connection>,
        request: &Parts,
        forwarding: &ForwardingHeaders<'_>,
        upload: &'a Outgoing,
    ) -> Self {
        let sender = Sender::start(request, forwarding, upload, &mut connection.output);
        Self { connection, upload, sending: SendState::InProgress(sender), has_response: false }
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        method: &Method,
        headers: &mut HeaderMap,
    ) -> Poll<Result<Head, UpstreamError>> {
        self.send_more(cx)?;
        loop {
            let input = &mut self.connection.input;
            let head = if input.is_empty() { None } else { read_head(input, method, headers)? };
            self.has_response |= head.is_some();
            match head {
                Some(head) if head.status == StatusCode::CONTINUE => self.upload.start_flowing(),
                Some(head) if is_interim(head.status) => {}
                Some(head) => return Poll::Ready(Ok(head)),
                None if ready!(self.connection.poll_more(cx))? => {}
                None => {
                    let cause = "it closed the connection before its response";
                    return Poll::Ready(
                        Err(io::Error::new(ErrorKind::UnexpectedEof, cause).into()),
                    );
                }
            }
        }
    }

    fn send_more(&mut self, cx: &mut Context<'_>) -> Result<(), UpstreamError> {
        let SendState::InProgress(sender) = &mut self.sending else { return Ok(()) };
        let Connection { socket, output, .. } = &mut *self.connection;
        match sender.poll(cx, output, socket) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.sending = SendState::Done,
            Poll::Ready(Err(error)) if error.is_disconnect() => {
                self.upload.withdraw();
                self.sending = SendState::Stopped;
            }
            Poll::Ready(Err(error)) => return Err(error),
        }
        Ok(())
    }

    fn into_response(
        self,
        head: Head,
        headers: HeaderMap,
        pool: &Arc<Pool<Box<Connection>>>,
    ) -> Result<Response<Body>, UpstreamError> {
        let Self { mut connection, upload, sending, .. } = self;
        let mut response = Response::new(());
        *response.status_mut() = head.status;
        *response.headers_mut() = headers;
        if let Some(Ok(reason)) = head.reason.map(ReasonPhrase::try_from) {
            response.extensions_mut().insert(reason);
        }
        let mut download =
            Download { connection: None, framing: head.framing, pool: None, _upload: None };
        match (sending, head.status) {
            (SendState::Done, StatusCode::SWITCHING_PROTOCOLS) => {
                response
                    .extensions_mut()
                    .insert(Upgraded::new(connection.socket, connection.input));
                return Ok(response.map(|()| Body::streamed(download)));
            }
            (_, StatusCode::SWITCHING_PROTOCOLS) => {
                return Err(
                    io::Error::other("it switched protocols before the request had ended").into()
                );
            }
            (SendState::Done, _) => download.pool = head.keep_alive.then(|| pool.clone()),
            (SendState::Stopped, _) => {}
            (SendState::InProgress(sender), status) => {
                let task = send_rest(sender, &mut connection);
                download._upload = Some(LateUpload::new(upload, status, task));
            }
        }
        download.connection = Some(connection);
        Ok(response.map(|()| Body::streamed(download)))
    }
}

fn is_interim(status: StatusCode) -> bool {
    status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
}

/// Sends the rest of the body after an early response. This needs its own task, since the client
/// may not read until it has sent everything. `connection` keeps the read half.
fn send_rest(mut sender: Sender, connection: &mut Connection) -> tokio::task::AbortHandle {
    let socket = std::mem::replace(&mut connection.socket, Box::new(tokio::io::empty()));
    let (reader, mut writer) = tokio::io::split(socket);
    connection.socket = Box::new(tokio::io::join(reader, tokio::io::sink()));
    let mut output = std::mem::take(&mut connection.output);
    let task = tokio::spawn(async move {
        if poll_fn(|cx| sender.poll(cx, &mut output, &mut writer)).await.is_err() {
            _ = writer.shutdown().await;
        }
    });
    task.abort_handle()
}
