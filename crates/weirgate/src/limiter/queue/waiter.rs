//! A waiter's handle on its queue.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use ahash::AHashMap;
use weirgate_capacity::Request;

use super::by_key::WaitQueues;
use super::state::{GRACE, Queue};
use super::ticket::{Forecast, Ticket};
use crate::quota::MILLISECOND;
use crate::{Clock, Key};

/// How long the other waiters allow for a remote store's reply to the first waiter.
const REPLY_TIMEOUT: u64 = 500 * MILLISECOND;

/// A check that waits in a queue. It leaves the queue when dropped.
pub(in crate::limiter) struct Waiter {
    queues: Arc<WaitQueues>,
    key: Key,
    ticket: Ticket,
}

/// A check could not join, because the limiter has its maximum of waiters.
pub(in crate::limiter) struct Full {
    /// Whether others are waiting for the same key.
    pub behind_others: bool,
}

impl WaitQueues {
    pub fn join(self: &Arc<Self>, key: Key, max_waiters: usize) -> Result<Waiter, Full> {
        let mut waiting = self.by_key.lock();
        if self.len.load(Relaxed) >= max_waiters {
            let queue = waiting.get(&key);
            let behind_others = queue.is_some_and(Queue::is_blocked);
            return Err(Full { behind_others });
        }
        Ok(self.enter(&mut waiting, key, key, Ticket::next(), 0))
    }

    /// Joins only a queue that is shorter than the limiter's free capacity, so that no key takes it
    /// all. `is_in_time` gets the queue's units, including this check's.
    pub fn join_fairly(
        self: &Arc<Self>,
        key: Key,
        ticket: Ticket,
        units: u64,
        max_waiters: usize,
        is_in_time: impl FnOnce(u64) -> bool,
    ) -> Option<Waiter> {
        let mut waiting = self.by_key.lock();
        let queue = waiting.get(&key);
        let has_room =
            queue.map_or(0, Queue::len) < max_waiters.saturating_sub(self.len.load(Relaxed));
        let others = queue.map_or(0, Queue::units);
        (has_room && is_in_time(others.saturating_add(units)))
            .then(|| self.enter(&mut waiting, key, key, ticket, units))
    }

    /// Joins a lasting queue, if `may_join` says so.
    pub fn join_if(
        self: &Arc<Self>,
        key: Key,
        ticket: Ticket,
        request: &Request<Key>,
        may_join: impl FnOnce(&mut Queue) -> bool,
    ) -> Option<Waiter> {
        let mut waiting = self.by_key.lock();
        may_join(waiting.get_mut(&key)?)
            .then(|| self.enter(&mut waiting, key, request.client, ticket, request.cost))
    }

    fn enter(
        self: &Arc<Self>,
        waiting: &mut AHashMap<Key, Queue>,
        key: Key,
        client: Key,
        ticket: Ticket,
        units: u64,
    ) -> Waiter {
        waiting.entry(key).or_default().enter(ticket, client, units);
        self.len.fetch_add(1, Relaxed);
        Waiter { queues: self.clone(), key, ticket }
    }
}

impl Waiter {
    /// Waits until this waiter may check, or returns false at `deadline`. If the first waiter
    /// stalls meanwhile, this runs a liveness check.
    pub async fn wait_until_ready(&self, clock: &Clock, deadline: u64) -> bool {
        let began = clock.micros();
        let mut is_stalled = false;
        loop {
            let Some(front) = self.with_queue(|queue| queue.front()) else { return true };
            let now = clock.micros();
            // Back off, or each step of a long queue would wake every waiter.
            let pause = if is_stalled { GRACE } else { GRACE.max(now.saturating_sub(began) / 4) };
            let next_wake = (now + pause).max(front.due + GRACE);
            if self.before(clock, next_wake.min(deadline), Queue::may_check).await {
                return true;
            }
            if next_wake >= deadline {
                return false;
            }
            let wakers = self.with_queue(|queue| {
                is_stalled = queue.front() == Some(front);
                is_stalled.then(|| queue.check_liveness(front, clock.micros()))
            });
            wakers.into_iter().flatten().for_each(Waker::wake);
        }
    }

    /// Called after a refusal: from now on only the first waiter may check. If this waiter is the
    /// first, it sleeps until `room_at`, or until room may have come free.
    pub async fn block_queue(&self, clock: &Clock, room_at: u64, forecast: Option<Forecast>) {
        let is_first = self.with_queue(|queue| {
            let is_first = queue.is_first(self.ticket);
            queue.block();
            queue.set_due(self.ticket, if is_first { room_at } else { 0 });
            if is_first || queue.forecast.is_none() {
                queue.forecast = forecast;
            }
            is_first
        });
        if is_first {
            self.before(clock, room_at, Queue::take_wakeup).await;
        }
    }

    /// Records that this waiter is waiting for a remote store, so that it does not count as
    /// stalled.
    pub fn expect_reply(&self, clock: &Clock) {
        self.with_queue(|queue| queue.set_due(self.ticket, clock.micros() + REPLY_TIMEOUT));
    }

    /// Lets the next `count` waiters check concurrently, rather than one round trip after another.
    pub fn let_through(&self, count: usize) {
        let wakers = self.with_queue(|queue| queue.let_through(self.ticket, count));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether `event` happens before the clock shows `time`.
    async fn before(
        &self,
        clock: &Clock,
        time: u64,
        event: fn(&mut Queue, Ticket) -> bool,
    ) -> bool {
        let mut alarm = None;
        poll_fn(|cx| {
            let has_happened = self.with_queue(|queue| {
                let has_happened = event(queue, self.ticket);
                queue.set_waker(self.ticket, (!has_happened).then(|| cx.waker().clone()));
                has_happened
            });
            if has_happened {
                return Poll::Ready(true);
            }
            let alarm = alarm.get_or_insert_with(|| clock.alarm(time));
            Pin::new(alarm).poll(cx).map(|()| false)
        })
        .await
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        let mut waiting = self.queues.by_key.lock();
        let queue = waiting.entry(self.key).or_default();
        queue.mark_active(self.ticket);
        work(queue)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiting = self.queues.by_key.lock();
        self.queues.len.fetch_sub(1, Relaxed);
        let Some(queue) = waiting.get_mut(&self.key) else { return };
        let next = queue.leave(self.ticket);
        if queue.len() == 0 && !self.queues.is_lasting {
            waiting.remove(&self.key);
        }
        drop(waiting);
        if let Some(next) = next {
            next.wake();
        }
    }
}
