//! The waiters for one key, and which of them may check.
//!
//! A waiter is a future, and its owner may stop polling it, as `buffered` does while the loop's
//! body runs. So when the first waiter is late, the others run a liveness check: all are woken, and
//! any that has not been polled a moment later is set aside as stalled. A stalled waiter gets its
//! rank back when it is polled.

use std::collections::BTreeMap;
use std::task::Waker;

use super::ticket::{Forecast, Ticket};
use crate::quota::MILLISECOND;

/// How long a waiter that has been woken may take to be polled.
pub(super) const GRACE: u64 = 10 * MILLISECOND;

#[derive(Default)]
pub(super) struct Queue {
    active: BTreeMap<Ticket, WaiterState>,
    stalled: BTreeMap<Ticket, WaiterState>,
    /// The sum of the waiters' costs.
    units: u64,
    pub forecast: Option<Forecast>,
    /// Whether room may have come free since the first waiter last checked.
    has_wakeup: bool,
    /// Only the first waiter, and those with tickets up to this, may check. It is `None` until a
    /// waiter is refused, and all may check.
    let_through: Option<Ticket>,
    liveness_check: Option<LivenessCheck>,
}

struct WaiterState {
    units: u64,
    /// `None` from when the waiter is woken until it waits again.
    waker: Option<Waker>,
    /// When the waiter should have woken by itself, or have its reply from the store.
    due: u64,
}

/// The first waiter's ticket and due time. They change whenever that waiter makes progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Front {
    ticket: Ticket,
    pub due: u64,
}

#[derive(Clone, Copy)]
struct LivenessCheck {
    front: Front,
    ends: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.active.len() + self.stalled.len()
    }

    pub fn units(&self) -> u64 {
        self.units
    }

    pub fn enter(&mut self, ticket: Ticket, units: u64) {
        self.active.insert(ticket, WaiterState { units, waker: None, due: 0 });
        self.units = self.units.saturating_add(units);
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        let was_first = self.is_first(ticket);
        let waiter = self.active.remove(&ticket).or_else(|| self.stalled.remove(&ticket))?;
        self.units = self.units.saturating_sub(waiter.units);
        // The next waiter may have been first before an older ticket joined, and then needs a
        // wakeup.
        if was_first { self.wake() } else { None }
    }

    /// Call this first, whenever the waiter is polled.
    pub fn mark_active(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.stalled.remove(&ticket) {
            self.active.insert(ticket, waiter);
            // Other waiters may have taken the wakeups that were meant for this one.
            self.has_wakeup |= self.is_first(ticket);
        }
    }

    pub fn set_waker(&mut self, ticket: Ticket, waker: Option<Waker>) {
        self.active.entry(ticket).and_modify(|waiter| waiter.waker = waker);
    }

    pub fn set_due(&mut self, ticket: Ticket, due: u64) {
        self.active.entry(ticket).and_modify(|waiter| waiter.due = due);
    }

    pub fn is_first(&self, ticket: Ticket) -> bool {
        self.active.keys().next() == Some(&ticket)
    }

    pub fn is_blocked(&self) -> bool {
        self.let_through.is_some()
    }

    /// From now on only the first waiter may check.
    pub fn block(&mut self) {
        self.let_through = Some(Ticket::NONE);
    }

    pub fn may_check(&mut self, ticket: Ticket) -> bool {
        let is_first = self.is_first(ticket);
        // The first waiter is about to check, so it needs no wakeup.
        self.has_wakeup &= !is_first;
        is_first || self.let_through.is_none_or(|last| ticket <= last)
    }

    /// Lets `count` waiters other than `asker` check concurrently.
    pub fn let_through(&mut self, asker: Ticket, count: usize) -> Vec<Waker> {
        let Some(last) = &mut self.let_through else { return Vec::new() };
        let others = self.active.iter_mut().filter(|(ticket, _)| **ticket != asker);
        let admit = |(&ticket, waiter): (&Ticket, &mut WaiterState)| {
            *last = ticket.max(*last);
            waiter.waker.take()
        };
        others.take(count).filter_map(admit).collect()
    }

    /// Makes the first waiter check again.
    pub fn wake(&mut self) -> Option<Waker> {
        self.has_wakeup = true;
        let first = self.active.values_mut().next()?;
        let waker = first.waker.take()?;
        first.due = 0;
        Some(waker)
    }

    pub fn take_wakeup(&mut self, ticket: Ticket) -> bool {
        self.is_first(ticket) && std::mem::take(&mut self.has_wakeup)
    }

    pub fn front(&self) -> Option<Front> {
        self.active.first_key_value().map(|(&ticket, first)| Front { ticket, due: first.due })
    }

    /// For a queue whose `front` is late: starts a liveness check, or ends one whose time is up.
    pub fn check_liveness(&mut self, front: Front, now: u64) -> Vec<Waker> {
        match self.liveness_check.filter(|check| check.front == front) {
            None => {
                self.liveness_check = Some(LivenessCheck { front, ends: now + GRACE });
                self.active.values_mut().filter_map(|waiter| waiter.waker.take()).collect()
            }
            Some(check) if now < check.ends => Vec::new(),
            Some(_) => {
                self.liveness_check = None;
                let is_stalled = |waiter: &WaiterState| waiter.waker.is_none() && waiter.due <= now;
                self.stalled.extend(self.active.extract_if(.., |_, waiter| is_stalled(waiter)));
                Vec::from_iter(self.wake())
            }
        }
    }
}
