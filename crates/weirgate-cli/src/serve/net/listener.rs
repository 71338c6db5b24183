use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};

use super::Workers;
use super::connection::{self, Handler};
use crate::config::Limits;
use crate::serve::body::Problem;
use crate::serve::metrics::Sparse;

/// Beyond this many that are being told of the cap, connections are just closed.
const MOST_TURNED_AWAY: usize = 256;

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    connections: Connections,
}

/// The connections that a listener has accepted.
#[derive(Clone)]
pub struct Connections {
    limits: Limits,
    places: Arc<Semaphore>,
    draining: watch::Sender<()>,
}

impl Connections {
    pub fn open(&self) -> usize {
        self.limits.max_connections - self.places.available_permits()
    }

    /// Closes each one once its requests are answered.
    pub async fn drain(&self) {
        self.draining.send_replace(());
        while self.open() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Listener {
    pub fn bind(address: SocketAddr, limits: Limits, flag: &str) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        let socket = bind()
            .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
        let places = Arc::new(Semaphore::new(limits.max_connections));
        let connections = Connections { limits, places, draining: watch::Sender::new(()) };
        Ok(Self { address: socket.local_addr()?, socket, connections })
    }

    pub fn connections(&self) -> Connections {
        self.connections.clone()
    }

    /// Deals connections to the workers in turn, each of which gets a `handler`. It never ends.
    pub async fn serve<H: Handler>(self, workers: &Workers, handler: impl Fn() -> Arc<H>) {
        let Connections { limits, places, draining } = &self.connections;
        let workers: Vec<_> = workers.0.iter().map(|worker| (worker, handler())).collect();
        let (log, turning_away) =
            (Sparse::per_second(1), Arc::new(Semaphore::new(MOST_TURNED_AWAY)));
        for (worker, handler) in workers.iter().cycle() {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // Most likely no descriptor is left, and some will come free.
                Err(error) => {
                    log.admit().inspect(|_| tracing::warn!(%error, "cannot accept a connection"));
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            if let Ok(place) = places.clone().try_acquire_owned() {
                if let Ok(stream) = stream.into_std() {
                    worker.spawn(connection::serve(
                        stream,
                        peer.ip(),
                        place,
                        *limits,
                        draining.subscribe(),
                        handler.clone(),
                    ));
                }
            } else if let Ok(place) = turning_away.clone().try_acquire_owned() {
                log.admit()
                    .inspect(|_| tracing::warn!("turning connections away at max_connections"));
                tokio::spawn(async move {
                    _ = tokio::time::timeout(Duration::from_secs(1), turn_away(stream)).await;
                    drop(place);
                });
            }
        }
    }
}

async fn turn_away(mut stream: TcpStream) -> std::io::Result<u64> {
    let body = Problem::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "too_many_connections",
        "too many connections are open",
    )
    .json();
    let answer = format!(
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
         content-type: application/problem+json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
