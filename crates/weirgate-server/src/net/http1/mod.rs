//! Serves an HTTP/1 connection, and closes it so that the client gets its last response.

mod session;
mod socket;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use weirgate_rules::web::problem::Problem;

use self::session::{Session, Truncation, Tunnel};
use self::socket::Socket;
use super::connection::{Connection, Handler};
use super::discard::DiscardLimits;
use super::slots::ShutdownSignal;
use super::timer::TimeoutStream;

pub(super) async fn serve<H: Handler>(
    stream: TcpStream,
    connection: Connection<H>,
    mut drain: ShutdownSignal,
) {
    let session = Arc::new(Session::new(connection));
    let limits = session.connection.limits();
    let mut socket = Socket::new(stream, session.clone());
    let (result, read_buf) = Box::pin(run_hyper(&mut socket, &session, &mut drain)).await;

    let (stream, malformed) = socket.into_parts();
    let discard_limits = DiscardLimits::from(limits);
    match (result, malformed, session.take_tunnel()) {
        (Err(error), Some(status), _) => {
            Box::pin(respond_to_malformed(stream, status, error, &session.connection)).await;
        }
        (Err(_), None, _) => match session.truncation() {
            Some(Truncation::Close) => Box::pin(discard_limits.linger(stream)).await,
            Some(Truncation::Reset) => _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO)),
            None => {}
        },
        (Ok(()), _, Some(Tunnel { upstream, hold })) => {
            let client = TimeoutStream::new(stream, limits.idle_timeout);
            session.connection.slot.set_busy(true);
            _ = Box::pin(upstream.join(client, read_buf)).await;
            drop(hold);
        }
        (Ok(()), _, None) => {
            let has_input = || stream.try_read(&mut [0]).is_ok_and(|size| size > 0);
            let should_linger = match session.last_upload() {
                Some(upload) if upload.is_given_up() => false,
                Some(upload) if upload.bytes_left() > 0 => true,
                _ => has_input(),
            };
            if should_linger {
                Box::pin(discard_limits.linger(stream)).await;
            }
        }
    }
}

/// Runs hyper until the connection ends. Also returns the input that hyper has not consumed.
async fn run_hyper<H: Handler>(
    socket: &mut Socket<H>,
    session: &Arc<Session<H>>,
    drain: &mut ShutdownSignal,
) -> (hyper::Result<()>, Bytes) {
    let limits = session.connection.limits();
    let service = service_fn(move |request| session.handle(request));
    let mut http = Builder::new()
        .header_read_timeout(None)
        // The socket watches for a disconnect. hyper would do so by reading, into a new buffer each time.
        .half_close(true)
        .max_header_size(limits.max_header_size)
        .max_buf_size(2 * limits.max_header_size)
        .serve_connection(TokioIo::new(socket), service);
    let run = async {
        tokio::select! {
            biased;
            result = &mut http => return result,
            () = drain.recv() => {}
        }
        Pin::new(&mut http).graceful_shutdown();
        (&mut http).await
    };
    (run.await, http.into_parts().read_buf)
}

/// Responds to a request that hyper cannot parse. hyper's own response has no body.
async fn respond_to_malformed<H>(
    mut stream: TcpStream,
    status: StatusCode,
    error: hyper::Error,
    connection: &Connection<H>,
) {
    let limits = connection.limits();
    let problem = match status {
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => {
            let max_size = bytesize::ByteSize(limits.max_header_size as u64);
            let detail = format!("the head is larger than {max_size}, or has more than 100 fields");
            Problem::new(status, "too_large", detail)
        }
        StatusCode::URI_TOO_LONG => Problem::new(status, "too_large", "the target is too long"),
        // hyper has no other way to tell this kind of error.
        _ if error.to_string().contains("URI") => Problem::bad_request(
            "the target has a character that must be percent-encoded, such as \" < > ` or a byte \
             that is not UTF-8",
        ),
        _ => Problem::bad_request(format!("the request is not valid HTTP: {error}")),
    };
    if let Some(unlogged) = connection.service.log.admit() {
        let peer = connection.peer.address;
        tracing::info!(%peer, status = status.as_u16(), unlogged, "{}", problem.detail);
    }
    let message = problem.closing_message();
    let written = tokio::time::timeout(limits.idle_timeout, stream.write_all(&message)).await;
    if let Ok(Ok(())) = written {
        DiscardLimits::from(limits).linger(stream).await;
    }
}
