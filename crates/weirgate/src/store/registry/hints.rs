//! A filter of the keys that may have a record, so that most checks need not compute a digest.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

use super::record::HINT_BITS;

pub(super) struct Hints {
    /// How many records have each hint. A count that saturates stays there, which costs only time.
    counts: Mutex<Box<[u8]>>,
    /// Whether each count is above 0. Checks read only these bits, which fit in the processor's
    /// cache.
    bits: Box<[AtomicU8]>,
}

impl Hints {
    pub fn new() -> Self {
        Self {
            counts: Mutex::new(vec![0; 1 << HINT_BITS].into()),
            bits: (0..(1 << HINT_BITS) / 8).map(|_| AtomicU8::new(0)).collect(),
        }
    }

    #[inline(always)]
    pub fn has(&self, hint: u32) -> bool {
        self.bits[hint as usize / 8].load(Relaxed) & bit(hint) != 0
    }

    pub fn count(&self, hint: u32, change: i8) {
        let mut counts = self.counts.lock();
        let count = &mut counts[hint as usize];
        if *count < u8::MAX {
            *count = count.wrapping_add_signed(change);
        }
        let bits = &self.bits[hint as usize / 8];
        match *count {
            0 => bits.fetch_and(!bit(hint), Relaxed),
            _ => bits.fetch_or(bit(hint), Relaxed),
        };
    }
}

#[inline(always)]
fn bit(hint: u32) -> u8 {
    1 << (hint % 8)
}
