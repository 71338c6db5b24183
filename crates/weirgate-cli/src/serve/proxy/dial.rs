//! Opening connections to the upstream.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use super::outgoing::Outgoing;
use super::resolve::Resolver;
use crate::config::{Settings, Upstream};
use crate::serve::net::{Watched, set_options};

const LARGEST_BUFFER: usize = 128 << 10;

pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A connection to the upstream. If it is dropped, it closes after its exchange.
pub struct Link {
    pub sender: SendRequest<Outgoing>,
    /// Aborting it closes the connection at once.
    pub task: AbortHandle,
}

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

    pub async fn dial(&self) -> Result<Link, Fault> {
        let connect = async { TcpStream::connect(&*self.resolver.addresses().await?).await };
        let stream =
            tokio::time::timeout(self.timeout, connect).await.map_err(io::Error::from)??;
        set_options(&stream)?;
        let socket = Socket(Watched::new(stream, self.timeout));
        match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(self.upstream.host().to_owned())?;
                start(tls.connect(name, socket).await?).await
            }
            None => start(socket).await,
        }
    }
}

async fn start(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Link, Fault> {
    let (sender, connection) =
        http1::Builder::new().max_buf_size(LARGEST_BUFFER).handshake(TokioIo::new(socket)).await?;
    Ok(Link { sender, task: tokio::spawn(connection.with_upgrades()).abort_handle() })
}

/// An upstream may answer and close while an upload is being written. hyper would stop at the
/// failed write, with the answer unread. So such a write is passed over, and reading finds the
/// answer or the end.
struct Socket(Watched);

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.0).poll_write(cx, bytes) {
            Poll::Ready(Err(error)) if is_hang_up(&error) => Poll::Ready(Ok(bytes.len())),
            polled => polled,
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

pub fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
