//! What is kept of a delayed request's head, so that its connection's buffers can go.

use http::header::{CONNECTION, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Uri, Version};

/// Copies what `head` has of the buffer that it was read into.
pub fn detach(head: &mut Parts) {
    for value in head.headers.values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
    if let Ok(copy) = Uri::try_from(head.uri.to_string()) {
        head.uri = copy;
    }
}

/// The lines of a request in HTTP/1 that decide how its response is framed, and what follows that.
pub(super) struct StandIn(Vec<u8>);

impl StandIn {
    pub fn of(head: &Parts) -> Option<Self> {
        let version = match head.version {
            Version::HTTP_10 => "HTTP/1.0",
            Version::HTTP_11 => "HTTP/1.1",
            _ => return None,
        };
        let mut lines = format!("{} / {version}\r\n", head.method).into_bytes();
        for name in [CONNECTION, TE, UPGRADE] {
            for value in head.headers.get_all(&name) {
                lines.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
            }
        }
        Some(Self(lines))
    }

    /// As a whole request with no body.
    pub fn into_request(self, is_last: bool) -> Vec<u8> {
        let end = if is_last { "connection: close\r\n\r\n" } else { "\r\n" };
        [&self.0, end.as_bytes()].concat()
    }
}
