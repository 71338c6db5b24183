//! Fetching a key set from its issuer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, LOCATION};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use rustls::ClientConfig;
use url::Url;

use super::jwk::Visibility;
use super::keys::{KeySet, MAX_BYTES};
use crate::web::client;
use crate::web::remote_error::RemoteError;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

#[derive(Clone)]
pub struct Remote {
    /// Always has a host.
    pub url: Uri,
    /// Used only if the URL is `https`.
    pub tls: Arc<ClientConfig>,
    pub refresh: Duration,
}

impl Remote {
    pub async fn fetch(&self) -> Result<KeySet, RemoteError> {
        match tokio::time::timeout(TIMEOUT, self.download()).await {
            Ok(Ok(body)) => {
                Ok(KeySet::parse(&encoding_rs::UTF_8.decode(&body).0, Visibility::Public)?)
            }
            // The HTTP client's outer errors say only that it could not connect.
            Ok(Err(error)) if error.is::<hyper_util::client::legacy::Error>() => {
                Err(RemoteError::new(error.root_cause(), error.root_cause()))
            }
            Ok(Err(error)) => Err(format!("{error:#}").into()),
            Err(_) => Err(format!("no response within {TIMEOUT:?}").into()),
        }
    }

    /// Only the origin in the rules file is trusted with the keys, so a redirect must stay on it.
    async fn download(&self) -> Result<Bytes> {
        let mut url = Url::parse(&self.url.to_string())?;
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::get(url.as_str()).header(ACCEPT, "application/json, */*");
            let response = client::send(request, Bytes::new(), Some(&self.tls)).await?;
            let status = response.status();
            if status.is_success() {
                let body = Limited::new(response.into_body(), MAX_BYTES).collect().await;
                let body = body.map_err(|error| anyhow!(error));
                return Ok(body.context("its response broke off, or is over 1 MiB")?.to_bytes());
            }
            let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
            let location = location.with_context(|| format!("it responds with {status}"))?;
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
}

/// Leaves out the query, which may hold a secret.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        write!(f, "{scheme}://{authority}{}", self.url.path())
    }
}
