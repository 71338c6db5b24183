use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::aside::aside;

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// An answer on its way: `.await` it, or call [`wait`](Self::wait) in synchronous code.
///
/// It needs no particular runtime. From a store in memory the answer is here already, and to any
/// other store the first step has been sent. Dropping it loses only the answer: in every store the
/// charges are still made, and observers are still told. [`flush`](crate::flush) waits for that.
///
/// A [paced](crate::Charge::pace) or [delayed](crate::Charge::delay) check differs: it starts when it
/// is awaited, and is cancelled when it is dropped.
#[must_use = "the answer comes from `.await` or `.wait()`"]
pub struct Pending<T>(Stage<T>);

enum Stage<T> {
    Ready(T),
    Later(BoxFuture<T>),
    Taken,
}

impl<T> Pending<T> {
    #[inline(always)]
    pub(crate) fn ready(value: T) -> Self {
        Self(Stage::Ready(value))
    }

    pub(crate) fn later(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Stage::Later(Box::pin(future)))
    }

    /// Blocks this thread until the answer is here. In async code, use `.await`.
    #[inline(always)]
    pub fn wait(self) -> T {
        match self.0 {
            Stage::Ready(value) => value,
            Stage::Later(future) => aside(|| block_on(future)),
            Stage::Taken => panic!("this answer has been awaited already"),
        }
    }

    /// The answer if it was here from the start, as it is from a store in memory.
    ///
    /// # Errors
    ///
    /// Gives this value back if the answer has to be waited for.
    #[inline]
    pub fn now(self) -> Result<T, Self> {
        match self.0 {
            Stage::Ready(value) => Ok(value),
            stage => Err(Self(stage)),
        }
    }
}

impl<T: Send + 'static> Pending<T> {
    /// Passes the answer through `change`, at once if it is here.
    #[inline]
    pub fn map<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        match self.now() {
            Ok(value) => Pending::ready(change(value)),
            Err(later) => Pending::later(async move { change(later.await) }),
        }
    }

    /// Goes on with `next`, at once if the answer is here.
    pub(crate) fn then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Pending<U> + Send + 'static,
    ) -> Pending<U> {
        match self.now() {
            Ok(value) => next(value),
            Err(later) => Pending::later(async move { next(later.await).await }),
        }
    }
}

fn block_on<T>(future: BoxFuture<T>) -> T {
    // Inside a task, tokio would at some point wait for that task to yield, which it never does.
    #[cfg(feature = "redis")]
    let future = tokio::task::unconstrained(future);
    pollster::block_on(future)
}

// The value is never pinned, and the future is pinned in its box.
impl<T> Unpin for Pending<T> {}

impl<T> Future for Pending<T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if let Stage::Later(future) = &mut self.0 {
            return future.as_mut().poll(cx);
        }
        match std::mem::replace(&mut self.0, Stage::Taken) {
            Stage::Ready(value) => Poll::Ready(value),
            _ => Poll::Pending,
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
