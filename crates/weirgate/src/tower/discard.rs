//! Reading a refused upload to its end, so that its sender gets to read the refusal.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use futures_timer::Delay;
use futures_util::future::{Either, select};
use http::header::CONNECTION;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{RateLimit, RateLimitLayer, ResponseBody, ResponseFuture};
use crate::pending::BoxFuture;

const MAX_BYTES: u64 = 64 << 20;
const LONGEST: Duration = Duration::from_secs(30);
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// A [`RateLimitLayer`] that reads refused uploads before it answers. It comes from
/// [`discard_uploads`](RateLimitLayer::discard_uploads).
#[derive(Clone, Debug)]
#[must_use]
pub struct DiscardLayer(pub(super) RateLimitLayer);

impl<S> Layer<S> for DiscardLayer {
    type Service = Discard<S>;

    fn layer(&self, inner: S) -> Discard<S> {
        Discard(self.0.layer(inner))
    }
}

/// A service behind a [`DiscardLayer`].
#[derive(Clone, Debug)]
pub struct Discard<S>(RateLimit<S>);

impl<S, In, Out> Service<Request<In>> for Discard<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    In: Body + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = DiscardFuture<S, In, Out>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        DiscardFuture { judging: self.0.call(request), discarding: None }
    }
}

pin_project! {
    /// The response of a [`Discard`] service, on its way.
    pub struct DiscardFuture<S, In, Out> where S: Service<Request<In>> {
        #[pin]
        judging: ResponseFuture<S, In>,
        discarding: Option<(BoxFuture<bool>, Response<ResponseBody<Out>>)>,
    }
}

impl<S, In, Out> Future for DiscardFuture<S, In, Out>
where
    S: Service<Request<In>, Response = Response<Out>>,
    In: Body + Send + 'static,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (state, refusal) = match this.discarding {
            Some(discarding) => discarding,
            None => {
                let response = ready!(this.judging.as_mut().poll(cx))?;
                let Some(upload) = this.judging.take_refused_upload() else {
                    return Poll::Ready(Ok(response));
                };
                this.discarding.insert((Box::pin(read_to_end(upload)), response))
            }
        };
        if ready!(state.as_mut().poll(cx)) {
            refusal.headers_mut().remove(CONNECTION);
        }
        Poll::Ready(Ok(std::mem::take(refusal)))
    }
}

impl<S: Service<Request<In>>, In, Out> fmt::Debug for DiscardFuture<S, In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiscardFuture").finish_non_exhaustive()
    }
}

/// Whether the end came within the limits.
async fn read_to_end(upload: impl Body) -> bool {
    let began = Instant::now();
    let mut upload = pin!(upload);
    let mut size = 0;
    while upload.size_hint().lower().saturating_add(size) <= MAX_BYTES
        && let Some(time_left) = LONGEST.checked_sub(began.elapsed())
    {
        let next = std::future::poll_fn(|cx| upload.as_mut().poll_frame(cx));
        match select(next, Delay::new(time_left.min(MAX_SILENCE))).await {
            Either::Left((None, _)) => return true,
            Either::Left((Some(Ok(frame)), _)) => {
                size += frame.data_ref().map_or(0, Buf::remaining) as u64;
            }
            Either::Left((Some(Err(_)), _)) | Either::Right(_) => break,
        }
    }
    false
}
