//! A service behind the layer.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::body::ResponseBody;
use super::config::Config;
use super::future::ResponseFuture;
use super::request;
use crate::Pending;

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
///
/// ```
/// use tower::Layer;
/// use weirgate::{Limiter, RateLimitLayer, tower::RateLimit};
///
/// fn limited<S>(service: S, limiter: Limiter) -> RateLimit<S> {
///     RateLimitLayer::new(limiter).layer(service)
/// }
/// ```
#[derive(Clone)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) config: Arc<Config>,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    In: Body + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, In>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let peer = request::peer(&mut head.extensions);
        let started = match self.config.gate.start(&head, peer).map(Pending::now) {
            Some(Ok(Ok(permit))) => {
                return ResponseFuture::call(&self.config, &mut self.inner, head, body, permit);
            }
            Some(Ok(Err(rejection))) => {
                drop(self.take_ready());
                return ResponseFuture::reject(&self.config, &head, body, rejection);
            }
            Some(Err(pending)) => Some(pending),
            None => None,
        };
        let config = self.config.clone();
        let acquiring = async move {
            let admitted = match started {
                Some(pending) => pending.await,
                None => config.gate.look_up_and_acquire(&head, peer).await,
            };
            (head, admitted)
        };
        let ready = self.take_ready();
        ResponseFuture::wait(&self.config, ready, body, acquiring)
    }
}

impl<S: Clone> RateLimit<S> {
    /// The service that was made ready may hold capacity of its own. That capacity goes with the
    /// request, and is dropped if the request is refused.
    fn take_ready(&mut self) -> S {
        let fresh = self.inner.clone();
        std::mem::replace(&mut self.inner, fresh)
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimit").field(&self.inner).field(&self.config.gate).finish()
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
