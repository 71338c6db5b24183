//! One request's way into one pool.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weirgate_capacity::{Request, Shed, Slot};

use super::counter::MODEST_BURST;
use super::{Pool, Share};
use crate::limiter::delay::unless;
use crate::limiter::pace::try_once;
use crate::limiter::queue::{Ticket, Waiter};
use crate::limiter::transaction::{Caller, Transaction};
use crate::quota::{MILLISECOND, SECOND};
use crate::{Key, Reason, clock};

/// How often the first in the queue asks a shared store whether another process has freed a slot.
const POLL: u64 = 10 * MILLISECOND;

pub struct Entry<'a> {
    pub pool: &'a Arc<Pool>,
    pub request: Request<Key>,
    pub max_waiters: usize,
}

/// A request that has started, with what it was charged in the pool's counters.
pub struct Started {
    pub share: Share,
    pub charged: Option<Box<Transaction>>,
}

/// A request that was not let in, and for how many microseconds it should stay away.
pub struct Stopped {
    pub reason: Reason,
    pub wait: u64,
}

/// What a shadow pool would have done.
pub enum Foreseen {
    Start,
    Delay,
    Shed,
}

enum Attempt {
    Started(Started),
    /// With the time at which there may be room.
    NoRoom(u64),
    /// No wait would help.
    Refused(Reason),
}

