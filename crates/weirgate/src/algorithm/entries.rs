//! A log's entries, oldest first, at one word each unless their units are many.

use smallvec::SmallVec;

/// Every time fits in so many bits, as it must to be exact in Lua.
pub(crate) const TIME_BITS: u32 = 53;

#[derive(Clone, Copy, Debug)]
pub(super) struct LogEntry {
    /// When the units stop counting.
    pub ends: u64,
    pub units: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct LogEntries {
    /// Each has an end, and above it the units; or 0 there, and the units in the next word.
    words: SmallVec<[u64; 4]>,
    /// The words before this one have been dropped.
    start: u16,
    len: u16,
}

impl LogEntries {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = LogEntry> {
        let mut words = self.words[self.start.into()..].iter();
        std::iter::from_fn(move || take_entry(&mut words))
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<LogEntry> {
        let mut words = self.words[self.start.into()..].iter();
        let entry = take_entry(&mut words)?;
        self.start = (self.words.len() - words.len()) as u16;
        self.len -= 1;
        Some(entry)
    }

    #[inline]
    pub fn push_back(&mut self, LogEntry { ends, units }: LogEntry) {
        let is_narrow = (1..1 << (64 - TIME_BITS)).contains(&units);
        // Growing by itself, the list would keep what it has dropped.
        if self.words.len() + usize::from(!is_narrow) >= self.words.capacity() {
            self.make_room();
        }
        self.len += 1;
        if is_narrow {
            self.words.push(units << TIME_BITS | ends);
        } else {
            self.words.extend([ends, units]);
        }
    }

    #[inline(never)]
    fn make_room(&mut self) {
        self.words.drain(..usize::from(std::mem::take(&mut self.start)));
        // Leaving a quarter free keeps this rare. Small logs grow faster, to move less often.
        let len = self.words.len();
        self.words.reserve(if len + 1 >= self.words.capacity() && len < 64 {
            3 * len
        } else {
            len / 4
        });
    }
}

#[inline]
fn take_entry(words: &mut std::slice::Iter<'_, u64>) -> Option<LogEntry> {
    let word = *words.next()?;
    let units = if word >> TIME_BITS == 0 { *words.next()? } else { word >> TIME_BITS };
    Some(LogEntry { ends: word & ((1 << TIME_BITS) - 1), units })
}
