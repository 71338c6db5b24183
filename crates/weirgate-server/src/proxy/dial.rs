//! Opening connections to the upstream.

use std::io;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weirgate_rules::config::{Settings, Upstream};

use super::resolve::Resolver;
use crate::net::{TimeoutStream, Transport, set_options};

pub struct Dialer {
    pub upstream: Upstream,
    resolver: Resolver,
    tls: Option<TlsConnector>,
    timeout: Duration,
}

impl Dialer {
    /// `None` if there is no upstream.
    pub fn new(settings: &Settings) -> Option<Self> {
        let upstream = settings.upstream.clone()?;
        Some(Self {
            resolver: Resolver::new(upstream.host(), upstream.port()),
            upstream,
            tls: settings.upstream_tls.clone().map(Into::into),
            timeout: settings.limits.upstream_timeout,
        })
    }

    pub async fn dial(&self) -> io::Result<Box<dyn Transport>> {
        #[cfg(unix)]
        if let Some(path) = &self.upstream.socket {
            return self.wrap(self.with_timeout(connect_to_socket(path)).await?).await;
        }
        let connect = async { TcpStream::connect(&*self.resolver.addresses().await?).await };
        let stream = self.with_timeout(connect).await?;
        set_options(&stream)?;
        self.wrap(stream).await
    }

    async fn with_timeout<S>(&self, connect: impl Future<Output = io::Result<S>>) -> io::Result<S> {
        tokio::time::timeout(self.timeout, connect).await?
    }

    async fn wrap(&self, stream: impl Transport) -> io::Result<Box<dyn Transport>> {
        let stream = TimeoutStream::new(stream, self.timeout);
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name =
            ServerName::try_from(self.upstream.host().to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

/// Retries while the server's backlog is full. A TCP connect waits then, but a Unix connect fails.
#[cfg(unix)]
async fn connect_to_socket(path: &std::path::Path) -> io::Result<tokio::net::UnixStream> {
    let mut pause = Duration::from_millis(1);
    loop {
        match tokio::net::UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(pause).await;
            }
            result => return result,
        }
        pause = (2 * pause).min(Duration::from_millis(100));
    }
}
