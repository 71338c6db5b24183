use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{EitherBody, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::{Error, HttpMessage};
use weirgate::Place;
use weirgate::http::Bill;

use crate::body::Holding;
use crate::{RateLimit, Request};

/// A service behind a [`RateLimit`].
#[derive(Debug)]
pub struct RateLimitService<S>(Rc<(S, RateLimit)>);

impl<S, B> Transform<S, ServiceRequest> for RateLimit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = RateLimitService<S>;
    type InitError = ();
    type Future = Ready<Result<RateLimitService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(RateLimitService(Rc::new((inner, self.clone())))))
    }
}

impl<S, B> Service<ServiceRequest> for RateLimitService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>>>>;

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.0.poll_ready(cx)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move {
            let (inner, limit) = &*shared;
            let peer = request.peer_addr().map(|peer| peer.ip());
            // The router needs the only handle on the request, so ours goes before the call.
            let admission = limit.gate.admit(&Request(request.request().clone()), peer);
            let pass = match admission.await {
                Ok(pass) => pass,
                Err(why) => {
                    let response = (limit.respond)(why, request.request());
                    return Ok(request.into_response(response).map_into_right_body());
                }
            };
            if let Some(decision) = pass.decision {
                request.extensions_mut().insert(decision);
            }
            if pass.place.is_held() {
                let outer = request.extensions_mut().remove::<Place>().unwrap_or_default();
                request.extensions_mut().insert(outer.and(pass.place.clone()));
            }
            if let Some(bill) = &pass.bill {
                let outer = request.extensions_mut().remove::<Bill>().unwrap_or_default();
                request.extensions_mut().insert(outer.and(bill.clone()));
            }
            let mut response = inner.call(request).await?;
            if let Some(settle) = &limit.settle {
                let head = response.response().head();
                match (pass.receipt, pass.bill) {
                    (Some(receipt), _) => settle(head).apply(receipt),
                    (None, Some(bill)) => bill.apply(settle(head)),
                    (None, None) => {}
                }
            }
            if pass.fields.belong_on(response.status().as_u16()) {
                pass.fields.add_to(response.headers_mut());
            }
            if !pass.place.is_held() {
                return Ok(response.map_into_left_body());
            }
            // The request may outlive the body, and must not hold the place then.
            response.request().extensions_mut().remove::<Place>();
            let holding = |body: B| Holding { body: body.boxed(), place: pass.place }.boxed();
            Ok(response.map_body(|_, body| EitherBody::right(holding(body))))
        })
    }
}
