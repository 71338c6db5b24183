//! actix-web's requests and responses, as the limiter reads and writes them.

use std::ops::Deref;

use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{HttpRequest, HttpResponse};
use weirgate::http::{FieldMap, Fields, Head, Rejection};

/// The request that the closures of [`RateLimit`](crate::RateLimit) see. It dereferences to an
/// [`HttpRequest`].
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
}

struct Headers<'a>(&'a mut HeaderMap);

impl FieldMap for Headers<'_> {
    fn field(&self, name: &'static str) -> Option<&[u8]> {
        self.0.get(name).map(HeaderValue::as_bytes)
    }

    fn visit_field(&self, name: &'static str, visit: &mut dyn FnMut(&[u8])) {
        self.0.get_all(name).map(HeaderValue::as_bytes).for_each(visit);
    }

    fn remove_field(&mut self, name: &'static str) {
        self.0.remove(name);
    }

    fn append_field(&mut self, name: &'static str, value: &[u8]) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            self.0.append(HeaderName::from_static(name), value);
        }
    }
}

pub(crate) fn add_fields(fields: &Fields, headers: &mut HeaderMap) {
    fields.add_to(&mut Headers(headers));
}

pub(crate) fn problem(rejection: &Rejection) -> HttpResponse {
    HttpResponse::Ok().content_type("application/problem+json").body(rejection.problem_json())
}

/// Gives `response` the rejection's status and fields.
pub(crate) fn complete(mut response: HttpResponse, rejection: Rejection) -> HttpResponse {
    let status = StatusCode::from_u16(rejection.status_for(response.status().as_u16()));
    *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    add_fields(rejection.fields(), response.headers_mut());
    response
}
