//! The heap form of a counter: a sliding window's admissions, or a concurrency limit's leases.

use std::num::NonZeroU16;

use super::entries::{LogEntries, LogEntry};
use crate::quota::{MAX_SLOTS, MAX_UNITS};

/// A log with this many live entries merges admissions that fall in the same 1/128th of the period.
const MAX_EXACT_ENTRIES: usize = 128;
/// Set by concurrency limits. A sliding window has at most `2 * MAX_EXACT_ENTRIES + 1` entries.
const MAX_ENTRIES: usize = MAX_SLOTS as usize;
/// The allocator's assumed overhead for each allocation.
const ALLOCATOR_BYTES: usize = 16;

/// The fields stay in this order, so that a refusal reads only the first 40 bytes.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Log {
    /// The sum of the units of all entries, including expired ones.
    used: u64,
    /// A copy of the first entry's end, so that most checks read no entry but the newest.
    first_ends: u64,
    newest: LogEntry,
    pub(super) generation: u16,
    pub(super) hint: NonZeroU16,
    /// A copy of `older.heap_bytes()`.
    older_bytes: u32,
    older: LogEntries,
}

impl Log {
    pub(super) fn new(first: LogEntry, generation: u16) -> Self {
        Self {
            used: first.units,
            first_ends: first.ends,
            newest: first,
            older: LogEntries::default(),
            generation,
            hint: NonZeroU16::MAX,
            older_bytes: 0,
        }
    }

    /// `None` if there are no entries, too many, or they are out of order.
    pub(super) fn from_entries(entries: &[LogEntry], generation: u16) -> Option<Self> {
        if !entries.is_sorted_by(|a, b| a.ends <= b.ends) || entries.len() > MAX_ENTRIES {
            return None;
        }
        let (&first, later) = entries.split_first()?;
        let mut log = Self::new(first, generation);
        for &entry in later {
            log.append(entry);
        }
        Some(log)
    }

    #[inline]
    pub(super) fn ends(&self) -> u64 {
        self.newest.ends
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.older_bytes as usize + 2 * ALLOCATOR_BYTES
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = LogEntry> {
        self.older.iter().chain([self.newest])
    }

    #[inline(always)]
    pub(super) fn used_at(&self, now: u64) -> u64 {
        if self.first_ends > now {
            return self.used;
        }
        let ended = self.entries().take_while(|entry| entry.ends <= now);
        self.used - ended.map(|entry| entry.units).sum::<u64>()
    }

    /// The time at which the units in use drop to `units` or fewer.
    #[inline]
    pub(super) fn falls_to(&self, units: u64) -> u64 {
        if self.used - units == 1 {
            return self.first_ends;
        }
        let mut left = self.used;
        let last = self.entries().find(|entry| {
            left -= entry.units;
            left <= units
        });
        last.unwrap_or(self.newest).ends
    }

    #[inline(always)]
    pub(super) fn drop_expired(&mut self, now: u64) {
        while self.first_ends <= now
            && let Some(ended) = self.older.pop_front()
        {
            self.used -= ended.units;
            self.first_ends = self.older.iter().next().unwrap_or(self.newest).ends;
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, cost: u64, period: u64, now: u64) {
        let units = cost.min(MAX_UNITS.saturating_sub(self.used));
        if units == 0 {
            return;
        }
        // If the clock has stepped back, the log stays in order.
        let ends = self.newest.ends.max(now + period);
        if self.merges_with_newest(ends, period) {
            self.newest = LogEntry { ends, units: self.newest.units + units };
            self.used += units;
        } else {
            self.append(LogEntry { ends, units });
        }
    }

    #[inline]
    fn merges_with_newest(&self, ends: u64, period: u64) -> bool {
        let slice_of =
            |ends: u64| ends.saturating_sub(period) / period.div_ceil(MAX_EXACT_ENTRIES as u64);
        let is_long = self.older.len() + 1 >= MAX_EXACT_ENTRIES;
        ends == self.newest.ends || (is_long && slice_of(ends) == slice_of(self.newest.ends))
    }

    #[inline]
    fn append(&mut self, entry: LogEntry) {
        self.older.push_back(self.newest);
        self.older_bytes = self.older.heap_bytes() as u32;
        self.newest = entry;
        self.used += entry.units;
    }
}
