use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::config::{BoxError, Config};
use super::future::PaceFuture;
use crate::tower::ResponseBody;

/// A client behind a [`PaceLayer`](super::PaceLayer).
///
/// ```
/// use tower::Layer;
/// use weirgate::{Limiter, PaceLayer, tower::Pace};
///
/// fn paced<S>(client: S, limiter: Limiter) -> Pace<S> {
///     PaceLayer::new(limiter).layer(client)
/// }
/// ```
#[derive(Clone)]
pub struct Pace<S> {
    pub(super) inner: S,
    pub(super) config: Arc<Config>,
}

impl<S, In, Out> Service<Request<In>> for Pace<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>> + Clone,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = BoxError;
    type Future = PaceFuture<S, In>;

    /// The client is made ready before the wait. Admitted calls would otherwise bunch up behind it.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let fresh = self.inner.clone();
        let ready = std::mem::replace(&mut self.inner, fresh);
        PaceFuture::new(self.config.clone(), ready, request)
    }
}

impl<S: fmt::Debug> fmt::Debug for Pace<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pace").field(&self.inner).field(&self.config.limiter).finish()
    }
}
