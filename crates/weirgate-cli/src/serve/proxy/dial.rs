//! Opening connections to the upstream.

use std::io;
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Fault;
use crate::config::Upstream;
use crate::serve::body::Body;
use crate::serve::net::Watched;

pub struct Dialer {
    pub upstream: Upstream,
    pub tls: Option<TlsConnector>,
    pub timeout: Duration,
}

impl Dialer {
    pub async fn dial(&self) -> Result<SendRequest<Body>, Fault> {
        let connect = TcpStream::connect((self.upstream.host(), self.upstream.port()));
        let stream =
            tokio::time::timeout(self.timeout, connect).await.map_err(io::Error::from)??;
        stream.set_nodelay(true)?;
        let stream = Watched::new(stream, self.timeout);
        match &self.tls {
            Some(tls) => {
                start(
                    tls.connect(ServerName::try_from(self.upstream.host().to_owned())?, stream)
                        .await?,
                )
                .await
            }
            None => start(stream).await,
        }
    }
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Body>, Fault> {
    let (sender, connection) =
        http1::Builder::new().max_buf_size(128 << 10).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
