use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{RateLimitLayer, ResponseBody, request, response};
use crate::http::{Bill, Pass, Rejection, ResponseHeaders};
use crate::{Pending, Place, Receipt};

type Admission = Result<Pass, Rejection>;

pin_project! {
    /// The response of a [`RateLimit`](super::RateLimit) service, on its way.
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: State<S::Future, Waiting<S, B>, B>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, W, B> {
        // Boxed, so that requests that are decided at once do not carry its size.
        Deciding { waiting: Option<Box<W>> },
        Calling { #[pin] future: F, fields: ResponseHeaders, place: Place, settle: Option<(RateLimitLayer, Open)> },
        Rejected { response: Pending<Response<Bytes>>, upload: Option<B> },
    }
}

/// A charge that the response's head may settle.
enum Open {
    Receipt(Receipt),
    Bill(Bill),
}

/// A request that waits for the store, or for its turn.
struct Waiting<S, B> {
    admission: Pending<Admission>,
    layer: RateLimitLayer,
    service: S,
    head: Parts,
    body: B,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn decide(
        layer: &RateLimitLayer,
        service: S,
        head: Parts,
        body: B,
        admission: Pending<Admission>,
    ) -> Self {
        let waiting = Waiting { admission, layer: layer.clone(), service, head, body };
        Self { state: State::Deciding { waiting: Some(Box::new(waiting)) } }
    }

    pub(super) fn conclude(
        layer: &RateLimitLayer,
        mut service: S,
        head: Parts,
        body: B,
        admission: Admission,
    ) -> Self {
        match admission {
            Ok(pass) => Self::call(layer, &mut service, head, body, pass),
            Err(why) => {
                let response = response::reject(&layer.0, why, &head);
                let upload = request::is_sending_body(&head).then_some(body);
                Self { state: State::Rejected { response, upload } }
            }
        }
    }

    pub(super) fn call(
        layer: &RateLimitLayer,
        service: &mut S,
        mut head: Parts,
        body: B,
        pass: Pass,
    ) -> Self {
        if let Some(decision) = pass.decision {
            head.extensions.insert(decision);
        }
        if pass.place.is_held() {
            let outer = head.extensions.remove::<Place>().unwrap_or_default();
            head.extensions.insert(outer.and(pass.place.clone()));
        }
        if let Some(bill) = &pass.bill {
            let outer = head.extensions.remove::<Bill>().unwrap_or_default();
            head.extensions.insert(outer.and(bill.clone()));
        }
        let future = service.call(Request::from_parts(head, body));
        let open = pass.receipt.map(Open::Receipt).or(pass.bill.map(Open::Bill));
        let settle = open.map(|open| (layer.clone(), open));
        Self { state: State::Calling { future, fields: pass.fields, place: pass.place, settle } }
    }

    /// The body of a refused request, if its client is still sending it.
    pub(super) fn take_refused_upload(self: Pin<&mut Self>) -> Option<B> {
        match self.project().state.project() {
            Projected::Rejected { upload, .. } => upload.take(),
            _ => None,
        }
    }
}

impl<S, In, Out> Future for ResponseFuture<S, In>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.as_mut().project().state.project() {
            Projected::Deciding { waiting: slot } => {
                let Some(mut waiting) = slot.take() else { return Poll::Pending };
                let Poll::Ready(admission) = Pin::new(&mut waiting.admission).poll(cx) else {
                    *slot = Some(waiting);
                    return Poll::Pending;
                };
                let Waiting { layer, service, head, body, .. } = *waiting;
                self.set(Self::conclude(&layer, service, head, body, admission));
                self.poll(cx)
            }
            Projected::Calling { future, fields, place, settle } => {
                let result = ready!(future.poll(cx));
                let place = std::mem::take(place);
                let (mut head, body) = result?.into_parts();
                if let Some((layer, open)) = settle.take()
                    && let Some(settle) = &layer.0.settle
                {
                    match open {
                        Open::Receipt(receipt) => settle(&head).apply(receipt),
                        Open::Bill(bill) => bill.apply(settle(&head)),
                    }
                }
                if fields.belong_on(head.status.as_u16()) {
                    fields.add_to(&mut head.headers);
                }
                Poll::Ready(Ok(Response::from_parts(head, ResponseBody::inner(body, place))))
            }
            Projected::Rejected { response, .. } => {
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
