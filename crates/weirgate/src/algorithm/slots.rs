//! The quota in flight: a lease for each place that is held.
//!
//! The leases are kept as a sliding window's entries are, in the order of their ends, with the
//! holder where that has the units.

use smallvec::SmallVec;

use super::entries::LogEntry;
use super::state::{Cause, CounterState};
use super::stored::{Moment, StoredCounter, Term};
use crate::quota::{MAX_PERIOD, MAX_SLOTS, Quota, SECOND};

/// Nobody knows when a request will end, so every time in a reading is this.
const HINT: u64 = SECOND;

type Leases = SmallVec<[LogEntry; 8]>;

/// A random holder, which fits a counter's value.
pub(crate) fn new_holder(lease: u64) -> Term {
    Term { id: fastrand::u64(1..1 << StoredCounter::VALUE_BITS), lifetime: lease }
}

/// A place in our own memory cannot outlive its holder, so it needs no renewing.
pub(crate) fn holder_in_memory() -> Term {
    new_holder(MAX_PERIOD)
}

/// What the counter shows while so many places are `held`.
pub(crate) fn state(quota: &Quota, held: u64, cost: u64) -> CounterState {
    CounterState::of_window(quota.limit, held, cost, || HINT, if held == 0 { 0 } else { HINT })
}

/// The answer to a renewal that came too late.
pub(crate) fn lost(state: CounterState) -> CounterState {
    CounterState { cause: Cause::LimitReached, wait: HINT, ..state }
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
    before.after(1, HINT)
}

/// Gives the holder a new lease, past the limit if need be. It must have none.
pub(super) fn take(stored: &mut StoredCounter, at: Moment) {
    let mut leases = live_leases(stored, at.time);
    if leases.len() < MAX_SLOTS as usize {
        let ends = at.time + at.term.lifetime;
        let position = leases.partition_point(|lease| lease.ends <= ends);
        leases.insert(position, LogEntry { ends, units: at.term.id });
        *stored = StoredCounter::from_entries(&leases, 0).unwrap_or_default();
    }
}

/// Returns whether the holder had a place.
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
