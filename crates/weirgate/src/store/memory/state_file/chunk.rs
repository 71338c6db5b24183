//! Counters are saved many at a time, since a row for each would rewrite most of the file each second.
//!
//! A chunk starts with what to add to its times to get Unix time (8 bytes). Then each counter has its
//! id (16 bytes), and its [saved](crate::algorithm::saved) form. Numbers are little-endian.

use crate::Clock;
use crate::algorithm::{StoredCounter, saved};
use crate::store::memory::id::Id;

/// A chunk of this size takes no more counters. redb rounds a large value up to a power of two.
const MAX_CHUNK_BYTES: usize = 120 << 10;
/// The saved size of a counter with one entry.
pub(super) const USUAL_BYTES: usize = 36;

fn unix_offset(clock: &Clock) -> i64 {
    let now = clock.micros();
    clock.to_unix(now).wrapping_sub(now).cast_signed()
}

pub(super) struct Chunks {
    unix_offset: i64,
    pub all: Vec<Vec<u8>>,
}

impl Chunks {
    pub fn new(clock: &Clock) -> Self {
        Self { unix_offset: unix_offset(clock), all: Vec::new() }
    }

    /// `stored` is `None` for a counter that has been removed.
    pub fn add(&mut self, id: Id, stored: Option<&StoredCounter>) {
        if self.all.last().is_none_or(|chunk| chunk.len() >= MAX_CHUNK_BYTES) {
            self.all.push(self.unix_offset.to_le_bytes().into());
        }
        if let Some(chunk) = self.all.last_mut() {
            chunk.extend(id.0.to_le_bytes());
            saved::write(stored, chunk);
        }
    }
}

/// Calls `each` with every counter in a chunk, without expired entries. `None` if the chunk is
/// malformed.
pub(super) fn read(
    mut bytes: &[u8],
    clock: &Clock,
    mut each: impl FnMut(Id, StoredCounter),
) -> Option<()> {
    let shift = i64::from_le_bytes(saved::take(&mut bytes)?).checked_sub(unix_offset(clock))?;
    let now = clock.micros();
    while !bytes.is_empty() {
        let id = Id(u128::from_le_bytes(saved::take(&mut bytes)?));
        each(id, saved::read(&mut bytes, shift, now)?);
    }
    Some(())
}
