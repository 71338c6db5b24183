//! Gives a request a single, unambiguous `Host`.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use weirgate::http::Rejection;

/// `Host` nearly always comes first, so a search finds it sooner than a hash does.
#[inline]
pub fn host(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.iter().find_map(|(name, value)| (*name == HOST).then_some(value))
}

/// Rejects a request with several `Host` headers. If the URI has an authority, as in HTTP/2, that replaces
/// `Host`, so that the rules and the application see the same host.
#[inline]
pub fn unify_host(head: &mut Parts) -> Result<(), Rejection> {
    let has_repeats = head.headers.len() > head.headers.keys_len();
    if has_repeats && head.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(Rejection::bad_request("the request has more than one Host"));
    }
    if let Some(authority) = head.uri.authority()
        && let Some(Ok(host)) = authority.as_str().rsplit('@').next().map(HeaderValue::from_str)
    {
        head.headers.insert(HOST, host);
    }
    Ok(())
}
