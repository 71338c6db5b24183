//! The Python application, as the service inside a layer.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::inbox::Inbox;
use crate::sync::lock;

/// The application has ended without a response.
pub struct Failed;

/// It notes each call for the driver, and waits for the driver to bring the response.
#[derive(Clone, Default)]
pub struct Application(pub Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub called: Option<Called>,
    pub response: Option<Result<Response<Inbox>, Failed>>,
    pub is_awaited: bool,
}

pub struct Called {
    pub head: Parts,
    /// The start of the body, which the layer has read or has written itself.
    pub read: Vec<u8>,
    pub is_whole: bool,
}

impl<B: Body<Data = Bytes> + Unpin> Service<Request<B>> for Application {
    type Response = Response<Inbox>;
    type Error = Failed;
    type Future = BoxFuture<'static, Result<Response<Inbox>, Failed>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let ((head, mut body), mut read) = (request.into_parts(), Vec::new());
        // The application reads the rest from the server.
        let is_whole = loop {
            match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) => {
                    read.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
                end => break matches!(end, Poll::Ready(None)),
            }
        };
        lock(&self.0).called = Some(Called { head, read, is_whole });
        let state = self.0.clone();
        Box::pin(future::poll_fn(move |_| {
            let mut state = lock(&state);
            state.is_awaited = state.response.is_none();
            state.response.take().map_or(Poll::Pending, Poll::Ready)
        }))
    }
}
