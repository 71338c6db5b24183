//! A response body, read from the upstream as fast as the client takes it.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use weirgate_rules::web::body::BodyError;

use super::connection::Connection;
use super::response::{Framing, Piece};
use crate::proxy::outgoing::LateUpload;
use crate::proxy::pool::Pool;

pub struct Download {
    /// `None` during drop, and for a 101 response.
    pub connection: Option<Box<Connection>>,
    pub framing: Framing,
    /// The pool that gets the connection back if the body is read to its end.
    pub pool: Option<Arc<Pool<Box<Connection>>>>,
    pub _upload: Option<LateUpload>,
}

impl Body for Download {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Self { connection: Some(connection), framing, .. } = self.get_mut() else {
            return Poll::Ready(None);
        };
        loop {
            match framing.next(&mut connection.input)? {
                Some(Piece::Data(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Some(Piece::Trailers(headers)) => {
                    return Poll::Ready(Some(Ok(Frame::trailers(headers))));
                }
                Some(Piece::End) => return Poll::Ready(None),
                None if ready!(connection.poll_more(cx))? => {}
                None if *framing == Framing::UntilClose => *framing = Framing::ENDED,
                None => {
                    let error = io::Error::new(ErrorKind::UnexpectedEof, "the response broke off");
                    return Poll::Ready(Some(Err(error.into())));
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::ENDED
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let (Some(pool), Some(mut connection)) = (&self.pool, self.connection.take())
            && self.framing == Framing::ENDED
            && connection.input.is_empty()
        {
            connection.shrink();
            pool.put_back(connection);
        }
    }
}
