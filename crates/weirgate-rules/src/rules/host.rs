//! The one host that a request is for.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Uri, Version};
use weirgate::http::Rejection;

/// Leaves at most one `Host`. In HTTP/2, and where the target is a whole URL, the target names the
/// host. The rules and the upstream must both get that one.
#[inline]
pub fn unify_host(head: &mut Parts) -> Result<(), Rejection> {
    match head.headers.get_all(HOST).iter().count() {
        0 if head.version == Version::HTTP_11 => {
            return Err(Rejection::bad_request("a request of HTTP/1.1 must have a Host"));
        }
        0 | 1 => {}
        _ => return Err(Rejection::bad_request("the request has more than one Host")),
    }
    if let Some(authority) = head.uri.authority() {
        if let Some(Ok(host)) = authority.as_str().rsplit('@').next().map(HeaderValue::from_str) {
            head.headers.insert(HOST, host);
        }
        head.uri = match head.uri.path_and_query() {
            Some(rest) if rest.as_str().starts_with('?') => {
                format!("/{}", rest.as_str()).parse().unwrap_or_default()
            }
            rest => rest.cloned().map(Uri::from).unwrap_or_default(),
        };
    }
    Ok(())
}
