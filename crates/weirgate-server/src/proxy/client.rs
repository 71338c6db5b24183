//! One worker's upstream client, for HTTP/1.1 or HTTP/2.

use std::sync::Arc;

use http::Response;
use http::request::Parts;
use weirgate_rules::config::{Protocol, Settings};
use weirgate_rules::web::body::Body;

use super::dial::Dialer;
use super::error::UpstreamError;
use super::headers::ForwardingHeaders;
use super::outgoing::Outgoing;
use super::pool::Pool;
use super::{http1, http2};

pub enum Client {
    Http1(Arc<Pool<Box<http1::Connection>>>),
    Http2(Arc<Pool<http2::Connection>>),
}

impl Client {
    pub fn new(dialer: &Dialer, max_idle: usize, settings: &Settings) -> Self {
        let idle_timeout = settings.limits.upstream_idle_timeout;
        match dialer.upstream.protocol {
            Protocol::H2c => Self::Http2(Pool::start(max_idle, idle_timeout)),
            _ => Self::Http1(Pool::start(max_idle, idle_timeout)),
        }
    }

    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    /// Sends the request. May leave `request.headers` empty.
    pub async fn send(
        &self,
        dialer: &Dialer,
        request: &mut Parts,
        forwarding: &ForwardingHeaders<'_>,
        upload: &Outgoing,
    ) -> Result<Response<Body>, UpstreamError> {
        match self {
            Self::Http1(pool) => http1::send(pool, dialer, request, forwarding, upload).await,
            Self::Http2(pool) => {
                forwarding.for_each(|name, value| _ = request.headers.append(name, value.clone()));
                // Boxed, to keep the future small for HTTP/1 requests.
                Box::pin(http2::send(pool, dialer, request, upload)).await
            }
        }
    }
}
