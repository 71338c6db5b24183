//! The lines in which paced and delayed checks wait their turn, one for each key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Key, Quota};

#[derive(Default)]
pub(super) struct Lines(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    lines: HashMap<Key, Line>,
    len: usize,
}

#[derive(Default)]
struct Line {
    waiters: BTreeMap<u64, Waiter>,
    /// What they ask for, all together.
    units: u64,
    outlook: Option<Outlook>,
    /// Whether room may have come free since the first in line last asked.
    nudged: bool,
    /// Only the first, and those with tickets below this, may ask. Until one is refused, all may.
    held_up_from: Option<u64>,
}

struct Waiter {
    units: u64,
    waker: Option<Waker>,
}

/// A check's rank in any line that it joins.
#[derive(Clone, Copy)]
pub(super) struct Ticket(u64);

impl Ticket {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What the first of a line of delayed checks learned when it last asked.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    pub quota: Quota,
    /// When that has room for so many `units`.
    pub room_at: u64,
    pub units: u64,
}

impl Outlook {
    /// No sooner than this can the first `units` of the line have passed.
    pub fn admits(&self, units: u64) -> u64 {
        let Quota { limit, period, .. } = self.quota;
        if self.quota.is_in_flight() || limit == 0 {
            return 0;
        }
        let more = if self.quota.is_bucket() {
            u128::from(units.saturating_sub(self.units)) * u128::from(period) / u128::from(limit)
        } else {
            u128::from(units.saturating_sub(1) / limit) * u128::from(period)
        };
        self.room_at.saturating_add(more.try_into().unwrap_or(u64::MAX))
    }
}

impl Line {
    fn first_waker(&mut self) -> Option<Waker> {
        self.waiters.first_entry()?.get_mut().waker.take()
    }

    fn nudge(&mut self) -> Option<Waker> {
        self.nudged = true;
        self.first_waker()
    }
}

/// Why a check got no turn.
pub(super) struct Full {
    /// Whether others are waiting for the same key.
    pub behind_others: bool,
}

impl Lines {
    pub fn join(self: &Arc<Self>, key: Key, max_waiters: usize) -> Result<Turn, Full> {
        let mut waiting = self.0.lock();
        if waiting.len >= max_waiters {
            let line = waiting.lines.get(&key);
            let behind_others = line.is_some_and(|line| line.held_up_from.is_some());
            return Err(Full { behind_others });
        }
        Ok(self.enter(&mut waiting, key, Ticket::next(), 0))
    }

    /// Lets a line grow only while it is shorter than the room that is left. `is_in_time` gets the line's
    /// units, with this check's.
    pub fn join_fairly(
        self: &Arc<Self>,
        key: Key,
        ticket: Ticket,
        units: u64,
        max_waiters: usize,
        is_in_time: impl FnOnce(u64) -> bool,
    ) -> Option<Turn> {
        let mut waiting = self.0.lock();
        let line = waiting.lines.get(&key);
        let has_room =
            line.map_or(0, |line| line.waiters.len()) < max_waiters.saturating_sub(waiting.len);
        let others = line.map_or(0, |line| line.units);
        (has_room && is_in_time(others.saturating_add(units)))
            .then(|| self.enter(&mut waiting, key, ticket, units))
    }

    fn enter(
        self: &Arc<Self>,
        waiting: &mut Waiting,
        key: Key,
        ticket: Ticket,
        units: u64,
    ) -> Turn {
        let line = waiting.lines.entry(key).or_default();
        line.waiters.insert(ticket.0, Waiter { units, waker: None });
        line.units = line.units.saturating_add(units);
        waiting.len += 1;
        Turn { lines: self.clone(), key, ticket: ticket.0 }
    }

    /// `None` if no delayed check is waiting for `key`.
    pub fn outlook(&self, key: &Key) -> Option<Outlook> {
        self.0.lock().lines.get(key)?.outlook
    }

    pub fn units(&self, key: &Key) -> u64 {
        self.0.lock().lines.get(key).map_or(0, |line| line.units)
    }

    /// Has the first in line for `key` ask again.
    pub fn nudge(&self, key: &Key) {
        let waker = self.0.lock().lines.get_mut(key).and_then(Line::nudge);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn nudge_all(&self) {
        let wakers: Vec<Waker> = self.0.lock().lines.values_mut().filter_map(Line::nudge).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// A turn in a line, given up when dropped.
pub(super) struct Turn {
    lines: Arc<Lines>,
    key: Key,
    ticket: u64,
}

impl Turn {
    pub fn poll_turn(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |line| {
            let leads = self.leads(line);
            // It is about to ask anyway.
            line.nudged &= !leads;
            leads || line.held_up_from.is_none_or(|ticket| self.ticket < ticket)
        })
    }

    /// From now on only the first may ask. Returns whether that is this one.
    pub fn hold_up_line(&self, outlook: Option<Outlook>) -> bool {
        self.lines.0.lock().lines.get_mut(&self.key).is_none_or(|line| {
            line.held_up_from = Some(0);
            if self.leads(line) || line.outlook.is_none() {
                line.outlook = outlook;
            }
            self.leads(line)
        })
    }

    /// Lets the next `count` ask at once, rather than one round trip after the other.
    pub fn let_through(&self, count: usize) {
        let mut waiting = self.lines.0.lock();
        let Some(Line { waiters, held_up_from: Some(from), .. }) = waiting.lines.get_mut(&self.key)
        else {
            return;
        };
        let next = waiters.iter_mut().filter(|(ticket, _)| **ticket != self.ticket).take(count);
        let wakers: Vec<Waker> = next
            .filter_map(|(ticket, waiter)| {
                *from = (ticket + 1).max(*from);
                waiter.waker.take()
            })
            .collect();
        drop(waiting);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn leads(&self, line: &Line) -> bool {
        line.waiters.keys().next() == Some(&self.ticket)
    }

    pub fn poll_nudged(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |line| self.leads(line) && std::mem::take(&mut line.nudged))
    }

    fn poll(&self, cx: &Context<'_>, ready: impl FnOnce(&mut Line) -> bool) -> Poll<()> {
        let mut waiting = self.lines.0.lock();
        let Some(line) = waiting.lines.get_mut(&self.key) else { return Poll::Ready(()) };
        if ready(line) {
            return Poll::Ready(());
        }
        if let Some(waiter) = line.waiters.get_mut(&self.ticket) {
            waiter.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiting = self.lines.0.lock();
        waiting.len -= 1;
        let Some(line) = waiting.lines.get_mut(&self.key) else { return };
        let was_first = self.leads(line);
        let units = line.waiters.remove(&self.ticket).map_or(0, |waiter| waiter.units);
        line.units = line.units.saturating_sub(units);
        // The next may have led before an older ticket joined, and then waits for a nudge.
        let next = if was_first { line.nudge() } else { None };
        if line.waiters.is_empty() {
            waiting.lines.remove(&self.key);
        }
        drop(waiting);
        if let Some(next) = next {
            next.wake();
        }
    }
}
