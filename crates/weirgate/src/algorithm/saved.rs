//! The encoding of a counter in a state file.
//!
//! All numbers are little-endian: the number of entries (2 bytes), the eviction hint (2), and then
//! each entry's end (8) and value (8). A counter with no entries has been removed.

use std::num::NonZeroU16;

use smallvec::SmallVec;

use super::entries::LogEntry;
use super::stored::StoredCounter;

pub(crate) fn write(stored: Option<&StoredCounter>, bytes: &mut Vec<u8>) {
    let entries = || stored.into_iter().flat_map(StoredCounter::entries);
    bytes.extend((entries().count() as u16).to_le_bytes());
    bytes.extend(stored.map_or(NonZeroU16::MAX, StoredCounter::hint).get().to_le_bytes());
    for LogEntry { ends, units } in entries() {
        bytes.extend(ends.to_le_bytes());
        bytes.extend(units.to_le_bytes());
    }
}

/// Reads a counter from the start of `bytes`, without the entries that have expired by `now`.
/// Adding `shift` converts the saved times to the clock of `now`.
pub(crate) fn read(bytes: &mut &[u8], shift: i64, now: u64) -> Option<StoredCounter> {
    let count = u16::from_le_bytes(take(bytes)?);
    let hint = NonZeroU16::new(u16::from_le_bytes(take(bytes)?))?;
    let mut entries: SmallVec<[LogEntry; 8]> = SmallVec::new();
    for _ in 0..count {
        let ends = u64::from_le_bytes(take(bytes)?).saturating_add_signed(shift);
        let units = u64::from_le_bytes(take(bytes)?);
        if !StoredCounter::can_hold(ends, units) {
            return None;
        }
        if ends > now {
            entries.push(LogEntry { ends, units });
        }
    }
    if entries.is_empty() {
        return Some(StoredCounter::default());
    }
    let mut stored = StoredCounter::from_entries(&entries, 0)?;
    stored.set_hint(hint);
    stored.mark_as_long_term();
    Some(stored)
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
