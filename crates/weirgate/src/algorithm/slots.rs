//! Concurrency limits: one lease for each slot that is held.
//!
//! Leases are stored like a sliding window's entries, ordered by their ends. An entry's `units`
//! field holds the id of the slot's holder.

use smallvec::SmallVec;

use super::entries::LogEntry;
use super::state::{Cause, CounterState};
use super::stored::{Moment, StoredCounter, Term};
use crate::quota::{MAX_PERIOD, MAX_SLOTS, Quota, SECOND};

/// Reported as every wait and reset, since nobody knows when a request will end.
const RETRY_AFTER: u64 = SECOND;

type Leases = SmallVec<[LogEntry; 8]>;

/// A holder with a random id, small enough to be stored as an entry's value.
pub(crate) fn new_holder(lease: u64) -> Term {
    Term { id: fastrand::u64(1..1 << StoredCounter::VALUE_BITS), lifetime: lease }
}

/// A holder whose lease needs no renewal: a slot in memory cannot outlive its holder's process.
pub(crate) fn holder_in_memory() -> Term {
    new_holder(MAX_PERIOD)
}

/// The state of a counter that has `held` slots in use.
pub(crate) fn state(quota: &Quota, held: u64, cost: u64) -> CounterState {
    CounterState::of_window(
        quota.limit,
        held,
        cost,
        || RETRY_AFTER,
        if held == 0 { 0 } else { RETRY_AFTER },
    )
}

/// The state to report for a renewal that came after the lease had expired.
pub(crate) fn lost(state: CounterState) -> CounterState {
    CounterState { cause: Cause::LimitReached, wait: RETRY_AFTER, ..state }
}

pub(super) fn read(stored: &StoredCounter, quota: &Quota, cost: u64, now: u64) -> CounterState {
    state(quota, stored.entries().filter(|lease| lease.ends > now).count() as u64, cost)
}

pub(super) fn check(stored: &mut StoredCounter, quota: &Quota, at: Moment) -> CounterState {
    let before = read(stored, quota, 1, at.time);
    if !before.has_room() {
        return before;
    }
    take(stored, at);
    before.after(1, RETRY_AFTER)
}

/// Gives the holder a new lease, even past the limit. The holder must not have one already.
pub(super) fn take(stored: &mut StoredCounter, at: Moment) {
    let mut leases = live_leases(stored, at.time);
    if leases.len() < MAX_SLOTS as usize {
        let ends = at.time + at.term.lifetime;
        let position = leases.partition_point(|lease| lease.ends <= ends);
        leases.insert(position, LogEntry { ends, units: at.term.id });
        *stored = StoredCounter::from_entries(&leases, 0).unwrap_or_default();
    }
}

/// Removes the holder's lease. Returns whether there was one.
pub(super) fn release(stored: &mut StoredCounter, at: Moment) -> bool {
    let mut leases = live_leases(stored, at.time);
    let Some(position) = leases.iter().position(|lease| lease.units == at.term.id) else {
        return false;
    };
    leases.remove(position);
    *stored = StoredCounter::from_entries(&leases, 0).unwrap_or_default();
    true
}

fn live_leases(stored: &StoredCounter, now: u64) -> Leases {
    stored.entries().filter(|lease| lease.ends > now).collect()
}
