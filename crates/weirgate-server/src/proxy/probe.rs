//! A probe of the upstream, for `weirgate check --connect`.

use std::time::{Duration, Instant};

use http::header::HOST;
use http::{Request, StatusCode, Version};
use weirgate_rules::config::Settings;
use weirgate_rules::web::remote_error::RemoteError;

use super::client::Client;
use super::dial::Dialer;
use super::error::UpstreamError;
use super::headers::ForwardingHeaders;
use super::outgoing::Outgoing;

/// Caps `upstream_timeout`, since a person is waiting for the result.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends `HEAD /` through the proxy's own client. Returns the status and the latency, or the cause
/// of the failure.
pub async fn probe_upstream(settings: &Settings) -> Result<(StatusCode, Duration), RemoteError> {
    let dialer = Dialer::new(settings).ok_or_else(|| "there is no upstream".to_owned())?;
    let start = Instant::now();
    let timeout = settings.limits.upstream_timeout.min(MAX_TIMEOUT);
    match tokio::time::timeout(timeout, send_head(&dialer, settings)).await {
        Ok(status) => Ok((status?, start.elapsed())),
        Err(_) => Err(format!("no response within {timeout:?}").into()),
    }
}

async fn send_head(dialer: &Dialer, settings: &Settings) -> Result<StatusCode, RemoteError> {
    let ours = dialer.upstream.host_header.as_ref().and_then(|host| host.to_str().ok());
    let authority = ours.unwrap_or(dialer.upstream.authority.as_str());
    let client = Client::new(dialer, 0, settings);
    let request = if client.is_http2() {
        Request::head(format!("http://{authority}/")).version(Version::HTTP_2)
    } else {
        Request::head("/").header(HOST, authority)
    };
    let (mut head, ()) = request.body(()).map_err(|error| error.to_string())?.into_parts();
    let response =
        client.send(dialer, &mut head, &ForwardingHeaders::default(), &Outgoing::default()).await;
    response.map(|response| response.status()).map_err(|error| match &error {
        UpstreamError::Unreachable(cause) => RemoteError::new(&error, cause),
        _ => error.to_string().into(),
    })
}
