//! Fetching a key set from its issuer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::keys::{KeySet, Origin};

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST: usize = 1 << 20;

#[derive(Clone)]
pub struct Remote {
    /// It has a host.
    pub url: Uri,
    /// There is one for `https`.
    pub tls: Option<Arc<ClientConfig>>,
    pub refresh: Duration,
}

impl Remote {
    pub async fn fetch(&self) -> Result<KeySet, String> {
        match tokio::time::timeout(PATIENCE, self.download()).await {
            Ok(Ok(json)) => KeySet::parse(&json, Origin::Public),
            Ok(Err(error)) => Err(format!("{error:#}")),
            Err(_) => Err(format!("no answer within {PATIENCE:?}")),
        }
    }

    async fn download(&self) -> Result<Bytes> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let socket = TcpStream::connect((host, port)).await?;
        let Some(tls) = self.tls.clone() else { return self.get(socket).await };
        self.get(TlsConnector::from(tls).connect(host.to_owned().try_into()?, socket).await?).await
    }

    async fn get(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Result<Bytes> {
        let request = Request::get(self.url.path_and_query().map_or("/", |target| target.as_str()))
            .header(HOST, self.authority())
            .header(ACCEPT, "application/json, */*")
            .header(USER_AGENT, concat!("weirgate/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let exchange = async move {
            let response = sender.send_request(request).await?;
            match response.status() {
                status if status.is_success() => {}
                status if status.is_redirection() => bail!("it answers {status}; use the new URL"),
                status => bail!("it answers {status}"),
            }
            let body = Limited::new(response.into_body(), LARGEST).collect().await;
            let body = body.map_err(|error| anyhow!(error));
            Ok(body.context("its answer broke off, or is over 1 MiB")?.to_bytes())
        };
        // The connection ends when the exchange has dropped its sender.
        tokio::join!(exchange, connection).0
    }

    fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }
}

/// Without its query, which may have a secret.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.url.scheme_str().unwrap_or_default();
        write!(f, "{scheme}://{}{}", self.authority(), self.url.path())
    }
}
