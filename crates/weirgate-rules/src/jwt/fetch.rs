//! Fetching a key set from its issuer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, HOST, LOCATION, USER_AGENT};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::jwk::Visibility;
use super::keys::{KeySet, MAX_BYTES};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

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
        match tokio::time::timeout(TIMEOUT, self.download()).await {
            Ok(Ok(body)) => KeySet::parse(&encoding_rs::UTF_8.decode(&body).0, Visibility::Public),
            Ok(Err(error)) => Err(format!("{error:#}")),
            Err(_) => Err(format!("no answer within {TIMEOUT:?}")),
        }
    }

    /// Only the origin in the rules file is trusted with the keys, so a redirect must stay on it.
    async fn download(&self) -> Result<Bytes> {
        let mut url = Url::parse(&self.url.to_string())?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.get(&url[Position::BeforePath..Position::AfterQuery]).await?;
            let location = match (response.status(), response.headers().get(LOCATION)) {
                (status, _) if status.is_success() => return Ok(response.into_body()),
                (status, Some(location)) if status.is_redirection() => location,
                (status, _) => bail!("it answers {status}"),
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            let next = next.context("it redirects to something that is not a URL")?;
            ensure!(
                next.origin() == url.origin(),
                "it redirects to another origin; if you trust that, set jwks_url to {}{}",
                next.origin().ascii_serialization(),
                next.path()
            );
            url = next;
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    async fn get(&self, target: &str) -> Result<Response<Bytes>> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let socket = TcpStream::connect((host, port)).await?;
        let Some(tls) = self.tls.clone() else { return self.exchange(socket, target).await };
        let socket = TlsConnector::from(tls).connect(host.to_owned().try_into()?, socket).await?;
        self.exchange(socket, target).await
    }

    async fn exchange(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        target: &str,
    ) -> Result<Response<Bytes>> {
        let request = Request::get(target)
            .header(HOST, self.authority())
            .header(ACCEPT, "application/json, */*")
            .header(USER_AGENT, concat!("weirgate/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let exchange = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            if !head.status.is_success() {
                return Ok(Response::from_parts(head, Bytes::new()));
            }
            let body =
                Limited::new(body, MAX_BYTES).collect().await.map_err(|error| anyhow!(error));
            let body = body.context("its answer broke off, or is over 1 MiB")?;
            Ok(Response::from_parts(head, body.to_bytes()))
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
