//! What the layer reads of a request.

use std::net::{IpAddr, SocketAddr};

use http::header::{CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderValue, Version};

use crate::http::{Head, announces_body};

impl Head for Parts {
    fn method_name(&self) -> &str {
        self.method.as_str()
    }

    fn header_lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        lines(&self.headers, name)
    }

    #[cfg(feature = "axum")]
    fn matched_route(&self) -> Option<std::borrow::Cow<'_, str>> {
        Some(self.extensions.get::<axum::extract::MatchedPath>()?.as_str().into())
    }
}

/// Most headers that we look for are absent. Comparing a few names' lengths shows that sooner than
/// parsing and hashing the name does.
#[inline]
fn lines<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let found = headers.keys().find(|key| key.as_str().eq_ignore_ascii_case(name));
    found.into_iter().flat_map(|key| headers.get_all(key)).map(HeaderValue::as_bytes)
}

/// The socket's remote address, if the server provides it.
pub fn peer(extensions: &mut Extensions) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
        if let Some(peer) =
            real.or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0))
        {
            return Some(peer.ip());
        }
    }
    #[cfg(feature = "tonic")]
    {
        // Only tonic knows which of its connection types, plain or TLS, are compiled in.
        let call = tonic::Request::from_parts(Default::default(), std::mem::take(extensions), ());
        let peer = call.remote_addr();
        *extensions = call.into_parts().1;
        if let Some(peer) = peer {
            return Some(peer.ip());
        }
    }
    extensions.get().map(SocketAddr::ip)
}

/// The content type of a gRPC call, which its response repeats. That response has status 200, so a
/// forward-auth request, which is a GET with the client's headers, must never get it.
pub(super) fn grpc_type(request: &Parts) -> Option<&HeaderValue> {
    let is_grpc = |value: &&HeaderValue| value.as_bytes().starts_with(b"application/grpc");
    request
        .headers
        .get(CONTENT_TYPE)
        .filter(is_grpc)
        .filter(|_| request.method == http::Method::POST)
}

pub(super) fn has_http1_body(request: &Parts) -> bool {
    request.version < Version::HTTP_2 && announces_body(request)
}

/// Whether a body may be on its way. A client that expects `100 Continue` holds it back, and a gRPC
/// client may wait for the response before it ends its stream.
pub(super) fn is_sending_body(request: &Parts) -> bool {
    let may_have_body = request.version >= Version::HTTP_2 || has_http1_body(request);
    may_have_body
        && request.method != http::Method::CONNECT
        && !request.headers.contains_key(EXPECT)
        && grpc_type(request).is_none()
}
