//! The lines in which paced and delayed checks wait their turn, one for each key.

mod turn;
mod waiters;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;

pub(super) use self::turn::Turn;
use self::waiters::Queue;
use crate::{Key, Quota};

#[derive(Default)]
pub(super) struct WaitQueues(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    queues: HashMap<Key, Queue>,
    len: usize,
}

/// A check's rank in any line that it joins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    /// It is ahead of all that checks get.
    const NOBODY: Self = Self(0);

    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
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
        if self.quota.is_concurrency() || limit == 0 {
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

/// Why a check got no turn.
pub(super) struct Full {
    /// Whether others are waiting for the same key.
    pub behind_others: bool,
}

impl WaitQueues {
    pub fn join(self: &Arc<Self>, key: Key, max_waiters: usize) -> Result<Turn, Full> {
        let mut waiting = self.0.lock();
        if waiting.len >= max_waiters {
            let queue = waiting.queues.get(&key);
            let behind_others = queue.is_some_and(Queue::is_held_up);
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
        let queue = waiting.queues.get(&key);
        let has_room = queue.map_or(0, Queue::len) < max_waiters.saturating_sub(waiting.len);
        let others = queue.map_or(0, Queue::units);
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
        waiting.queues.entry(key).or_default().enter(ticket, units);
        waiting.len += 1;
        Turn::new(self.clone(), key, ticket)
    }

    /// `None` if no delayed check is waiting for `key`.
    pub fn outlook(&self, key: &Key) -> Option<Outlook> {
        self.0.lock().queues.get(key)?.outlook
    }

    pub fn units(&self, key: &Key) -> u64 {
        self.0.lock().queues.get(key).map_or(0, Queue::units)
    }

    /// Has the first in line for `key` ask again.
    pub fn nudge(&self, key: &Key) {
        let waker = self.0.lock().queues.get_mut(key).and_then(Queue::nudge);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn nudge_all(&self) {
        let wakers: Vec<Waker> =
            self.0.lock().queues.values_mut().filter_map(Queue::nudge).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}
