//! A future that runs to completion even if its caller drops it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

/// A future that is spawned as a task if dropped unfinished, provided that `permits` has a permit.
pub struct Detached<T: Send + 'static> {
    future: Option<BoxFuture<'static, T>>,
    permits: Option<Arc<Semaphore>>,
}

impl<T: Send + 'static> Detached<T> {
    pub fn new(future: BoxFuture<'static, T>, permits: Option<Arc<Semaphore>>) -> Self {
        Self { future: Some(future), permits }
    }
}

impl<T: Send + 'static> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(future) = &mut self.future else { return Poll::Pending };
        let result = ready!(future.as_mut().poll(cx));
        self.future = None;
        Poll::Ready(result)
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take()
            && let Some(Ok(permit)) = self.permits.take().map(Semaphore::try_acquire_owned)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move {
                let _permit = permit;
                future.await;
            });
        }
    }
}