impl Entry<'_> {
    /// `give_up` is first polled when the request has to wait.
    pub async fn enter(&self, give_up: Pin<&mut impl Future>) -> Result<Started, Stopped> {
        let attempt = match self.arrive() {
            Ok(slot) => return Ok(self.started(slot, None)),
            Err(true) => Some(Box::pin(self.ask_store(None)).await),
            Err(false) => None,
        };
        match attempt {
            Some(Attempt::Started(started)) => Ok(started),
            Some(Attempt::Refused(reason)) => Err(Stopped { reason, wait: 0 }),
            Some(Attempt::NoRoom(room_at)) => Box::pin(self.wait(Some(room_at), give_up)).await,
            None => Box::pin(self.wait(None, give_up)).await,
        }
    }

    /// Starts the request if the pool counts by itself and has room. The error says whether to ask the store.
    fn arrive(&self) -> Result<Slot<Key>, bool> {
        let (now, request) = (self.pool.clock.micros(), &self.request);
        self.pool.memory.queues.with(&self.pool.key, |queue| {
            queue.order.arrive(request, now);
            let may_start = queue.order.may_start(request, queue.order.first().is_none(), now);
            match self.pool.counter {
                None if may_start => Ok(queue.order.start(request, now)),
                _ => Err(may_start),
            }
        })
    }

    async fn wait(
        &self,
        mut room_at: Option<u64>,
        mut give_up: Pin<&mut impl Future>,
    ) -> Result<Started, Stopped> {
        let Pool { memory, clock, key, .. } = &**self.pool;
        let mut deadline = clock.micros() + self.request.max_wait;
        // Slots may come free at any time, and units only at a known time.
        let is_in_time = |room_at: Option<u64>, deadline| {
            self.pool.is_concurrency() || room_at.is_none_or(|time| time <= deadline)
        };
        let waiter = memory.queues.join_if(*key, Ticket::next(), &self.request, |queue| {
            queue.block_newcomers();
            queue.order.is_worth_waiting(&self.request, self.max_waiters)
                && is_in_time(room_at, deadline)
        });
        let Some(waiter) = waiter else { return self.expire(&self.request, room_at) };
        memory.delayed.fetch_add(1, Relaxed);
        let waiting = async {
            while is_in_time(room_at, deadline) {
                if let Some(time) = room_at {
                    waiter.block_queue(clock, time.min(deadline), None).await;
                }
                if waiter.wait_until_ready(clock, deadline).await {
                    match self.try_again(&waiter).await {
                        Attempt::NoRoom(time) => room_at = Some(time),
                        attempt => return Some(attempt),
                    }
                    if clock.micros() < deadline {
                        continue;
                    }
                }
                let now = clock.micros();
                deadline = memory.queues.with(key, |it| it.order.extension(&self.request, now))?;
            }
            None
        };
        let outcome = unless(give_up.as_mut(), waiting).await;
        drop(waiter);
        match outcome {
            Some(Some(Attempt::Started(started))) => Ok(started),
            Some(Some(Attempt::Refused(reason))) => Err(Stopped { reason, wait: 0 }),
            Some(_) => self.expire(&Request { may_be_held: false, ..self.request }, room_at),
            None => Err(self.shed(None, room_at)),
        }
    }

    async fn try_again(&self, waiter: &Waiter) -> Attempt {
        if self.pool.counter.is_some() {
            return self.ask_store(Some(waiter)).await;
        }
        let (now, request) = (self.pool.clock.micros(), &self.request);
        let started = self.pool.memory.queues.with(&self.pool.key, |queue| {
            let may_start = queue.order.may_start(request, true, now);
            may_start.then(|| queue.order.start(request, now)).ok_or_else(|| queue.order.retry_at())
        });
        match started {
            Ok(slot) => Attempt::Started(self.started(slot, None)),
            Err(retry_at) => Attempt::NoRoom(retry_at.unwrap_or(now + POLL)),
        }
    }

    async fn ask_store(&self, waiter: Option<&Waiter>) -> Attempt {
        let Pool { counter: Some(counter), clock, key, .. } = &**self.pool else {
            return Attempt::NoRoom(0);
        };
        let Request { client, cost, .. } = self.request;
        let is_modest = !counter.quota.is_concurrency()
            && self.pool.memory.queues.with(key, |queue| {
                let little = (counter.quota.limit / MODEST_BURST) as f64;
                queue.order.is_light(&client) || queue.order.used(&client) + cost as f64 <= little
            });
        let part = [counter.part(*key, cost, is_modest)];
        let transaction = try_once(&part, Caller::CanHoldSlot, waiter).await;
        let (decision, now) = (transaction.decision(), clock.micros());
        match decision.reason() {
            _ if decision.is_allowed() => {
                let slot = self.pool.change(|queue| queue.order.start(&self.request, now));
                Attempt::Started(self.started(slot, Some(transaction.into())))
            }
            Reason::LimitReached if !counter.quota.is_concurrency() => {
                Attempt::NoRoom(now + decision.retry_after().map_or(POLL, clock::micros))
            }
            // A slot that this process frees wakes the queue.
            Reason::LimitReached if counter.limiter.settings.memory.is_some() => {
                Attempt::NoRoom(now + 10 * POLL)
            }
            Reason::LimitReached => Attempt::NoRoom(now + POLL),
            reason => Attempt::Refused(reason),
        }
    }

    fn expire(&self, request: &Request<Key>, room_at: Option<u64>) -> Result<Started, Stopped> {
        let now = self.pool.clock.micros();
        match self.pool.memory.queues.with(&self.pool.key, |it| it.order.expire(request, now)) {
            Ok(slot) => Ok(self.started(slot, None)),
            Err(shed) => Err(self.shed(Some(shed), room_at)),
        }
    }

    /// Counts a request that is shed. Without a cause from the scheduler, it has given up.
    fn shed(&self, shed: Option<Shed>, room_at: Option<u64>) -> Stopped {
        let (at, reason) = match shed {
            Some(Shed::OverShare) => (0, Reason::OverShare),
            Some(Shed::NoCapacity) | None => (1, Reason::NoCapacity),
        };
        self.pool.memory.shed[at].fetch_add(shed.is_some().into(), Relaxed);
        let wait = room_at.unwrap_or(0).saturating_sub(self.pool.clock.micros());
        Stopped { reason, wait: wait.max(SECOND) }
    }

    fn started(&self, slot: Slot<Key>, charged: Option<Box<Transaction>>) -> Started {
        Started { share: Share::new(self.pool, slot, self.request.cost), charged }
    }

    /// Never waits. What would have waited counts as started, and its excess stands for the queue.
    pub async fn foresee(&self) -> (Foreseen, Option<Started>) {
        let attempt = match self.arrive() {
            Ok(slot) => return (Foreseen::Start, Some(self.started(slot, None))),
            Err(_) => self.ask_store(None).await,
        };
        let Pool { counter, clock, key, memory, .. } = &**self.pool;
        let (now, request) = (clock.micros(), &self.request);
        let room_at = match attempt {
            Attempt::Started(started) => return (Foreseen::Start, Some(started)),
            Attempt::Refused(Reason::CostTooHigh) => u64::MAX,
            Attempt::Refused(_) => return (Foreseen::Start, None),
            Attempt::NoRoom(room_at) => room_at,
        };
        let limit = counter.as_ref().map(|counter| counter.quota.limit);
        let (shed, slot) = self.pool.change(|queue| {
            let shed = queue.order.would_shed(request, limit, room_at.saturating_sub(now), now);
            // The upstream has the request in any case, and `auto` must see it.
            (shed, (shed.is_none() || limit.is_none()).then(|| queue.order.start(request, now)))
        });
        let started = slot.map(|slot| self.started(slot, None));
        if shed.is_some() {
            self.shed(shed, None);
            return (Foreseen::Shed, started);
        }
        memory.delayed.fetch_add(1, Relaxed);
        if let Some(counter) = counter.as_ref().filter(|it| !it.quota.is_concurrency()) {
            drop(Transaction::spend(&[counter.part(*key, request.cost, true)]).finish(drop));
        }
        (Foreseen::Delay, started)
    }
}
