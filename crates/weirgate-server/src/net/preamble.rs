//! Reads a connection's first bytes to find the client's address and the HTTP version.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use weirgate_rules::config::Limits;
use weirgate_rules::web::problem::Problem;

use super::connection::{Connection, Handler, Service};
use super::discard::DiscardLimits;
use super::options::set_options;
use super::proxy_protocol::{self, Preamble, ProxyProtocol};
use super::slots::{ConnectionSlot, ShutdownSignal, ShutdownSignals};
use super::{http1, http2};

/// How long a new connection may take to send its first request while the server drains.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);

pub(super) async fn serve<H: Handler>(
    stream: std::net::TcpStream,
    address: IpAddr,
    slot: ConnectionSlot,
    ShutdownSignals { drain, mut close }: ShutdownSignals,
    service: Arc<Service<H>>,
) {
    tokio::select! {
        biased;
        _ = detect_and_serve(stream, address.to_canonical(), slot, drain, service) => {}
        () = close.recv() => {}
    }
}

async fn detect_and_serve<H: Handler>(
    stream: std::net::TcpStream,
    mut address: IpAddr,
    mut slot: ConnectionSlot,
    mut drain: ShutdownSignal,
    service: Arc<Service<H>>,
) -> Option<()> {
    let mut stream = TcpStream::from_std(stream).ok()?;
    set_options(&stream).ok()?;
    let protocol = service.handler.proxy_protocol(address);
    if protocol == ProxyProtocol::Required {
        let header = Box::pin(with_header_timeout(
            proxy_protocol::read(&mut stream),
            &service.limits,
            &mut drain,
        ));
        match header.await?? {
            Preamble::Header(None) => {}
            Preamble::Header(Some(client)) => {
                address = client.to_canonical();
                slot.move_to(address);
            }
            Preamble::NoHeader => {
                let message = proxy_protocol::missing_header_message(address);
                return Box::pin(reject(stream, message, &service)).await;
            }
        }
    }
    let connection = Connection::new(address, slot, service)?;
    let mut start = [0; proxy_protocol::SIGNATURE_LEN];
    with_header_timeout(stream.peek(&mut start), connection.limits(), &mut drain).await?.ok()?;
    if proxy_protocol::starts_header(&start) {
        Box::pin(reject(stream, protocol.unexpected_header_message(address), &connection.service))
            .await;
    } else if start.starts_with(b"PRI ") {
        Box::pin(http2::serve(stream, connection, drain)).await;
    } else {
        http1::serve(stream, connection, drain).await;
    }
    Some(())
}

/// Returns `None` if `header_timeout` passes first, or the grace period of a drain.
async fn with_header_timeout<T>(
    future: impl Future<Output = T>,
    limits: &Limits,
    drain: &mut ShutdownSignal,
) -> Option<T> {
    let grace = async {
        drain.recv().await;
        tokio::time::sleep(FIRST_REQUEST_GRACE).await;
    };
    tokio::select! {
        biased;
        read = tokio::time::timeout(limits.header_timeout, future) => read.ok(),
        () = grace => None,
    }
}

async fn reject<H>(mut stream: TcpStream, message: String, service: &Service<H>) -> Option<()> {
    if let Some(unlogged) = service.log.admit() {
        tracing::warn!(unlogged, "{message}");
    }
    // The response fits into a new socket's send buffer, so this needs no timeout.
    stream.write_all(&Problem::bad_request(message).closing_message()).await.ok()?;
    DiscardLimits::from(&service.limits).linger(stream).await;
    Some(())
}
