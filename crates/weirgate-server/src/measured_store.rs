//! A shared store with its latency and failures counted, and with the deadline of Envoy's calls.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::future::{Either, select};
use tokio::time::sleep_until;
use weirgate::store::{Batch, Reply, Scope, Store, StoreError};
use weirgate::{Key, Registry};

use super::metrics::Metrics;

tokio::task_local! {
    static DEADLINE: tokio::time::Instant;
}

/// Past the deadline, the store has failed for the charges that `work` makes, and their policies apply. It
/// still gets them, and does not count as down.
pub async fn within<F: Future>(
    deadline: Option<tokio::time::Instant>,
    work: Pin<&mut F>,
) -> F::Output {
    match deadline {
        Some(deadline) => DEADLINE.scope(deadline, work).await,
        None => work.await,
    }
}

pub struct Measured(pub Arc<dyn Store>, pub Arc<Metrics>);

impl Store for Measured {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let start = Instant::now();
        let mut reply = self.0.apply(batch);
        if let Poll::Ready(result) =
            Pin::new(&mut reply).poll(&mut Context::from_waker(Waker::noop()))
        {
            self.1.store_answered(start, result.as_ref().err());
            return Reply::ready(result);
        }
        let metrics = self.1.clone();
        let alarm = DEADLINE.try_with(|&deadline| Box::pin(sleep_until(deadline))).ok();
        Reply::later(async move {
            let result = match alarm {
                None => reply.await,
                Some(alarm) => match select(reply, alarm).await {
                    Either::Left((result, _)) => result,
                    Either::Right(_) => {
                        metrics.store_was_late();
                        return Err(StoreError::failed("it has not answered in the caller's time"));
                    }
                },
            };
            metrics.store_answered(start, result.as_ref().err());
            result
        })
    }

    fn scope(&self, key: &Key) -> Scope {
        self.0.scope(key)
    }

    fn registry(&self) -> Registry {
        self.0.registry()
    }
}
