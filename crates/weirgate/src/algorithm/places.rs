//! The quota in flight: a lease for each place that is held.
//!
//! The leases are kept as a sliding window's entries are, in the order of their ends, with the
//! holder where that has the units.

use smallvec::SmallVec;

use super::entries::LogEntry;
use super::reading::{Cause, Reading};
use super::state::{Moment, State, Term};
use crate::quota::{MAX_PERIOD, MAX_PLACES, Quota, SECOND};

/// Nobody knows when a request will end, so every time in a reading is this.
const HINT: u64 = SECOND;

type Leases = SmallVec<[LogEntry; 8]>;

/// A random holder, which fits a counter's value.
pub(crate) fn new_holder(lease: u64) -> Term {
    Term { id: fastrand::u64(1..1 << State::VALUE_BITS), lifetime: lease }
}

/// A place in our own memory cannot outlive its holder, so it needs no renewing.
pub(crate) fn holder_in_memory() -> Term {
    new_holder(MAX_PERIOD)
}

/// What the counter shows while so many places are `held`.
pub(crate) fn reading(quota: &Quota, held: u64, cost: u64) -> Reading {
    Reading::of_window(quota.limit, held, cost, || HINT, if held == 0 { 0 } else { HINT })
}

/// The answer to a renewal that came too late.
pub(crate) fn lost(reading: Reading) -> Reading {
    Reading { cause: Cause::LimitReached, wait: HINT, ..reading }
}

pub(super) fn read(state: &State, quota: &Quota, cost: u64, now: u64) -> Reading {
    reading(quota, state.entries().filter(|lease| lease.ends > now).count() as u64, cost)
}

pub(super) fn check(state: &mut State, quota: &Quota, at: Moment) -> Reading {
    let before = read(state, quota, 1, at.time);
    if !before.has_room() {
        return before;
    }
    take(state, at);
    before.after(1, HINT)
}

/// Gives the holder a new lease, past the limit if need be. It must have none.
pub(super) fn take(state: &mut State, at: Moment) {
    let mut leases = live_leases(state, at.time);
    if leases.len() < MAX_PLACES as usize {
        let ends = at.time + at.term.lifetime;
        let position = leases.partition_point(|lease| lease.ends <= ends);
        leases.insert(position, LogEntry { ends, units: at.term.id });
        *state = State::from_entries(&leases, 0).unwrap_or_default();
    }
}

/// Returns whether the holder had a place.
pub(super) fn release(state: &mut State, at: Moment) -> bool {
    let mut leases = live_leases(state, at.time);
    let Some(position) = leases.iter().position(|lease| lease.units == at.term.id) else {
        return false;
    };
    leases.remove(position);
    *state = State::from_entries(&leases, 0).unwrap_or_default();
    true
}

fn live_leases(state: &State, now: u64) -> Leases {
    state.entries().filter(|lease| lease.ends > now).collect()
}
