//! One counter's state in 16 bytes, so that a key and its state take half a cache line.

use std::num::NonZeroU16;

use super::entries::{LogEntry, TIME_BITS};
use super::eviction_score::Note;
use super::log::Log;

/// When a step happens, and the generation that a counter gets if the step creates it.
///
/// Generations keep a refund from reaching a counter that was reset and has been used again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub time: u64,
    pub generation: u16,
    pub term: Term,
}

/// What a step on a calendar quota, or on one in flight, needs to know besides the quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Term {
    /// The start of the window, or the holder of the place.
    pub id: u64,
    /// For how long the window's counter is kept if it is new, or the length of the lease.
    pub lifetime: u64,
}

/// What a window, a bucket or a log of one entry has to remember.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    /// When the state stops mattering.
    pub ends: u64,
    /// 48 bits, read by the algorithm.
    pub value: u64,
    pub generation: u16,
}

impl Cell {
    /// This cell if it still matters, else an empty one that ends `at`.
    #[inline(always)]
    pub fn or_new(self, at: Moment) -> Self {
        let empty = Self { ends: at.time, value: 0, generation: at.generation };
        if self.ends > at.time { self } else { empty }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum StoredCounter {
    /// A [`Cell`], packed. The note is never 0, which leaves room to tell the two variants apart.
    Small {
        note: NonZeroU16,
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
        Self::Small { note: NonZeroU16::MAX, value_high: 0, value_low: 0, generation_and_end: 0 }
    }
}

impl StoredCounter {
    /// How many generations the bits beside the time can tell apart.
    pub const GENERATIONS: u16 = 1 << (64 - TIME_BITS);
    pub const VALUE_BITS: u32 = 48;

    /// When this state stops mattering; 0 if it holds nothing.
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

    /// Spare bits, from which the counter's heat is worked out. They are no part of a stored form.
    #[inline(always)]
    pub(super) fn note(&self) -> NonZeroU16 {
        match self {
            Self::Small { note, .. } => *note,
            Self::Long(log) => log.note,
        }
    }

    #[inline(always)]
    pub(super) fn set_note(&mut self, new: NonZeroU16) {
        let note = match self {
            Self::Small { note, .. } => note,
            Self::Long(log) => &mut log.note,
        };
        // Repeated refusals then write nothing, so that other cores can keep their copy. A counter
        // stays pinned, since a receipt knows nothing of plans.
        if *note != new && !Note(*note).is_pinned() {
            *note = new;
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

    /// The cell as it counts at `now`: empty, if it has ended.
    #[inline(always)]
    pub(super) fn cell_at(&self, now: u64) -> Cell {
        self.cell().or_new(Moment { time: now, generation: 0, term: Term::default() })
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

    /// A cell is one entry, also if it is empty.
    pub(super) fn entries(&self) -> impl Iterator<Item = LogEntry> {
        let (cell, log) = match self {
            Self::Small { .. } => (Some(self.cell()), None),
            Self::Long(log) => (None, Some(log)),
        };
        let only = cell.map(|cell| LogEntry { ends: cell.ends, units: cell.value });
        only.into_iter().chain(log.into_iter().flat_map(|log| log.entries()))
    }

    /// Whether an entry that has been read from outside fits in a cell.
    pub(super) fn can_hold(ends: u64, value: u64) -> bool {
        ends >> TIME_BITS == 0 && value >> Self::VALUE_BITS == 0
    }

    /// `None` if there are no entries, too many, or they are out of order.
    pub(super) fn from_entries(entries: &[LogEntry], generation: u16) -> Option<Self> {
        if let &[LogEntry { ends, units }] = entries {
            let mut stored = Self::default();
            stored.set(Cell { ends, value: units, generation });
            return Some(stored);
        }
        Some(Self::Long(Box::new(Log::from_entries(entries, generation)?)))
    }

    /// The generation, then each entry's end and value.
    pub fn to_words(&self) -> Vec<u64> {
        let entries = self.entries().flat_map(|entry| [entry.ends, entry.units]);
        [self.generation().into()].into_iter().chain(entries).collect()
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
