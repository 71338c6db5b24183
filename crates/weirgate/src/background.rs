//! Work that goes on after its caller has left, and waiting for that work.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_channel::mpsc::{self, UnboundedSender};
use futures_util::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};

use crate::pending::{BoxFuture, Pending};
use crate::per_process::PerProcess;

/// Completes when no [`FlushGuard`] is left.
pub(crate) fn finished() -> impl Future<Output = ()> {
    std::future::poll_fn(|cx| {
        let mut unfinished = unfinished();
        if unfinished.guards == 0 {
            return Poll::Ready(());
        }
        if !unfinished.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            unfinished.waiting.push(cx.waker().clone());
        }
        Poll::Pending
    })
}

fn unfinished() -> MutexGuard<'static, Unfinished> {
    static UNFINISHED: PerProcess<Mutex<Unfinished>> = PerProcess::new();
    UNFINISHED.get_or_init(Mutex::default).lock()
}

#[derive(Default)]
struct Unfinished {
    guards: usize,
    waiting: Vec<Waker>,
}

/// Keeps [`flush`](crate::flush) waiting until it is dropped.
pub(crate) struct FlushGuard(());

impl FlushGuard {
    pub fn new() -> Self {
        unfinished().guards += 1;
        Self(())
    }
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        unfinished.guards -= 1;
        if unfinished.guards == 0 {
            let waiting = std::mem::take(&mut unfinished.waiting);
            drop(unfinished);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}

/// A future that is finished in the background if its owner drops it halfway.
pub(crate) struct Unstoppable<T: Send + 'static> {
    future: Option<BoxFuture<T>>,
    /// Receives the output if the future was finished in the background.
    abandoned: fn(T),
}

impl<T: Send + 'static> Unstoppable<T> {
    pub fn new(future: impl Future<Output = T> + Send + 'static, abandoned: fn(T)) -> Self {
        Self { future: Some(Box::pin(future)), abandoned }
    }
}

impl<T: Send + 'static> Future for Unstoppable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(future) = &mut self.future else { return Poll::Pending };
        let result = ready!(future.as_mut().poll(cx));
        self.future = None;
        Poll::Ready(result)
    }
}

impl<T: Send + 'static> Drop for Unstoppable<T> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            let abandoned = self.abandoned;
            let guard = FlushGuard::new();
            spawn(async move {
                let _guard = guard;
                abandoned(future.await);
            });
        }
    }
}

impl<T: Send + 'static> Pending<T> {
    /// Starts `work` now, and finishes it in the background if the result is dropped.
    pub(crate) fn started(work: impl Future<Output = T> + Send + 'static) -> Self {
        let mut work = Box::pin(work);
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => Self::ready(value),
            Poll::Pending => Self::later(Unstoppable::new(work, drop)),
        }
    }

    /// Finishes the work in the background if the result is dropped.
    pub(crate) fn unstoppable(self) -> Self {
        match self.now() {
            Ok(value) => Self::ready(value),
            Err(later) => Self::later(Unstoppable::new(later, drop)),
        }
    }

    /// Moves the work to the background thread now, so that it proceeds without being awaited. If
    /// the work panics, so does the task that awaits the result.
    pub(crate) fn in_background(self) -> Self {
        let (sender, result) = futures_channel::oneshot::channel();
        let guard = FlushGuard::new();
        spawn(async move {
            let _guard = guard;
            drop(sender.send(self.await));
        });
        Self::later(result.map(|result| result.expect("a store or an observer has panicked")))
    }
}

/// Runs `work` on the one thread that all limiters share.
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    static TASKS: PerProcess<UnboundedSender<BoxFuture<()>>> = PerProcess::new();
    let tasks = TASKS.get_or_init(|| {
        let (sender, tasks) = mpsc::unbounded();
        // If the thread cannot start, the channel closes and tasks are dropped.
        _ = std::thread::Builder::new()
            .name("weirgate-finish".into())
            .spawn(|| pollster::block_on(tasks.for_each_concurrent(None, |task| task)));
        sender
    });
    // A panic in one store or observer must not end the thread.
    _ = tasks.unbounded_send(Box::pin(AssertUnwindSafe(work).catch_unwind().map(drop)));
}
