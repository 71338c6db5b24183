use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{EitherBody, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};
use actix_web::http::header::CONTENT_LENGTH;
use actix_web::{Error, HttpMessage};
use futures_util::TryStreamExt;
use weirgate::Permit;
use weirgate::http::{announces_body, drain};

use crate::body::Holding;
use crate::message::Request;
use crate::middleware::RateLimit;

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

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move {
            let (inner, limit) = &*shared;
            let peer = request.peer_addr().map(|peer| peer.ip());
            // The router needs the only reference to the request, so this clone is dropped before
            // the call.
            let head = Request(request.request().clone());
            let admitted = limit.gate.acquire(&head, peer).await;
            let has_body = admitted.is_err() && announces_body(&head);
            drop(head);
            let permit = match admitted {
                Ok(Some(permit)) => permit,
                Ok(None) => return Ok(inner.call(request).await?.map_into_left_body()),
                Err(why) => {
                    if has_body {
                        drain_upload(&mut request).await;
                    }
                    let response = (limit.respond)(why, request.request());
                    return Ok(request.into_response(response).map_into_right_body());
                }
            };

            request.extensions_mut().insert(permit.decision().clone());
            let headers = limit.gate.response_headers(&permit);
            let own = (limit.settle.is_some() || permit.holds_slot()).then(|| permit.clone());
            let outer = request.extensions_mut().remove::<Permit>();
            request.extensions_mut().insert(permit.within(outer));
            let response = inner.call(request).await;
            if let Some(permit) = &own {
                let status = match &response {
                    Ok(response) => response.status(),
                    Err(error) => error.as_response_error().status_code(),
                };
                permit.record_status(status.as_u16());
            }
            let mut response = response?;

            if let (Some(permit), Some(settle)) = (&own, &limit.settle) {
                settle(response.response().head()).apply(permit);
            }
            // The request may outlive the response's body, and must not keep the slots that long.
            response.request().extensions_mut().remove::<Permit>();
            if headers.belong_on(response.status().as_u16()) {
                headers.add_to(response.headers_mut());
            }
            let Some(permit) = own.filter(Permit::holds_slot) else {
                return Ok(response.map_into_left_body());
            };
            let holding = |body: B| Holding { body: body.boxed(), permit: Some(permit) }.boxed();
            Ok(response.map_body(|_, body| EitherBody::right(holding(body))))
        })
    }
}

async fn drain_upload(request: &mut ServiceRequest) {
    let length = request.headers().get(CONTENT_LENGTH);
    let announced = length.and_then(|length| length.to_str().ok()?.parse().ok());
    drain(announced.unwrap_or(0), request.take_payload().map_ok(|chunk| chunk.len())).await;
}
