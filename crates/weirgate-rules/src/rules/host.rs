//! The one host that a request is for.

use http::HeaderValue;
use http::header::HOST;
use http::request::Parts;
use weirgate::http::Rejection;

/// Leaves at most one `Host`. In HTTP/2, and where the target is a whole URL, the target names the
/// host. The rules and the application must both get that one.
#[inline]
pub fn unify_host(head: &mut Parts) -> Result<(), Rejection> {
    if head.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(Rejection::bad_request("the request has more than one Host"));
    }
    if let Some(authority) = head.uri.authority()
        && let Some(Ok(host)) = authority.as_str().rsplit('@').next().map(HeaderValue::from_str)
    {
        head.headers.insert(HOST, host);
    }
    Ok(())
}
