//! A connection's first bytes: whose it is, and which version of HTTP it speaks.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use weirgate_rules::config::Limits;

use super::connection::{Connection, Handler, Service};
use super::discard::Allowance;
use super::options::set_options;
use super::places::{Order, Orders, Place};
use super::proxy_protocol::{self, Opening, ProxyProtocol};
use super::{http1, http2};
use crate::body::Problem;

/// A client that has only just connected is about to send a request, even if we are draining.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);

pub(super) async fn serve<H: Handler>(
    stream: std::net::TcpStream,
    address: IpAddr,
    place: Place,
    Orders { drain, mut close }: Orders,
    service: Arc<Service<H>>,
) {
    tokio::select! {
        biased;
        _ = converse(stream, address.to_canonical(), place, drain, service) => {}
        () = close.given() => {}
    }
}

async fn converse<H: Handler>(
    stream: std::net::TcpStream,
    mut address: IpAddr,
    mut place: Place,
    mut drain: Order,
    service: Arc<Service<H>>,
) -> Option<()> {
    let mut stream = TcpStream::from_std(stream).ok()?;
    set_options(&stream).ok()?;
    let protocol = service.handler.proxy_protocol(address);
    if protocol == ProxyProtocol::Required {
        let header =
            Box::pin(in_time(proxy_protocol::read(&mut stream), &service.limits, &mut drain));
        match header.await?? {
            Opening::For(None) => {}
            Opening::For(Some(client)) => {
                address = client.to_canonical();
                place.move_to(address);
            }
            Opening::NoHeader => {
                let why = proxy_protocol::against_absence(address);
                return Box::pin(refuse(stream, why, &service)).await;
            }
        }
    }
    let connection = Connection::new(address, place, service)?;
    let mut start = [0; proxy_protocol::START];
    in_time(stream.peek(&mut start), connection.limits(), &mut drain).await?.ok()?;
    if proxy_protocol::starts_header(&start) {
        Box::pin(refuse(stream, protocol.against_header(address), &connection.service)).await;
    } else if start.starts_with(b"PRI ") {
        Box::pin(http2::serve(stream, connection, drain)).await;
    } else {
        http1::serve(stream, connection, drain).await;
    }
    Some(())
}

/// `None` if the client keeps us waiting.
async fn in_time<T>(
    reading: impl Future<Output = T>,
    limits: &Limits,
    drain: &mut Order,
) -> Option<T> {
    let grace = async {
        drain.given().await;
        tokio::time::sleep(FIRST_REQUEST_GRACE).await;
    };
    tokio::select! {
        biased;
        read = tokio::time::timeout(limits.header_timeout, reading) => read.ok(),
        () = grace => None,
    }
}

async fn refuse<H>(mut stream: TcpStream, why: String, service: &Service<H>) -> Option<()> {
    if let Some(unlogged) = service.log.admit() {
        tracing::warn!(unlogged, "{why}");
    }
    // A new socket has room for this much.
    stream.write_all(&Problem::bad_request(why).closing_message()).await.ok()?;
    Allowance::from(&service.limits).linger(stream).await;
    Some(())
}
