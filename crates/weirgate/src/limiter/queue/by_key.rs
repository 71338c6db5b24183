//! A limiter's wait queues, one for each key.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;

use super::state::Queue;
use super::ticket::Forecast;
use crate::Key;

#[derive(Default)]
pub(in crate::limiter) struct WaitQueues {
    pub(super) by_key: Mutex<HashMap<Key, Queue>>,
    /// The waiters in all queues. It changes only under the lock, and lets a settlement skip the lock.
    pub(super) len: AtomicUsize,
}

impl WaitQueues {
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
