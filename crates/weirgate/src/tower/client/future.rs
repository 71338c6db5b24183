use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{BoxError, PaceLayer, pushback};
use crate::pacing::PaceError;
use crate::store::StoreError;
use crate::tower::ResponseBody;
use crate::{Decision, Key, Pending, Place};

pin_project! {
    /// The response of a [`Pace`](super::Pace) service, on its way.
    pub struct PaceFuture<S, B> where S: Service<Request<B>> {
        layer: PaceLayer,
        key: Key,
        #[pin]
        state: State<S, Request<B>, S::Future>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, R, F> {
        Waiting { turn: Pending<(Decision, Place)>, call: Option<(S, R)> },
        Calling { #[pin] future: F, place: Place },
    }
}

impl<S: Service<Request<B>>, B> PaceFuture<S, B> {
    pub(super) fn new(layer: PaceLayer, service: S, request: Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let (key, turn) = layer.enqueue(&head);
        let call = Some((service, Request::from_parts(head, body)));
        Self { layer, key, state: State::Waiting { turn, call } }
    }
}

impl<S, In, Out> Future for PaceFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>>,
{
    type Output = Result<Response<ResponseBody<Out>>, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.as_mut().project();
        match this.state.as_mut().project() {
            Projected::Waiting { turn, call } => {
                let (decision, place) = ready!(Pin::new(turn).poll(cx));
                let Some((mut service, request)) = call.take() else { return Poll::Pending };
                if !decision.is_allowed() {
                    return Poll::Ready(Err(PaceError::new(decision).into()));
                }
                this.state.set(State::Calling { future: service.call(request), place });
                self.poll(cx)
            }
            Projected::Calling { future, place } => {
                let result = ready!(future.poll(cx));
                let place = std::mem::take(place);
                let response = result.map_err(Into::into)?;
                if let Some(wait) = pushback::wait(response.status(), response.headers()) {
                    drop(this.layer.limiter().pause(*this.key, wait).map(warn).unstoppable());
                }
                Poll::Ready(Ok(response.map(|body| ResponseBody::inner(body, place))))
            }
        }
    }
}

fn warn(paused: Result<(), StoreError>) {
    if let Err(cause) = paused {
        tracing::warn!(%cause, "a pause was not stored, so other processes do not hear of it");
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for PaceFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
