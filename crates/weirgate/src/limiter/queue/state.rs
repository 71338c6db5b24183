//! The waiters in one queue, and which of them may check.
//!
//! A waiter is a future, and its owner may stop polling it, as `buffered` does while the loop's
//! body runs. So when the first waiter is late, the others run a liveness check: all are woken, and
//! any that has not been polled a moment later is set aside as stalled. A stalled waiter gets its
//! rank back when it is polled.

use std::task::Waker;

use ahash::AHashMap;
use weirgate_capacity::{Scheduler, Supply};

use super::ticket::{Forecast, Ticket};
use crate::Key;
use crate::quota::MILLISECOND;

/// How long a waiter that has been woken may take to be polled.
pub(super) const GRACE: u64 = 10 * MILLISECOND;

pub(in crate::limiter) struct Queue {
    /// It has all the waiters but the stalled ones.
    pub order: Scheduler<Key>,
    waiters: AHashMap<Ticket, WaiterState>,
    /// The sum of the waiters' costs.
    units: u64,
    pub forecast: Option<Forecast>,
    /// Whether room may have come free since the first waiter last checked.
    has_wakeup: bool,
    /// How often a waiter has been refused. Until the first time, all may check. After it, only the first
    /// waiter may, and those that were let through since the last.
    blocks: u64,
    liveness_check: Option<LivenessCheck>,
}

struct WaiterState {
    client: Key,
    is_stalled: bool,
    /// The value of `blocks` when it was last let through.
    let_through: u64,
    units: u64,
    /// `None` from when the waiter is woken until it waits again.
    waker: Option<Waker>,
    /// When the waiter should have woken by itself, or have its reply from the store.
    due: u64,
}

/// The first waiter's ticket and due time. They change whenever that waiter makes progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::limiter) struct Front {
    ticket: Ticket,
    pub due: u64,
}

#[derive(Clone, Copy)]
struct LivenessCheck {
    front: Front,
    ends: u64,
}

impl Default for Queue {
    fn default() -> Self {
        Self::new(Scheduler::new(Supply::Slots))
    }
}

impl Queue {
    pub fn new(order: Scheduler<Key>) -> Self {
        let (waiters, forecast, liveness_check) = Default::default();
        Self { order, waiters, units: 0, forecast, has_wakeup: false, blocks: 0, liveness_check }
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn units(&self) -> u64 {
        self.units
    }

    pub fn enter(&mut self, ticket: Ticket, client: Key, units: u64) {
        let waiter =
            WaiterState { client, is_stalled: false, let_through: 0, units, waker: None, due: 0 };
        self.waiters.insert(ticket, waiter);
        self.order.join(client, ticket.0, units);
        self.units = self.units.saturating_add(units);
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        let first = self.order.first();
        let waiter = self.waiters.remove(&ticket)?;
        self.order.leave(waiter.client, ticket.0);
        self.units = self.units.saturating_sub(waiter.units);
        // The next waiter may have been first before another joined, and then needs a wakeup.
        if self.order.first() != first { self.wake() } else { None }
    }

    /// Call this first, whenever the waiter is polled.
    pub fn mark_active(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.waiters.get_mut(&ticket).filter(|waiter| waiter.is_stalled) {
            waiter.is_stalled = false;
            self.order.join(waiter.client, ticket.0, waiter.units);
            // Other waiters may have taken the wakeups that were meant for this one.
            self.has_wakeup |= self.is_first(ticket);
        }
    }

    pub fn set_waker(&mut self, ticket: Ticket, waker: Option<Waker>) {
        self.waiters.entry(ticket).and_modify(|waiter| waiter.waker = waker);
    }

    pub fn set_due(&mut self, ticket: Ticket, due: u64) {
        self.waiters.entry(ticket).and_modify(|waiter| waiter.due = due);
    }

    pub fn is_first(&self, ticket: Ticket) -> bool {
        self.order.first() == Some(ticket.0)
    }

    pub fn is_blocked(&self) -> bool {
        self.blocks > 0
    }

    /// From now on only the first waiter may check.
    pub fn block(&mut self) {
        self.blocks += 1;
    }

    /// Like [`block`](Self::block), but those that were let through may still check.
    pub fn block_newcomers(&mut self) {
        self.blocks = self.blocks.max(1);
    }

    pub fn may_check(&mut self, ticket: Ticket) -> bool {
        let is_first = self.is_first(ticket);
        // The first waiter is about to check, so it needs no wakeup.
        self.has_wakeup &= !is_first;
        is_first || self.waiters.get(&ticket).is_some_and(|it| it.let_through == self.blocks)
    }

    /// Lets `count` waiters other than `asker` check concurrently.
    pub fn let_through(&mut self, asker: Ticket, count: usize) -> Vec<Waker> {
        if !self.is_blocked() {
            return Vec::new();
        }
        let others = self.order.tickets().map(Ticket).filter(|&ticket| ticket != asker);
        let admit = |ticket| {
            let waiter = self.waiters.get_mut(&ticket)?;
            waiter.let_through = self.blocks;
            waiter.waker.take()
        };
        others.take(count).filter_map(admit).collect()
    }

    /// Makes the first waiter check again.
    pub fn wake(&mut self) -> Option<Waker> {
        self.has_wakeup = true;
        let first = self.waiters.get_mut(&Ticket(self.order.first()?))?;
        let waker = first.waker.take()?;
        first.due = 0;
        Some(waker)
    }

    pub fn take_wakeup(&mut self, ticket: Ticket) -> bool {
        self.is_first(ticket) && std::mem::take(&mut self.has_wakeup)
    }

    pub fn front(&self) -> Option<Front> {
        let ticket = Ticket(self.order.first()?);
        Some(Front { ticket, due: self.waiters.get(&ticket)?.due })
    }

    /// For a queue whose `front` is late: starts a liveness check, or ends one whose time is up.
    pub fn check_liveness(&mut self, front: Front, now: u64) -> Vec<Waker> {
        let active = self.waiters.iter_mut().filter(|(_, waiter)| !waiter.is_stalled);
        match self.liveness_check.filter(|check| check.front == front) {
            None => {
                self.liveness_check = Some(LivenessCheck { front, ends: now + GRACE });
                active.filter_map(|(_, waiter)| waiter.waker.take()).collect()
            }
            Some(check) if now < check.ends => Vec::new(),
            Some(_) => {
                self.liveness_check = None;
                for (ticket, waiter) in active.filter(|(_, it)| it.waker.is_none() && it.due <= now)
                {
                    waiter.is_stalled = true;
                    self.order.leave(waiter.client, ticket.0);
                }
                Vec::from_iter(self.wake())
            }
        }
    }
}
