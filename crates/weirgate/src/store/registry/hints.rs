//! Which keys a book may have a record of. Most checks need look no further.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

use super::record::HINT_BITS;

pub(super) struct Hints {
    /// How many records have each hint. One that has reached its most stays there, which costs only time.
    counts: Mutex<Box<[u8]>>,
    /// Whether any has. Checks read only these, which are few enough to stay in the processor's cache.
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
