//! What the layer writes to a response.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, request};

use super::layer::Config;
use super::request::grpc_type;
use crate::http::{FieldMap, Rejection};

impl FieldMap for HeaderMap {
    fn field(&self, name: &'static str) -> Option<&[u8]> {
        self.get(name).map(HeaderValue::as_bytes)
    }

    fn remove_field(&mut self, name: &'static str) {
        self.remove(name);
    }

    fn append_field(&mut self, name: &'static str, value: String) {
        if let Ok(value) = HeaderValue::try_from(value) {
            _ = self.try_append(HeaderName::from_static(name), value);
        }
    }
}

impl Rejection {
    /// The default answer to `request`: a problem in JSON, or a status if it is a gRPC call. It is
    /// also for handlers that check a limiter themselves.
    pub fn into_response(self, request: &request::Parts) -> Response<Bytes> {
        let mut response = Response::new(Bytes::new());
        if let Some(grpc) = grpc_type(request) {
            response.headers_mut().insert(CONTENT_TYPE, grpc.clone());
            self.into_grpc_fields().add_to(response.headers_mut());
            return response;
        }
        *response.body_mut() = self.problem_json().into();
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        self.complete(response)
    }

    fn complete(self, mut response: Response<Bytes>) -> Response<Bytes> {
        let status = StatusCode::from_u16(self.status_for(response.status().as_u16()));
        *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        self.into_fields().add_to(response.headers_mut());
        response
    }
}

pub(super) fn reject(
    config: &Config,
    rejection: Rejection,
    request: &request::Parts,
) -> Response<Bytes> {
    match config.respond.as_ref().filter(|_| grpc_type(request).is_none()) {
        Some(respond) => {
            let response = respond(&rejection);
            rejection.complete(response)
        }
        None => rejection.into_response(request),
    }
}
