//! Compact storage for a log's entries, oldest first. An entry takes one word, or two if it has
//! many units.

/// Every time fits in this many bits, as it must to be exact in Lua.
pub(crate) const TIME_BITS: u32 = 53;
const RECENT_WORDS: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct LogEntry {
    /// When the units stop counting.
    pub ends: u64,
    pub units: u64,
}

/// A word holds the end time in its low bits and the units in its high bits. If the high bits are
/// 0, the units are in the next word.
///
/// New words gather in `recent`, and move to `earlier` together. So a short log needs no second
/// allocation, and few checks of a long one wait for memory that is not in the cache.
#[derive(Clone, Debug, Default)]
pub(super) struct LogEntries {
    earlier: Vec<u64>,
    /// The number of words at the start of `earlier` that have been popped.
    dropped: u16,
    recent: [u64; RECENT_WORDS],
    recent_words: u8,
    len: u16,
}

impl LogEntries {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.earlier.capacity() * size_of::<u64>()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = LogEntry> {
        let mut earlier = &self.earlier[self.dropped.into()..];
        let mut recent = &self.recent[..self.recent_words.into()];
        std::iter::from_fn(move || take_entry(&mut earlier).or_else(|| take_entry(&mut recent)))
    }

    pub fn pop_front(&mut self) -> Option<LogEntry> {
        let entry = self.iter().next()?;
        let words = if fits_one_word(entry.units) { 1 } else { 2 };
        if usize::from(self.dropped) < self.earlier.len() {
            self.dropped += u16::from(words);
        } else {
            self.recent.copy_within(usize::from(words).., 0);
            self.recent_words -= words;
        }
        self.len -= 1;
        Some(entry)
    }

    #[inline(always)]
    pub fn push_back(&mut self, LogEntry { ends, units }: LogEntry) {
        self.len += 1;
        if fits_one_word(units) {
            self.push_words([units << TIME_BITS | ends]);
        } else {
            self.push_words([ends, units]);
        }
    }

    #[inline(always)]
    fn push_words<const N: usize>(&mut self, words: [u64; N]) {
        if usize::from(self.recent_words) + N > RECENT_WORDS {
            self.move_recent();
        }
        self.recent[self.recent_words.into()..][..N].copy_from_slice(&words);
        self.recent_words += N as u8;
    }

    #[inline(never)]
    fn move_recent(&mut self) {
        // Remove the popped words first, or growing the vector would copy them too.
        if self.earlier.len() + RECENT_WORDS > self.earlier.capacity() {
            self.earlier.drain(..usize::from(std::mem::take(&mut self.dropped)));
            // A quarter of spare capacity keeps this rare. Small logs grow faster, to reallocate
            // less.
            let len = self.earlier.len();
            let spare = if len < 64 { 3 * len.max(RECENT_WORDS) } else { len / 4 };
            self.earlier.reserve_exact(RECENT_WORDS + spare);
        }
        self.earlier.extend_from_slice(&self.recent[..self.recent_words.into()]);
        self.recent_words = 0;
    }
}

#[inline(always)]
fn fits_one_word(units: u64) -> bool {
    (1..1 << (64 - TIME_BITS)).contains(&units)
}

#[inline]
fn take_entry(words: &mut &[u64]) -> Option<LogEntry> {
    let word = *words.split_off_first()?;
    let units = if word >> TIME_BITS == 0 { *words.split_off_first()? } else { word >> TIME_BITS };
    Some(LogEntry { ends: word & ((1 << TIME_BITS) - 1), units })
}
