//! The keys that a shared store last showed to be out of quota.
//!
//! The local store starts empty when the shared store fails, and would give each of these keys a
//! new quota.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::algorithm::{Cause, CounterState, Operation, Span};
use crate::store::{Entry, Salts};
use crate::{Clock, Key, Quota};

/// At this size, the half of the counters whose waits end first is forgotten.
const MAX_COUNTERS: usize = 100_000;

/// The exhausted counters of one limiter.
pub(super) struct Exhausted {
    clock: Clock,
    counters: Mutex<HashMap<(Salts, Key), Wait, ahash::RandomState>>,
    /// Whether `counters` has any entry, so that most checks take no lock.
    has_any: AtomicBool,
}

/// Times are on the store's clock.
#[derive(Clone, Copy)]
struct Wait {
    quota: Quota,
    balance: i64,
    ends: u64,
    resets: u64,
}

impl Exhausted {
    pub fn new(clock: Clock) -> Self {
        Self { clock, counters: Mutex::default(), has_any: false.into() }
    }

    /// Records the state that the shared store has returned for the counter of `entry`.
    pub fn record(&self, entry: &Entry, state: CounterState) {
        let wait = wait_after(entry, state);
        if wait == 0 {
            // Room for a small cost says nothing of a larger one, so a peek leaves the wait as it is.
            if !matches!(entry.operation, Operation::Peek(_) | Operation::Explain(_)) {
                self.forget(entry);
            }
            return;
        }
        let now = self.clock.micros();
        let mut counters = self.counters.lock();
        if counters.len() == counters.capacity() {
            counters.retain(|_, wait| wait.ends > now);
            let room = counters.len();
            counters.reserve(room.min(MAX_COUNTERS.saturating_sub(room)));
        }
        if counters.len() >= MAX_COUNTERS {
            let mut ends = Vec::from_iter(counters.values().map(|wait| wait.ends));
            let median = *ends.select_nth_unstable(MAX_COUNTERS / 2).1;
            counters.retain(|_, wait| wait.ends > median);
        }
        let (quota, balance) = (entry.quota(), state.balance);
        let wait = Wait { quota, balance, ends: now + wait, resets: now + state.reset };
        counters.insert((entry.named.salts, entry.key), wait);
        self.has_any.store(true, Relaxed);
    }

    pub fn forget(&self, entry: &Entry) {
        if !self.has_any.load(Relaxed) {
            return;
        }
        let mut counters = self.counters.lock();
        if entry.key.is_only_digest() && entry.operation == Operation::Reset {
            counters.retain(|(salts, key), _| !entry.resets(*salts, key));
        } else {
            counters.remove(&(entry.named.salts, entry.key));
        }
        self.has_any.store(!counters.is_empty(), Relaxed);
    }

    /// The state of the counter of `entry`, if it is known to have no room for the entry's cost
    /// yet. A cost of 0 only reads the state.
    pub fn recall(&self, entry: &Entry) -> Option<CounterState> {
        // A check of cost 0 may be settled later, so it has to reach the local store.
        let operation = Some(entry.operation).filter(|&it| it != Operation::Check(0));
        let cost = operation?.asked()?;
        let wait = *self.counters.lock().get(&(entry.named.salts, entry.key))?;
        let now = self.clock.micros();
        let holds = now < wait.ends
            && wait.quota == entry.quota()
            && (cost == 0 || cost > wait.balance.max(0).unsigned_abs());
        holds.then(|| CounterState {
            cause: if cost == 0 { Cause::Room } else { Cause::LimitReached },
            balance: wait.balance,
            wait: if cost == 0 { 0 } else { wait.ends - now },
            reset: wait.resets.saturating_sub(now),
        })
    }
}

/// For how long the counter has no room, or 0. Any instance may free a concurrency slot at any moment.
fn wait_after(entry: &Entry, state: CounterState) -> u64 {
    let prepared = &entry.named.prepared;
    match state.cause {
        _ if prepared.quota.is_concurrency() => 0,
        Cause::LimitReached => state.wait,
        _ if state.balance > 0 => 0,
        _ if prepared.quota.is_bucket() => {
            prepared.rate.state(Span { micros: state.reset, slack: 0 }, 1).wait
        }
        _ => state.reset,
    }
}
