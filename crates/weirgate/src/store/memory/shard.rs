//! The counters behind one lock.

use hashbrown::HashTable;

use super::id::Id;
use crate::algorithm::StoredCounter;

/// A shard's table is shrunk when it takes more than this per counter, plus `TABLE_BASE_BYTES`.
pub(super) const TABLE_BYTES_PER_COUNTER: usize = 96;
/// The size of a table of 8 slots.
pub(super) const TABLE_BASE_BYTES: usize = 288;

#[repr(align(32))]
pub(super) struct Slot {
    pub id: Id,
    pub stored: StoredCounter,
}

pub(super) struct Shard {
    pub slots: HashTable<Slot>,
    /// The latest time that this shard has seen, so that its time never goes back.
    pub latest: u64,
    /// No counter in this shard expires before this time.
    pub soonest: u64,
    /// The generation of new counters. It advances whenever a live counter may have been removed.
    pub generation: u16,
    /// A part of the last hash that was found, and its bucket. This saves a lookup in a flood from
    /// one client, and when a batch first reads a counter and then updates it.
    last_hash: u16,
    last_bucket: u32,
}

impl Shard {
    pub fn new() -> Self {
        Self {
            slots: HashTable::new(),
            latest: 0,
            soonest: u64::MAX,
            generation: 0,
            last_hash: 0,
            last_bucket: 0,
        }
    }

    #[inline(always)]
    pub fn find(&mut self, hash: u64, id: Id) -> Option<&mut StoredCounter> {
        let is_wanted = |slot: &Slot| slot.id == id;
        let mut bucket = self.last_bucket as usize;
        let is_repeat =
            self.last_hash == hash as u16 && self.slots.get_bucket(bucket).is_some_and(is_wanted);
        if !is_repeat {
            bucket = self.slots.find_bucket_index(hash, is_wanted)?;
            self.last_hash = hash as u16;
            self.last_bucket = bucket as u32;
        }
        Some(&mut self.slots.get_bucket_mut(bucket)?.stored)
    }

    /// Whether the next insertion would make the table grow.
    pub fn is_full(&self) -> bool {
        self.slots.len() == self.slots.capacity()
    }

    pub fn is_sparse(&self) -> bool {
        self.slots.allocation_size() > self.slots.len() * TABLE_BYTES_PER_COUNTER + TABLE_BASE_BYTES
    }

    /// Moves the counters to a table with room for an eighth more, plus `extra`.
    ///
    /// The tombstones of removed counters take room too, so hashbrown's own growth would double a
    /// table that is only half full.
    pub fn resize(&mut self, extra: usize, hash: impl Fn(Id) -> u64) {
        let len = self.slots.len();
        let old =
            std::mem::replace(&mut self.slots, HashTable::with_capacity(len + len / 8 + extra));
        for slot in old {
            self.slots.insert_unique(hash(slot.id), slot, |slot| hash(slot.id));
        }
    }

    pub fn next_generation(&mut self) {
        self.generation = (self.generation + 1) % StoredCounter::GENERATIONS;
    }
}
