//! What actix-web needs of our types. The middleware is in the crate `weirgate-actix`.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError};

use super::{HeaderWriter, Rejection};
use crate::{Decision, Permit, Refusal};

impl FromRequest for Decision {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(|| Rejection::not_limited("Decision")))
    }
}

impl FromRequest for Permit {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(|| Rejection::not_limited("Permit")))
    }
}

/// The default response, with an `application/problem+json` body.
impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code())
            .content_type("application/problem+json")
            .body(self.problem_json());
        self.headers().add_to(response.headers_mut());
        response
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        Rejection::from(self.clone()).status_code()
    }

    fn error_response(&self) -> HttpResponse {
        Rejection::from(self.clone()).error_response()
    }
}

impl actix_web::Responder for Refusal {
    type Body = actix_web::body::BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.error_response()
    }
}

impl HeaderWriter for HeaderMap {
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
