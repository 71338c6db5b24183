//! A counter in 16 bytes, so that it takes half a cache line together with its id.

use std::num::NonZeroU16;

use super::entries::{LogEntry, TIME_BITS};
use super::eviction_hint::EvictionHint;
use super::log::Log;
use crate::aside::aside;

/// The time of an operation, and the generation that a counter gets if the operation creates it.
///
/// Generations keep a refund from reaching a counter that was reset and has been used again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub time: u64,
    pub generation: u16,
    pub term: Term,
}

impl Moment {
    /// The moment of an operation that only reads.
    #[inline(always)]
    pub(super) fn at(time: u64) -> Self {
        Self { time, generation: 0, term: Term::default() }
    }
}

/// The extra input of an operation on a calendar quota or a concurrency limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Term {
    /// The start of the calendar window, or the id of the slot's holder.
    pub id: u64,
    /// How long a new window's counter is kept, or the length of the lease, in microseconds.
    pub lifetime: u64,
}

/// The unpacked form of a fixed window, a bucket, or a log of one entry.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    /// When the counter expires.
    pub ends: u64,
    /// 48 bits, whose meaning depends on the algorithm.
    pub value: u64,
    pub generation: u16,
}

impl Cell {
    /// This cell if it has not expired, else an empty one that ends at `at.time`.
    #[inline(always)]
    pub fn or_new(self, at: Moment) -> Self {
        let empty = Self { ends: at.time, value: 0, generation: at.generation };
        if self.ends > at.time { self } else { empty }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum StoredCounter {
    /// A packed [`Cell`]. The hint is never 0, which gives the enum a niche for its tag.
    Small {
        hint: NonZeroU16,
        value_high: u16,
        value_low: u32,
        generation_and_end: u64,
    },
    Long(Box<Log>),
}

const _: () = assert!(size_of::<StoredCounter>() == 16);

impl Default for StoredCounter {
    #[inline]
    fn default() -> Self {
        Self::Small { hint: NonZeroU16::MAX, value_high: 0, value_low: 0, generation_and_end: 0 }
    }
}

impl StoredCounter {
    /// How many generations the bits beside the time can tell apart.
    pub const GENERATIONS: u16 = 1 << (64 - TIME_BITS);
    pub const VALUE_BITS: u32 = 48;

    /// When the counter expires; 0 if it is empty.
    #[inline(always)]
    pub fn ends(&self) -> u64 {
        match self {
            Self::Small { .. } => self.cell().ends,
            Self::Long(log) => log.ends(),
        }
    }

    #[inline(always)]
    pub fn generation(&self) -> u16 {
        match self {
            Self::Small { .. } => self.cell().generation,
            Self::Long(log) => log.generation,
        }
    }

    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Small { .. } => 0,
            Self::Long(log) => log.heap_bytes(),
        }
    }

    /// The bits of the [`EvictionHint`]. [`to_words`](Self::to_words) leaves them out.
    #[inline(always)]
    pub(super) fn hint(&self) -> NonZeroU16 {
        match self {
            Self::Small { hint, .. } => *hint,
            Self::Long(log) => log.hint,
        }
    }

    #[inline(always)]
    pub(super) fn set_hint(&mut self, new: NonZeroU16) {
        let hint = match self {
            Self::Small { hint, .. } => hint,
            Self::Long(log) => &mut log.hint,
        };
        // Skip needless writes, so that repeated refusals leave the line in other cores' caches. A
        // pinned counter stays pinned, because settling does not know of the key's plan.
        if *hint == new {
            return;
        }
        std::hint::cold_path();
        if !EvictionHint(*hint).is_pinned() {
            *hint = new;
        }
    }

    #[inline(always)]
    pub(super) fn cell(&self) -> Cell {
        let Self::Small { value_high, value_low, generation_and_end, .. } = *self else {
            return Cell::default();
        };
        Cell {
            ends: generation_and_end & ((1 << TIME_BITS) - 1),
            value: u64::from(value_high) << 32 | u64::from(value_low),
            generation: (generation_and_end >> TIME_BITS) as u16,
        }
    }

