//! Which counters have changed since they were last saved.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::id::Id;
use super::table::SHARDS;

/// For each shard. More come together only while the disk hangs.
const MOST_IDS: usize = 4096;

pub(super) struct Journal {
    shards: Box<[Mutex<Vec<Id>>]>,
    /// Whether some changes have gone unnoted, so that everything must be saved.
    has_gaps: AtomicBool,
}

impl Journal {
    pub fn new() -> Self {
        Self { shards: (0..SHARDS).map(|_| Mutex::default()).collect(), has_gaps: false.into() }
    }

    #[inline(never)]
    pub fn note(&self, shard: usize, id: Id) {
        let mut ids = self.shards[shard].lock();
        if ids.last() == Some(&id) {
            return;
        }
        ids.push(id);
        if ids.len() == MOST_IDS {
            ids.sort_unstable();
            ids.dedup();
            if ids.len() > MOST_IDS / 2 {
                ids.clear();
                self.has_gaps.store(true, Relaxed);
            }
        }
    }

    /// Replaces `ids` with those of a shard, each once.
    pub fn take(&self, shard: usize, ids: &mut Vec<Id>) {
        ids.clear();
        std::mem::swap(ids, &mut self.shards[shard].lock());
        ids.sort_unstable();
        ids.dedup();
    }

    pub fn take_gaps(&self) -> bool {
        self.has_gaps.swap(false, Relaxed)
    }
}
