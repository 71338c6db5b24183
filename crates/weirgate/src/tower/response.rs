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

/// The default answer: a problem in JSON. It is for handlers that check a limiter themselves.
impl From<Rejection> for Response<Bytes> {
    fn from(rejection: Rejection) -> Self {
        let mut response = Response::new(rejection.problem_json().into());
        let problem = HeaderValue::from_static("application/problem+json");
        response.headers_mut().insert(CONTENT_TYPE, problem);
        rejection.complete(response)
    }
}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Rejection {
    fn into_response(self) -> axum::response::Response {
        Response::<Bytes>::from(self).map(Into::into)
    }
}

impl Rejection {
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
    match (grpc_type(request), &config.respond) {
        (Some(grpc), _) => {
            let mut response = Response::new(Bytes::new());
            response.headers_mut().insert(CONTENT_TYPE, grpc.clone());
            rejection.into_grpc_fields().add_to(response.headers_mut());
            response
        }
        (None, Some(respond)) => {
            let response = respond(&rejection);
            rejection.complete(response)
        }
        (None, None) => rejection.into(),
    }
}
