//! The sliding window: a bounded log of admissions.
//!
//! A log of one entry behaves like a fixed window, and is stored as one, without an allocation.

use super::entries::LogEntry;
use super::fixed;
use super::log::Log;
use super::state::CounterState;
use super::stored::{Moment, StoredCounter};
use crate::quota::Quota;

#[inline(always)]
pub(super) fn read(stored: &StoredCounter, quota: &Quota, cost: u64, now: u64) -> CounterState {
    let StoredCounter::Long(log) = stored else { return fixed::read(stored, quota, cost, now) };
    let wait = || log.falls_to(quota.limit - cost).saturating_sub(now);
    CounterState::of_window(
        quota.limit,
        log.used_at(now),
        cost,
        wait,
        log.ends().saturating_sub(now),
    )
}

#[inline(always)]
pub(super) fn check(
    stored: &mut StoredCounter,
    quota: &Quota,
    cost: u64,
    at: Moment,
) -> CounterState {
    let before = read(stored, quota, cost, at.time);
    if cost > before.remaining() {
        return before;
    }
    let ends = spend(stored, quota, cost, at);
    before.after(cost, ends - at.time)
}

/// Charges `cost`, even past the limit. Returns when the log's newest entry ends.
#[inline(always)]
pub(super) fn spend(stored: &mut StoredCounter, quota: &Quota, cost: u64, at: Moment) -> u64 {
    if let StoredCounter::Long(log) = stored
        && log.ends() > at.time
    {
        log.drop_expired(at.time);
        log.push(cost, quota.period, at.time);
        return log.ends();
    }
    let has_earlier_entry = (at.time + 1..at.time + quota.period).contains(&stored.ends());
    if has_earlier_entry {
        move_to_heap(stored, quota, cost, at.time)
    } else {
        fixed::spend(stored, quota, cost, at)
    }
}

/// Moves a log of one entry to the heap, and adds the second entry.
#[inline(never)]
fn move_to_heap(stored: &mut StoredCounter, quota: &Quota, cost: u64, now: u64) -> u64 {
    let first = stored.cell();
    let mut log = Log::new(LogEntry { ends: first.ends, units: first.value }, first.generation);
    log.push(cost, quota.period, now);
    *stored = StoredCounter::Long(Box::new(log));
    stored.ends()
}

/// Refunds `units` from the entry that ended at `mark` when they were charged. That entry may have
/// been merged with later admissions since, and then ends later.
pub(super) fn refund(stored: &mut StoredCounter, units: u64, mark: u64, now: u64) {
    if mark <= now {
        return;
    }
    let StoredCounter::Long(log) = stored else {
        return fixed::refund(stored, units, mark.max(stored.ends()));
    };
    log.drop_expired(now);
    let mut entries: Vec<LogEntry> = log.entries().collect();
    if let Some(at) = entries.iter().position(|entry| entry.ends >= mark) {
        entries[at].units = entries[at].units.saturating_sub(units);
        if entries[at].units == 0 {
            entries.remove(at);
        }
    }
    keep_only(stored, &entries);
}

/// Refunds the newest `units`.
pub(super) fn credit(stored: &mut StoredCounter, mut units: u64, now: u64) {
    let StoredCounter::Long(log) = stored else {
        return fixed::refund(stored, units, stored.ends());
    };
    log.drop_expired(now);
    let mut entries: Vec<LogEntry> = log.entries().collect();
    while let Some(newest) = entries.pop_if(|newest| newest.units <= units) {
        units -= newest.units;
    }
    if let Some(newest) = entries.last_mut() {
        newest.units -= units;
    }
    keep_only(stored, &entries);
}

fn keep_only(stored: &mut StoredCounter, entries: &[LogEntry]) {
    let StoredCounter::Long(log) = stored else { return };
    match Log::from_entries(entries, log.generation) {
        Some(rest) => **log = rest,
        None => *stored = StoredCounter::default(),
    }
}
