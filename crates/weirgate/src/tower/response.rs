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

/// For handlers that check a limiter themselves.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Rejection {
    fn into_response(self) -> axum::response::Response {
        self.into_problem().map(Into::into)
    }
}

impl Rejection {
    /// The default answer to `request`: a problem in JSON, or a status if it is a gRPC call.
    pub fn answer(self, request: &request::Parts) -> Response<Bytes> {
        let Some(grpc) = grpc_type(request) else { return self.into_problem() };
        let mut response = Response::new(Bytes::new());
        response.headers_mut().insert(CONTENT_TYPE, grpc.clone());
        self.into_grpc_fields().add_to(response.headers_mut());
        response
    }

    fn into_problem(self) -> Response<Bytes> {
        let mut response = Response::new(self.problem_json().into());
        let problem = HeaderValue::from_static("application/problem+json");
        response.headers_mut().insert(CONTENT_TYPE, problem);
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
        None => rejection.answer(request),
    }
}
