//! One shape for every error, the limiter's included.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use weirgate::http::Rejection;

pub enum ApiError {
    UnknownKey,
    Limited(Rejection),
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        Self::Limited(rejection)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = |code: &str| Json(json!({"error": code}));
        match self {
            Self::UnknownKey => (StatusCode::UNAUTHORIZED, body("unknown_key")).into_response(),
            Self::Limited(rejection) => rejection.with_body(body(rejection.code())),
        }
    }
}
