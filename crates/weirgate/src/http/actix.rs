//! What actix-web needs of our types. The middleware is in the crate `weirgate-actix`.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError};

use super::{Bill, HeaderWriter, Rejection};
use crate::Decision;

impl FromRequest for Decision {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(Rejection::no_decision))
    }
}

impl FromRequest for Bill {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(Rejection::no_bill))
    }
}

/// The default answer: a problem in JSON.
impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code())
            .content_type("application/problem+json")
            .body(self.problem_json());
        self.fields().add_to(response.headers_mut());
        response
    }
}

impl HeaderWriter for HeaderMap {
    fn field(&self, name: &'static str) -> Option<&[u8]> {
        self.get(name).map(HeaderValue::as_bytes)
    }

    fn visit_header(&self, name: &'static str, visit: &mut dyn FnMut(&[u8])) {
        self.get_all(name).map(HeaderValue::as_bytes).for_each(visit);
    }

    fn remove_header(&mut self, name: &'static str) {
        self.remove(name);
    }

    fn append_header(&mut self, name: &'static str, value: &[u8]) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            self.append(HeaderName::from_static(name), value);
        }
    }
}
