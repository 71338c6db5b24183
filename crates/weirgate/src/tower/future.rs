//! A request's path through the layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::ResponseBody;
use super::config::Config;
use super::response;
use crate::http::{Rejection, ResponseHeaders};
use crate::pending::BoxFuture;
use crate::{Pending, Permit};

type Admitted = Result<Option<Permit>, Rejection>;

pin_project! {
    /// The response of a [`RateLimit`](super::RateLimit) service, on its way.
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: State<S::Future, Waiting<S, B>>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, W> {
        // Boxed, so that requests that are decided at once do not carry its size.
        Acquiring { waiting: Option<Box<W>> },
        Calling {
            #[pin] future: F,
            headers: ResponseHeaders,
            // The layer's own clone, if it has slots to hold or a charge to settle.
            permit: Option<Permit>,
            settles: Option<Arc<Config>>,
        },
        Rejected { response: Pending<Response<Bytes>> },
    }
}

/// A request that waits for a look-up, for the store, or in a wait queue.
struct Waiting<S, B> {
    acquiring: BoxFuture<(Parts, Admitted)>,
    config: Arc<Config>,
    service: S,
    body: B,
}

impl<S: Service<Request<B>>, B: Body + Send + 'static> ResponseFuture<S, B> {
    pub(super) fn wait(
        config: &Arc<Config>,
        service: S,
        body: B,
        acquiring: impl Future<Output = (Parts, Admitted)> + Send + 'static,
    ) -> Self {
        let waiting =
            Waiting { acquiring: Box::pin(acquiring), config: config.clone(), service, body };
        Self { state: State::Acquiring { waiting: Some(Box::new(waiting)) } }
    }

    pub(super) fn reject(config: &Config, head: &Parts, body: B, rejection: Rejection) -> Self {
        Self {
            state: State::Rejected { response: response::reject(config, rejection, head, body) },
        }
    }

    pub(super) fn call(
        config: &Arc<Config>,
        service: &mut S,
        mut head: Parts,
        body: B,
        admitted: Option<Permit>,
    ) -> Self {
        let (mut headers, mut permit, mut settles) = (ResponseHeaders::default(), None, None);
        if let Some(admitted) = admitted {
            headers = config.gate.response_headers(&admitted);
            settles = config.settle.is_some().then(|| config.clone());
            permit = (settles.is_some() || admitted.holds_slot()).then(|| admitted.clone());
            let is_nested = head.extensions.insert(admitted.decision().clone()).is_some();
            let outer = is_nested.then(|| head.extensions.remove()).flatten();
            head.extensions.insert(admitted.within(outer));
        }
        let future = service.call(Request::from_parts(head, body));
        Self { state: State::Calling { future, headers, permit, settles } }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
    In: Body + Send + 'static,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.as_mut().project().state.project() {
            Projected::Acquiring { waiting: slot } => {
                let Some(mut waiting) = slot.take() else { return Poll::Pending };
                let Poll::Ready((head, admitted)) = waiting.acquiring.as_mut().poll(cx) else {
                    *slot = Some(waiting);
                    return Poll::Pending;
                };
                let Waiting { config, mut service, body, .. } = *waiting;
                self.set(match admitted {
                    Ok(permit) => Self::call(&config, &mut service, head, body, permit),
                    Err(rejection) => Self::reject(&config, &head, body, rejection),
                });
                drop(service);
                self.poll(cx)
            }
            Projected::Calling { future, headers, permit, settles } => {
                let result = ready!(future.poll(cx));
                let permit = permit.take();
                if let Some(permit) = &permit {
                    permit.record_status(result.as_ref().map_or(500, |it| it.status().as_u16()));
                }
                let (mut head, body) = result?.into_parts();
                let settle = settles.as_ref().and_then(|config| config.settle.as_ref());
                if let (Some(permit), Some(settle)) = (&permit, settle) {
                    settle(&head).apply(permit);
                }
                if headers.belong_on(head.status.as_u16()) {
                    headers.add_to(&mut head.headers);
                }
                let body = ResponseBody::inner(body, permit.filter(|permit| permit.holds_slot()));
                Poll::Ready(Ok(Response::from_parts(head, body)))
            }
            Projected::Rejected { response } => {
                Pin::new(response).poll(cx).map(|response| Ok(response.map(ResponseBody::ours)))
            }
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
