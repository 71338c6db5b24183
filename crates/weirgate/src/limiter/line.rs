//! The lines in which paced checks wait their turn, one for each key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::Key;

#[derive(Default)]
pub(super) struct Lines(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    lines: HashMap<Key, Line>,
    len: usize,
    next_ticket: u64,
}

#[derive(Default)]
struct Line {
    waiters: BTreeMap<u64, Option<Waker>>,
    /// Whether room may have come free since the first in line last asked.
    nudged: bool,
    /// Only the first, and those with tickets below this, may ask. Until one is refused, all may.
    held_up_from: Option<u64>,
}

impl Line {
    fn first_waker(&mut self) -> Option<Waker> {
        self.waiters.first_entry()?.get_mut().take()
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
        let ticket = waiting.next_ticket;
        waiting.next_ticket += 1;
        waiting.len += 1;
        waiting.lines.entry(key).or_default().waiters.insert(ticket, None);
        Ok(Turn { lines: self.clone(), key, ticket })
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
            line.held_up_from.is_none_or(|ticket| self.ticket < ticket) || self.leads(line)
        })
    }

    /// From now on only the first may ask. Returns whether that is this one.
    pub fn hold_up_line(&self) -> bool {
        self.lines.0.lock().lines.get_mut(&self.key).is_none_or(|line| {
            line.held_up_from = Some(0);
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
            .filter_map(|(ticket, waker)| {
                *from = (ticket + 1).max(*from);
                waker.take()
            })
            .collect();
        drop(waiting);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn leads(&self, line: &Line) -> bool {
        line.waiters.keys().next() == Some(&self.ticket)
    }

    pub fn poll_nudged(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll(cx, |line| std::mem::take(&mut line.nudged))
    }

    fn poll(&self, cx: &Context<'_>, ready: impl FnOnce(&mut Line) -> bool) -> Poll<()> {
        let mut waiting = self.lines.0.lock();
        let Some(line) = waiting.lines.get_mut(&self.key) else { return Poll::Ready(()) };
        if ready(line) {
            return Poll::Ready(());
        }
        line.waiters.insert(self.ticket, Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiting = self.lines.0.lock();
        waiting.len -= 1;
        let Some(line) = waiting.lines.get_mut(&self.key) else { return };
        let was_first = self.leads(line);
        line.waiters.remove(&self.ticket);
        let next = if was_first { line.first_waker() } else { None };
        if line.waiters.is_empty() {
            waiting.lines.remove(&self.key);
        }
        drop(waiting);
        if let Some(next) = next {
            next.wake();
        }
    }
}
