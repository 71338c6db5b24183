//! One counter's state in 16 bytes, so that a key and its state take half a cache line.

use super::Moment;
use super::entries::Entry;
use super::sliding::Log;

pub(super) const TIME_BITS: u32 = 53;

/// What a window, a bucket or a log of one entry has to remember.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    pub fn live(self, at: Moment) -> Self {
        let empty = Self { ends: at.time, value: 0, generation: at.generation };
        if self.ends > at.time { self } else { empty }
    }
}

/// `heat` is a spare byte, lent to the memory store to rank keys for eviction.
#[derive(Clone, Debug)]
pub(crate) enum State {
    Small { heat: u8, high: u16, low: u32, stamp: u64 },
    Long { heat: u8, log: Box<Log> },
}

impl Default for State {
    #[inline]
    fn default() -> Self {
        Self::Small { heat: 0, high: 0, low: 0, stamp: 0 }
    }
}

impl State {
    /// How many generations the bits beside the time can tell apart.
    pub const GENERATIONS: u16 = 1 << (64 - TIME_BITS);

    /// When this state stops mattering; 0 if it holds nothing.
    #[inline(always)]
    pub fn ends(&self) -> u64 {
        match self {
            Self::Small { .. } => self.cell().ends,
            Self::Long { log, .. } => log.ends(),
        }
    }

    pub fn generation(&self) -> u16 {
        match self {
            Self::Small { .. } => self.cell().generation,
            Self::Long { log, .. } => log.generation,
        }
    }

    #[inline(always)]
    pub fn heat(&mut self) -> &mut u8 {
        let (Self::Small { heat, .. } | Self::Long { heat, .. }) = self;
        heat
    }

    #[inline(always)]
    pub(super) fn cell(&self) -> Cell {
        let Self::Small { high, low, stamp, .. } = *self else { return Cell::default() };
        Cell {
            ends: stamp & ((1 << TIME_BITS) - 1),
            value: u64::from(high) << 32 | u64::from(low),
            generation: (stamp >> TIME_BITS) as u16,
        }
    }

    #[inline(always)]
    pub(super) fn set(&mut self, Cell { ends, value, generation }: Cell) {
        let stamp = u64::from(generation) << TIME_BITS | ends;
        let new = ((value >> 32) as u16, value as u32, stamp);
        match self {
            // In place, which spares a check the call that would drop a log.
            Self::Small { high, low, stamp, .. } => (*high, *low, *stamp) = new,
            Self::Long { .. } => *self = Self::Small { heat: 0, high: new.0, low: new.1, stamp },
        }
    }

    /// The generation, then each entry's end and value.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = vec![self.generation().into()];
        match self {
            Self::Small { .. } => words.extend([self.cell().ends, self.cell().value]),
            Self::Long { log, .. } => words.extend(log.entries().flat_map(|e| [e.ends, e.units])),
        }
        words
    }

    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&generation, rest) = words.split_first()?;
        let generation = u16::try_from(generation).ok().filter(|&g| g < Self::GENERATIONS)?;
        let (pairs, []) = rest.as_chunks::<2>() else { return None };
        if pairs.iter().any(|[ends, value]| ends >> TIME_BITS != 0 || value >> 48 != 0) {
            return None;
        }
        let mut state = Self::default();
        if let &[[ends, value]] = pairs {
            state.set(Cell { ends, value, generation });
        } else {
            let entries: Vec<_> =
                pairs.iter().map(|&[ends, units]| Entry { ends, units }).collect();
            state = Self::Long { heat: 0, log: Box::new(Log::from_entries(&entries, generation)?) };
        }
        Some(state)
    }
}

const _: () = assert!(size_of::<State>() == 16);