    /// The cell at `now`, which is empty if it has expired.
    #[inline(always)]
    pub(super) fn cell_at(&self, now: u64) -> Cell {
        self.cell().or_new(Moment::at(now))
    }

    #[inline(always)]
    pub(super) fn set(&mut self, cell: Cell) {
        if let Self::Long(_) = self {
            *self = Self::default();
        }
        if let Self::Small { value_high, value_low, generation_and_end, .. } = self {
            *value_high = (cell.value >> 32) as u16;
            *value_low = cell.value as u32;
            *generation_and_end = u64::from(cell.generation) << TIME_BITS | cell.ends;
        }
    }

    /// Like [`cell`](Self::cell), for a fixed window. A sum of money that does not fit a cell is a log of one
    /// entry.
    #[inline(always)]
    pub(super) fn wide_cell(&self) -> Cell {
        let Self::Long(log) = self else { return self.cell() };
        aside(|| Cell { ends: log.ends(), value: log.used_at(0), generation: log.generation })
    }

    #[inline(always)]
    pub(super) fn set_wide(&mut self, cell: Cell) {
        if cell.value >> Self::VALUE_BITS == 0 {
            return self.set(cell);
        }
        aside(|| {
            let mut log =
                Log::new(LogEntry { ends: cell.ends, units: cell.value }, cell.generation);
            log.hint = self.hint();
            *self = Self::Long(Box::new(log));
        });
    }

    /// The counter's entries. A cell counts as one entry, even if it is empty.
    pub(super) fn entries(&self) -> impl Iterator<Item = LogEntry> {
        let (cell, log) = match self {
            Self::Small { .. } => (Some(self.cell()), None),
            Self::Long(log) => (None, Some(log)),
        };
        let only = cell.map(|cell| LogEntry { ends: cell.ends, units: cell.value });
        only.into_iter().chain(log.into_iter().flat_map(|log| log.entries()))
    }

    /// Whether an entry from a file or an external store fits in a counter.
    pub(super) fn can_hold(ends: u64, value: u64) -> bool {
        (ends | value) >> TIME_BITS == 0
    }

    /// `None` if there are no entries, too many, or they are out of order.
    pub(super) fn from_entries(entries: &[LogEntry], generation: u16) -> Option<Self> {
        if let &[LogEntry { ends, units }] = entries {
            let mut stored = Self::default();
            stored.set_wide(Cell { ends, value: units, generation });
            return Some(stored);
        }
        if entries.iter().any(|entry| entry.units >> Self::VALUE_BITS != 0) {
            return None;
        }
        Some(Self::Long(Box::new(Log::from_entries(entries, generation)?)))
    }

    /// Moves the end of a calendar quota's counter, unless it is unused.
    #[cfg(feature = "shared-file")]
    pub fn postpone(&mut self, micros: i64) {
        if micros != 0 && self.ends() != 0 {
            let cell = self.wide_cell();
            self.set_wide(Cell { ends: cell.ends.saturating_add_signed(micros), ..cell });
        }
    }

    /// The generation, then each entry's end and value.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = Vec::with_capacity(1 + 2 * self.entries().count());
        words.push(self.generation().into());
        self.entries().for_each(|entry| words.extend([entry.ends, entry.units]));
        words
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&generation, rest) = words.split_first()?;
        let generation = u16::try_from(generation).ok()?;
        let (pairs, []) = rest.as_chunks::<2>() else { return None };
        let fits = |&[ends, value]: &[u64; 2]| Self::can_hold(ends, value);
        if generation >= Self::GENERATIONS || !pairs.iter().all(fits) {
            return None;
        }
        let entries: Vec<_> = pairs.iter().map(|&[ends, units]| LogEntry { ends, units }).collect();
        Self::from_entries(&entries, generation)
    }
}
