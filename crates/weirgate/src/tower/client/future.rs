use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::config::{Acquiring, BoxError, Config};
use crate::tower::ResponseBody;
use crate::{Key, Permit};

pin_project! {
    /// The response of a [`Pace`](super::Pace) service, on its way.
    pub struct PaceFuture<S, B> where S: Service<Request<B>> {
        config: Arc<Config>,
        key: Key,
        #[pin]
        state: State<S, Request<B>, S::Future>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<S, R, F> {
        Waiting { acquired: Acquiring, call: Option<(S, R)> },
        Calling { #[pin] future: F, permit: Option<Permit> },
    }
}

impl<S: Service<Request<B>>, B> PaceFuture<S, B> {
    pub(super) fn new(config: Arc<Config>, service: S, request: Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let (key, acquired) = config.acquire(&head);
        let call = Some((service, Request::from_parts(head, body)));
        Self { config, key, state: State::Waiting { acquired, call } }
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
            Projected::Waiting { acquired, call } => {
                let acquired = ready!(Pin::new(acquired).poll(cx));
                let Some((mut service, request)) = call.take() else { return Poll::Pending };
                let permit = acquired?;
                this.state.set(State::Calling { future: service.call(request), permit });
                self.poll(cx)
            }
            Projected::Calling { future, permit } => {
                let result = ready!(future.poll(cx));
                let permit = permit.take();
                let response = result.map_err(Into::into)?;
                this.config.obey_pushback(*this.key, response.status(), response.headers());
                Poll::Ready(Ok(response.map(|body| ResponseBody::inner(body, permit))))
            }
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for PaceFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
