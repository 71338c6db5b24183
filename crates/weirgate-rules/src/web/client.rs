//! A request of our own, on a connection of its own: for a key set, a webhook or the admin API.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::header::USER_AGENT;
use http::request::Builder;
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};

/// `tls` is used only if the URL is `https`. Without it, no certificate is trusted.
pub async fn send(
    request: Builder,
    body: Bytes,
    tls: Option<&Arc<ClientConfig>>,
) -> anyhow::Result<
    Response<impl http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + use<>>,
> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let tls = tls.cloned().unwrap_or_else(|| tls_trusting(RootCertStore::empty()));
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build(HttpsConnector::from((tcp, tls)));
    let request = request.header(USER_AGENT, concat!("weirgate/", env!("CARGO_PKG_VERSION")));
    Ok(client.request(request.body(Full::new(body))?).await?)
}

pub fn tls_trusting(roots: RootCertStore) -> Arc<ClientConfig> {
    #[allow(deprecated, reason = "ring builds quickly, and with only a C compiler")]
    let builder = ClientConfig::builder();
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}
