use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::aside::aside;

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A result on its way: `.await` it, or call [`wait`](Self::wait) in synchronous code.
///
/// It needs no particular runtime. With a memory store the result is ready already, and any other
/// store has been sent the first batch. Dropping it loses only the result: in every store the
/// charges are still made, and observers are still called. [`flush`](crate::flush) waits for that
/// work.
///
/// A [paced](crate::Charge::pace) or [delayed](crate::Charge::delay) check differs: it starts when it
/// is awaited, and is cancelled when it is dropped.
///
/// ```
/// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
/// # pollster::block_on(async {
/// assert_eq!(limiter.check("alice").await.remaining(), 4);
/// # });
/// assert_eq!(limiter.check("alice").wait().remaining(), 3);
/// ```
#[must_use = "the result comes from `.await` or `.wait()`"]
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

    /// Blocks this thread until the result is ready. In async code, use `.await`.
    #[inline(always)]
    pub fn wait(self) -> T {
        match self.0 {
            Stage::Ready(value) => value,
            Stage::Later(future) => aside(|| block_on(future)),
            Stage::Taken => panic!("this result has been awaited already"),
        }
    }

    /// The result, if it was ready from the start, as it is with a memory store.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
    /// assert!(limiter.check("alice").now().is_ok_and(|decision| decision.is_allowed()));
    /// ```
    ///
    /// # Errors
    ///
    /// Returns `self` if the result has to be waited for.
    #[inline]
    pub fn now(self) -> Result<T, Self> {
        match self.0 {
            Stage::Ready(value) => Ok(value),
            stage => Err(Self(stage)),
        }
    }
}

impl<T: Send + 'static> Pending<T> {
    /// Passes the result through `change`, at once if it is ready.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
    /// assert_eq!(limiter.check("alice").map(|decision| decision.remaining()).wait(), 4);
    /// ```
    #[inline]
    pub fn map<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        match self.now() {
            Ok(value) => Pending::ready(change(value)),
            Err(later) => Pending::later(async move { change(later.await) }),
        }
    }

    /// Continues with `next`, at once if the result is ready.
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
    // Once a task has used its cooperative budget, tokio waits for it to yield, and a blocked task
    // never does.
    #[cfg(feature = "remote")]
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
