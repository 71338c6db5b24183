//! A response's body that holds its request's place.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::web::Bytes;
use weirgate::Place;

pub(crate) struct Holding {
    pub body: BoxBody,
    pub place: Place,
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
            self.place = Place::default();
        }
        Poll::Ready(next)
    }
}
