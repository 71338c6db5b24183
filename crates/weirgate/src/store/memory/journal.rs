//! Which counters have changed since they were last saved.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::id::Id;
use super::table::SHARDS;
use crate::Quota;
use crate::algorithm::{Class, StoredCounter};

/// The most ids for each shard. More than this pile up only while the disk hangs.
const MAX_IDS: usize = 4096;

pub(super) struct Journal {
    shards: Box<[Mutex<Vec<Id>>]>,
    /// Whether some changes were not recorded, so that everything must be saved.
    has_gaps: AtomicBool,
    is_long_term_only: bool,
}

impl Journal {
    pub fn new(is_long_term_only: bool) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, has_gaps: false.into(), is_long_term_only }
    }

    /// Concurrency slots are never saved, since their requests end with the process.
    #[inline(always)]
    pub fn keeps_quota(&self, quota: &Quota) -> bool {
        if self.is_long_term_only { quota.is_long_term() } else { !quota.is_concurrency() }
    }

    /// Like [`keeps_quota`](Self::keeps_quota), for a counter whose quota is not known.
    pub fn keeps(&self, stored: &StoredCounter) -> bool {
        Class::of(stored) != Class::Concurrency
            && !(self.is_long_term_only && stored.is_short_term())
    }

    #[inline(never)]
    pub fn record(&self, shard: usize, id: Id) {
        let mut ids = self.shards[shard].lock();
        if ids.last() == Some(&id) {
            return;
        }
        ids.push(id);
        if ids.len() == MAX_IDS {
            ids.sort_unstable();
            ids.dedup();
            if ids.len() > MAX_IDS / 2 {
                ids.clear();
                self.has_gaps.store(true, Relaxed);
            }
        }
    }

    /// Moves a shard's changed ids into `ids`, without duplicates.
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
