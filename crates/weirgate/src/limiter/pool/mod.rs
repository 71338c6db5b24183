//! A limiter's capacity at work: its queue, and the counters of its number.
//!
//! A request first passes its own quotas, so that a limit that refuses comes before the queue. Then it
//! enters the pool of each limiter that has one. If it is shed there, its charges are refunded.

mod admission;
mod counter;
mod entry;
mod share;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weirgate_capacity::{ClientUse, Request, Scheduler, Supply};

pub(super) use self::admission::{admit, correct};
use self::counter::Counter;
pub(super) use self::share::Share;
use super::queue::{Queue, WaitQueues};
use super::settings::Settings;
use crate::{Capacity, CapacityStatus, ClientShare, Clock, Key};

/// What a capacity has learned and counted. A reload hands it to the next limiter.
pub(super) struct Memory {
    queues: Arc<WaitQueues>,
    delayed: AtomicU64,
    /// Over their fair share, and not.
    shed: [AtomicU64; 2],
}

pub(super) struct Pool {
    capacity: Capacity,
    memory: Arc<Memory>,
    /// `None` for `auto`.
    counter: Option<Counter>,
    clock: Clock,
    /// The key of the pool's queue and counters. No request can have it.
    key: Key,
}

impl Memory {
    pub fn new(capacity: Capacity, clock: &Clock) -> Arc<Self> {
        let supply = match capacity.quota() {
            None => Supply::Auto { epoch: clock.unix_micros().saturating_sub(clock.micros()) },
            Some(quota) if quota.is_concurrency() => Supply::Slots,
            Some(quota) => Supply::Rate { limit: quota.limit, period: quota.period },
        };
        let queues = WaitQueues::lasting(pool_key(), Scheduler::new(supply));
        Arc::new(Self { queues, delayed: AtomicU64::new(0), shed: Default::default() })
    }
}

fn pool_key() -> Key {
    Key::from_digest(*b"\0\0\0\0\0\0\0\0capacity")
}

impl Pool {
    pub fn new(capacity: Capacity, memory: Arc<Memory>, limiter: &Settings) -> Self {
        let counter = capacity.quota().map(|quota| Counter::new(quota, limiter, &memory.queues));
        let pool =
            Self { capacity, memory, counter, clock: limiter.store.clock(), key: pool_key() };
        if let Some(quota) = capacity.quota() {
            pool.change(|queue| queue.order.set_limit(quota.limit));
        }
        pool
    }

    pub fn is_concurrency(&self) -> bool {
        self.capacity.is_concurrency()
    }

    /// A slot of `auto`, if nobody would have to wait for one. Otherwise the request leaves no trace.
    pub fn take_if_open(self: &Arc<Self>, client: Key, weight: f64) -> Option<Share> {
        let request = Request { client, weight, cost: 1, max_wait: 0, may_be_held: false };
        let now = self.clock.micros();
        let slot = self.memory.queues.with(&self.key, |Queue { order, .. }| {
            order.is_open(now).then(|| {
                order.arrive(&request, now);
                order.start(&request, now)
            })
        });
        Some(Share::new(self, slot?, request.cost))
    }

    /// Wakes the next request afterwards, since it may be another one now, or have room.
    fn change<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        self.memory.queues.change(&self.key, work)
    }

    /// Lists up to `listed` clients by their share, and as many by what was shed.
    pub fn status(&self, listed: usize) -> CapacityStatus {
        let now = self.clock.micros();
        let (found, used, in_flight, waiting, mut clients) =
            self.change(|Queue { order, .. }| {
                let clients = if listed == 0 { Vec::new() } else { order.clients(now).collect() };
                (order.found(), order.load(now), order.running(), order.waiting(), clients)
            });
        let mut shown = take_first(&mut clients, listed, |it| Reverse((it.share * 1e9) as u64));
        clients.retain(|client| client.shed > 0);
        shown.extend(take_first(&mut clients, listed, |it| Reverse(it.shed)));
        shown.sort_by(|a, b| b.share.total_cmp(&a.share).then(b.shed.cmp(&a.shed)));
        let share = |ClientUse { client, share, waiting, shed }| ClientShare {
            key: client,
            share,
            waiting,
            shed,
        };
        CapacityStatus {
            limit: self
                .capacity
                .quota()
                .map(|quota| quota.limit)
                .or(found.map(|it| it.round() as u64)),
            used,
            in_flight,
            waiting,
            delayed: self.memory.delayed.load(Relaxed),
            shed_over_share: self.memory.shed[0].load(Relaxed),
            shed_no_capacity: self.memory.shed[1].load(Relaxed),
            clients: shown.into_iter().map(share).collect(),
        }
    }
}

fn take_first<T, O: Ord>(all: &mut Vec<T>, count: usize, order: impl FnMut(&T) -> O) -> Vec<T> {
    if count < all.len() {
        all.select_nth_unstable_by_key(count, order);
    }
    all.drain(..count.min(all.len())).collect()
}
