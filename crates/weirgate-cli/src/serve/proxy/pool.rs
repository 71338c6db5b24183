//! One worker's open connections to the upstream.

use std::sync::Arc;

use http::{Request, Response};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;

use super::Fault;
use super::dial::Dialer;
use crate::serve::body::Body;

const MOST_IDLE: usize = 1024;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<SendRequest<Body>>>>);

impl Pool {
    pub async fn send(
        &self,
        mut request: Request<Body>,
        dialer: &Dialer,
    ) -> Result<Response<Body>, Fault> {
        if let Some(mut sender) = self.take() {
            // The upstream may be closing this connection just now. Only a request that is safe to
            // repeat, or that never left, gets another try.
            let spare = repeatable(&request);
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(self.lend(sender, response)),
                Err(mut error) => {
                    let spare = spare.filter(|_| was_closed(error.error()));
                    request = error.take_message().or(spare).ok_or_else(|| error.into_error())?;
                }
            }
        }
        // Boxed, so that requests on an open connection do not carry its size.
        let mut sender = Box::pin(dialer.dial()).await?;
        let response = sender.send_request(request).await?;
        Ok(self.lend(sender, response))
    }

    /// The newest connection that has finished its last exchange.
    fn take(&self) -> Option<SendRequest<Body>> {
        let mut idle = self.0.lock();
        loop {
            let at = idle.iter().rposition(|sender| sender.is_ready() || sender.is_closed())?;
            let sender = idle.remove(at);
            if sender.is_ready() {
                return Some(sender);
            }
        }
    }

    fn lend(&self, sender: SendRequest<Body>, response: Response<Incoming>) -> Response<Body> {
        response.map(|body| Body::Streamed(body, Some(Box::new(Loan(self.clone(), Some(sender))))))
    }
}

/// Puts a connection back when its response's body is done with.
struct Loan(Pool, Option<SendRequest<Body>>);

impl Drop for Loan {
    fn drop(&mut self) {
        let mut idle = self.0.0.lock();
        if idle.len() >= MOST_IDLE {
            idle.retain(|sender| !sender.is_closed());
        }
        if idle.len() < MOST_IDLE {
            idle.extend(self.1.take());
        }
    }
}

fn repeatable(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Body::EMPTY);
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}

fn was_closed(error: &hyper::Error) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let cause = std::error::Error::source(error)
        .and_then(<dyn std::error::Error>::downcast_ref::<std::io::Error>);
    error.is_incomplete_message()
        || error.is_canceled()
        || cause.is_some_and(|cause| {
            matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
        })
}
