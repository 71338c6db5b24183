//! Extractors and responses for axum.

use std::convert::Infallible;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::request::Parts;

use crate::http::Rejection;
use crate::{Decision, Pending, Permit, Refusal};

const MAX_REFUSAL: usize = 16 << 20;

/// The decision of the innermost [`RateLimitLayer`](super::RateLimitLayer) that checked the
/// request. Without a layer the response is 500.
///
/// ```
/// use weirgate::Decision;
///
/// async fn usage(decision: Decision) -> String {
///     format!("{} left", decision.remaining())
/// }
/// # let _: axum::Router = axum::Router::new().route("/", axum::routing::get(usage));
/// ```
impl<S: Sync> FromRequestParts<S> for Decision {
    type Rejection = Rejection;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Rejection> {
        request.extensions.get().cloned().ok_or_else(|| Rejection::not_limited("Decision"))
    }
}

/// An `Option<Decision>` is `None` for a request that was skipped.
impl<S: Sync> OptionalFromRequestParts<S> for Decision {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(request.extensions.get().cloned())
    }
}

/// The permit of the innermost [`RateLimitLayer`](super::RateLimitLayer) that has charged the request. It
/// also keeps the concurrency slots of the other layers. Without a layer the response is 500.
impl<S: Sync> FromRequestParts<S> for Permit {
    type Rejection = Rejection;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Rejection> {
        request.extensions.get().cloned().ok_or_else(|| Rejection::not_limited("Permit"))
    }
}

/// An `Option<Permit>` is `None` for a request that was skipped.
impl<S: Sync> OptionalFromRequestParts<S> for Permit {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(request.extensions.get().cloned())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        http::Response::<Bytes>::from(self).map(Into::into)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        Rejection::from(self).into_response()
    }
}

impl Rejection {
    /// Your own response, with this rejection's [status](Self::status_for) and headers. It is for
    /// an application's error type.
    ///
    /// ```
    /// use axum::response::{IntoResponse, Response};
    /// use weirgate::http::Rejection;
    ///
    /// struct ApiError(Rejection);
    ///
    /// impl IntoResponse for ApiError {
    ///     fn into_response(self) -> Response {
    ///         let body = axum::Json(serde_json::json!({"error": self.0.code()}));
    ///         self.0.with_body(body)
    ///     }
    /// }
    /// ```
    pub fn with_body(&self, body: impl IntoResponse) -> Response {
        self.complete(body.into_response())
    }
}

/// Reads a custom refusal's body into bytes, which is how the layer holds it under any framework.
pub(super) fn collect(refusal: Response) -> Pending<http::Response<Bytes>> {
    let (mut head, body) = refusal.into_parts();
    Pending::later(async move {
        let body = axum::body::to_bytes(body, MAX_REFUSAL).await.unwrap_or_else(|cause| {
            tracing::warn!(%cause, "a refusal goes without its body, which failed or is over 16 MiB");
            head.headers.remove(http::header::CONTENT_LENGTH);
            Bytes::new()
        });
        http::Response::from_parts(head, body)
    })
}
