//! A response's body that holds its request's concurrency slots.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::web::Bytes;
use weirgate::Permit;

pub(crate) struct Holding {
    pub body: BoxBody,
    pub permit: Option<Permit>,
}

impl MessageBody for Holding {
    type Error = Box<dyn Error>;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let next = ready!(Pin::new(&mut self.body).poll_next(cx));
        if !matches!(next, Some(Ok(_))) {
            self.permit = None;
        }
        Poll::Ready(next)
    }
}
