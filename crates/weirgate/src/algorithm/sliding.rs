//! The sliding window: a bounded log of admissions.
//!
//! A log of one entry is the same as a fixed window, and is kept as one, off the heap.

use super::entries::{Entries, Entry};
use super::state::{Cell, State};
use super::{Moment, Reading, fixed};
use crate::Quota;
use crate::quota::MAX_UNITS;

/// A log with this many live entries joins admissions that fall in the same 1/128th of the period.
const EXACT: usize = 128;
const MOST_ENTRIES: usize = 2 * EXACT + 1;

#[derive(Clone, Debug)]
pub(crate) struct Log {
    /// The sum of all entries, ended ones too.
    used: u64,
    /// A copy of the first entry's end, so that most checks read no entry but the newest.
    first_ends: u64,
    newest: Entry,
    older: Entries,
    pub(super) generation: u16,
}

impl Log {
    pub(super) fn from_entries(entries: &[Entry], generation: u16) -> Option<Self> {
        if !entries.is_sorted_by(|a, b| a.ends < b.ends) || entries.len() > MOST_ENTRIES {
            return None;
        }
        let ((&newest, rest), mut older) = (entries.split_last()?, Entries::default());
        rest.iter().for_each(|&entry| older.push_back(entry));
        let used = entries.iter().map(|entry| entry.units).sum();
        Some(Self { used, first_ends: entries[0].ends, newest, older, generation })
    }

    #[inline]
    pub(super) fn ends(&self) -> u64 {
        self.newest.ends
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.older.iter().chain([self.newest])
    }

    #[inline]
    fn used_at(&self, now: u64) -> u64 {
        if self.first_ends > now {
            return self.used;
        }
        self.used - self.entries().take_while(|e| e.ends <= now).map(|e| e.units).sum::<u64>()
    }

    /// When at most `room` units will be left.
    #[inline]
    fn falls_to(&self, room: u64) -> u64 {
        if self.used - room == 1 {
            return self.first_ends;
        }
        let mut left = self.used;
        let last = self.entries().find(|entry| {
            left -= entry.units;
            left <= room
        });
        last.unwrap_or(self.newest).ends
    }

    #[inline]
    fn drop_ended(&mut self, now: u64) {
        while self.first_ends <= now
            && let Some(ended) = self.older.pop_front()
        {
            self.used -= ended.units;
            self.first_ends = self.older.iter().next().unwrap_or(self.newest).ends;
        }
    }

    #[inline]
    fn push(&mut self, cost: u64, period: u64, now: u64) {
        let units = cost.min(MAX_UNITS.saturating_sub(self.used));
        // If the clock has stepped back, the log stays in order.
        let ends = self.newest.ends.max(now + period);
        let same_cell = || {
            let width = period.div_ceil(EXACT as u64);
            self.newest.ends.saturating_sub(period) / width == (ends - period) / width
        };
        if units == 0 {
            return;
        } else if ends == self.newest.ends || (self.older.len() + 1 >= EXACT && same_cell()) {
            self.newest = Entry { ends, units: self.newest.units + units };
        } else {
            self.older.push_back(std::mem::replace(&mut self.newest, Entry { ends, units }));
        }
        self.used += units;
    }
}

#[inline(always)]
pub(super) fn read(state: &State, quota: &Quota, cost: u64, now: u64) -> Reading {
    let State::Long { log, .. } = state else { return fixed::read(state, quota, cost, now) };
    let remaining = quota.limit.saturating_sub(log.used_at(now));
    let wait =
        if cost > remaining { log.falls_to(quota.limit - cost).saturating_sub(now) } else { 0 };
    Reading { remaining, wait, reset: log.ends().saturating_sub(now) }
}

#[inline(always)]
pub(super) fn check(state: &mut State, quota: &Quota, cost: u64, at: Moment) -> Reading {
    let before = read(state, quota, cost, at.time);
    if cost > before.remaining {
        return before;
    }
    let ends = spend(state, quota, cost, at);
    Reading { remaining: before.remaining - cost, wait: 0, reset: ends - at.time }
}

/// Returns when the log now ends.
#[inline(always)]
pub(super) fn spend(state: &mut State, quota: &Quota, cost: u64, at: Moment) -> u64 {
    let ends = at.time + quota.period;
    match state {
        State::Long { log, .. } if log.ends() > at.time => {
            log.drop_ended(at.time);
            log.push(cost, quota.period, at.time);
            log.ends()
        }
        _ if (at.time + 1..ends).contains(&state.ends()) => lengthen(state, quota, cost, at.time),
        _ => {
            fixed::spend(state, quota, cost, at);
            state.ends()
        }
    }
}

/// Moves a log of one entry to the heap, and adds the second.
#[inline(never)]
fn lengthen(state: &mut State, quota: &Quota, cost: u64, now: u64) -> u64 {
    let Cell { ends, value: units, generation } = state.cell();
    let newest = Entry { ends, units };
    let mut log =
        Log { used: units, first_ends: ends, newest, older: Entries::default(), generation };
    log.push(cost, quota.period, now);
    *state = State::Long { heat: 0, log: Box::new(log) };
    state.ends()
}

/// Gives back `units` from the entry that ended at `mark` when they were charged. That entry may
/// have been joined since, and then ends later.
pub(super) fn refund(state: &mut State, units: u64, mark: u64, now: u64) {
    if mark <= now {
        return;
    }
    let State::Long { log, .. } = state else {
        return fixed::refund(state, units, mark.max(state.ends()));
    };
    log.drop_ended(now);
    let mut entries: Vec<Entry> = log.entries().collect();
    if let Some(at) = entries.iter().position(|entry| entry.ends >= mark) {
        entries[at].units = entries[at].units.saturating_sub(units);
        if entries[at].units == 0 {
            entries.remove(at);
        }
    }
    match Log::from_entries(&entries, log.generation) {
        Some(rest) => **log = rest,
        None => *state = State::default(),
    }
}
