use std::task::{Context, Poll};

use http::{Request, Response};
use tower_service::Service;

use super::{RateLimitLayer, ResponseBody, ResponseFuture, request};

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    pub(super) inner: S,
    pub(super) layer: RateLimitLayer,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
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
        let admission = self.layer.0.gate.admit(&head, peer).now();
        if let Ok(Ok(pass)) = admission {
            return ResponseFuture::call(&self.layer, &mut self.inner, head, body, pass);
        }
        // The service that was made ready may hold a permit. It goes with this request, and is
        // dropped if the request is refused.
        let fresh = self.inner.clone();
        let ready = std::mem::replace(&mut self.inner, fresh);
        match admission {
            Ok(result) => ResponseFuture::conclude(&self.layer, ready, head, body, result),
            Err(pending) => ResponseFuture::decide(&self.layer, ready, head, body, pending),
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
