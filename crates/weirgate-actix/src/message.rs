//! actix-web's requests and responses, as the limiter reads and writes them.

use std::borrow::Cow;
use std::ops::Deref;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderValue;
use actix_web::{HttpRequest, HttpResponse};
use weirgate::http::{Head, Rejection};

/// The request that the closures of [`RateLimit`](crate::RateLimit) see. It dereferences to an
/// [`HttpRequest`].
///
/// ```
/// # let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(100));
/// let limit = weirgate_actix::RateLimit::new(limiter).skip(|request| request.path() == "/healthz");
/// ```
#[derive(Debug)]
pub struct Request(pub(crate) HttpRequest);

impl Deref for Request {
    type Target = HttpRequest;

    fn deref(&self) -> &HttpRequest {
        &self.0
    }
}

impl Head for Request {
    fn method_name(&self) -> &str {
        self.method().as_str()
    }

    fn header_lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers().get_all(name).map(HeaderValue::as_bytes)
    }

    /// Matches the path as the router decodes it, so that `/%61` and `/a` share a count.
    fn matched_route(&self) -> Option<Cow<'_, str>> {
        self.resource_map().match_pattern(self.match_info().as_str()).map(Cow::Owned)
    }
}

/// Gives `response` the rejection's status.
pub(crate) fn set_status(response: &mut HttpResponse, rejection: &Rejection) {
    let status = StatusCode::from_u16(rejection.status_for(response.status().as_u16()));
    *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
}
