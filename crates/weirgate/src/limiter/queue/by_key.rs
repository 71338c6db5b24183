//! A limiter's wait queues, one for each key.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use ahash::AHashMap;
use parking_lot::Mutex;
use weirgate_capacity::Scheduler;

use super::state::Queue;
use super::ticket::Forecast;
use crate::Key;

#[derive(Default)]
pub(in crate::limiter) struct WaitQueues {
    pub(super) by_key: Mutex<AHashMap<Key, Queue>>,
    /// The waiters in all queues. It changes only under the lock, and lets a settlement skip the lock.
    pub(super) len: AtomicUsize,
    /// Whether a queue stays when it is empty, for what it knows of its clients.
    pub(super) is_lasting: bool,
}

impl WaitQueues {
    /// The one queue of a capacity.
    pub fn lasting(key: Key, order: Scheduler<Key>) -> Arc<Self> {
        let by_key = Mutex::new([(key, Queue::new(order))].into_iter().collect());
        Arc::new(Self { by_key, len: AtomicUsize::new(0), is_lasting: true })
    }

    /// For a lasting queue. If `work` makes another waiter the first, that one is woken.
    pub fn with<T>(&self, key: &Key, work: impl FnOnce(&mut Queue) -> T) -> T {
        self.with_queue(key, false, work)
    }

    /// Like [`with`](Self::with), for work that may free room. The first waiter is always woken.
    pub fn change<T>(&self, key: &Key, work: impl FnOnce(&mut Queue) -> T) -> T {
        self.with_queue(key, true, work)
    }

    fn with_queue<T>(&self, key: &Key, wakes: bool, work: impl FnOnce(&mut Queue) -> T) -> T {
        let mut all = self.by_key.lock();
        let queue = all.entry(*key).or_default();
        let first = queue.order.first();
        let result = work(queue);
        let waker = (wakes || queue.order.first() != first).then(|| queue.wake()).flatten();
        drop(all);
        waker.into_iter().for_each(Waker::wake);
        result
    }

    /// `None` if no delayed check is waiting for `key`.
    pub fn forecast(&self, key: &Key) -> Option<Forecast> {
        self.by_key.lock().get(key)?.forecast
    }

    pub fn units(&self, key: &Key) -> u64 {
        self.by_key.lock().get(key).map_or(0, Queue::units)
    }

    /// Wakes the first waiter for `key`, so that it checks again.
    #[inline(always)]
    pub fn wake(&self, key: &Key) {
        if self.len.load(Relaxed) > 0 {
            self.wake_first(key);
        }
    }

    fn wake_first(&self, key: &Key) {
        let waker = self.by_key.lock().get_mut(key).and_then(Queue::wake);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn wake_all(&self) {
        let wakers: Vec<Waker> = self.by_key.lock().values_mut().filter_map(Queue::wake).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}
