//! A timer that needs no runtime. Those of other crates have one thread for good, so they never fire in a
//! forked process.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::per_process::PerProcess;

/// A longer delay is cut to this, which an `Instant` can hold.
const MAX_DELAY: Duration = Duration::from_hours(24 * 366 * 100);

/// A future that completes after a time.
pub(crate) struct Delay {
    at: Instant,
    /// Set once it is in the queue.
    id: Option<u64>,
}

#[derive(Default)]
struct Timer {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    wakers: BTreeMap<(Instant, u64), Waker>,
    last_id: u64,
    /// When the thread wakes by itself.
    wakes_at: Option<Instant>,
}

impl Delay {
    pub fn new(time: Duration) -> Self {
        Self { at: Instant::now() + time.min(MAX_DELAY), id: None }
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (at, timer) = (self.at, Timer::get());
        if Instant::now() >= at {
            return Poll::Ready(());
        }
        let mut queue = timer.lock();
        queue.last_id += 1;
        let id = *self.id.get_or_insert(queue.last_id);
        let replaced = queue.wakers.insert((at, id), cx.waker().clone());
        if queue.wakes_at.is_none_or(|wakes_at| at < wakes_at) {
            queue.wakes_at = Some(at);
            timer.changed.notify_one();
        }
        // A waker can own a task, and that another delay.
        drop((queue, replaced));
        Poll::Pending
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        let removed = self.id.and_then(|id| Timer::get().lock().wakers.remove(&(self.at, id)));
        drop(removed);
    }
}

impl Timer {
    fn get() -> &'static Self {
        static TIMER: PerProcess<Arc<Timer>> = PerProcess::new();
        TIMER.get_or_init(|| {
            let timer = Arc::<Self>::default();
            let (thread, own) = (std::thread::Builder::new(), timer.clone());
            if let Err(cause) = thread.name("weirgate-timer".into()).spawn(move || own.run()) {
                tracing::error!(%cause, "cannot start the timer's thread, so no wait ends by itself");
            }
            timer
        })
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        loop {
            let (mut queue, now) = (self.lock(), Instant::now());
            let first = queue.wakers.first_key_value().map(|((at, _), _)| *at);
            if first.is_some_and(|at| at <= now) {
                let due = queue.wakers.pop_first();
                drop(queue);
                due.into_iter().for_each(|(_, waker)| waker.wake());
            } else {
                // A deadline that was dropped still counts, so that the next one need not wake this thread.
                queue.wakes_at = first.or(queue.wakes_at.filter(|at| *at > now));
                let sleep = queue.wakes_at.map_or(MAX_DELAY, |at| at - now);
                drop(self.changed.wait_timeout(queue, sleep));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_short_delay_ends_before_a_long_one_that_began_first() {
        let (mut long, began) = (Delay::new(Duration::MAX), Instant::now());
        assert!((&mut long).now_or_never().is_none());
        pollster::block_on(Delay::new(Duration::from_millis(20)));
        assert!(began.elapsed() >= Duration::from_millis(20));

        let place = (long.at, long.id.unwrap());
        assert!(Timer::get().lock().wakers.contains_key(&place));
        drop(long);
        assert!(!Timer::get().lock().wakers.contains_key(&place));
    }
}
