//! Counters in this process, spread over 1,024 locked shards.
//!
//! A counter and its id take 32 bytes. Only a sliding window with several entries, or several held
//! slots, take more on the heap. A store at its cap ranks the counters of each shard, so that an
//! eviction can choose across the store and lock only one shard.

mod access;
mod backend;
mod book;
mod builder;
mod cleanup;
mod counters;
mod evict;
mod id;
#[cfg(feature = "state-file")]
mod journal;
mod prefetch;
mod ranking;
mod shard;
#[cfg(feature = "state-file")]
mod state_file;
mod table;
mod task;
mod together;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::access::Access;
#[cfg(test)]
pub(crate) use self::book::MemoryBook;
pub use self::builder::MemoryStoreBuilder;
pub(crate) use self::counters::Counters;
pub(crate) use self::id::Fingerprint;
use self::id::Naming;
#[cfg(feature = "state-file")]
pub(crate) use self::state_file::save_all;
pub(crate) use self::task::{CheckOf, SettleOf};
pub(crate) use self::together::{apply_all, try_check_pair};
use super::{Batch, CounterStates, INLINE, Registry, Reply, Scope, Store, StoreError};
use crate::algorithm::Operation;
use crate::{Clock, Key, Pending};

/// Counters in this process's memory. A cheap handle: clones share the counters.
///
/// Every limiter starts with a store of its own, which takes 73 KiB when it is empty. Build one
/// to change its settings, or to keep several limiters under one cap.
///
/// ```
/// use weirgate::{Limiter, MemoryStore};
///
/// let store = MemoryStore::builder().max_keys(100_000).build();
/// let users = Limiter::new("users", "100/1m".parse()?).with_store(store.clone());
/// let tenants = Limiter::new("tenants", "1000/1m".parse()?).with_store(store.clone());
///
/// assert!(users.charge("alice").and(tenants.charge("acme")).check().wait().is_allowed());
/// assert_eq!(store.keys(), 2);
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryStore {
    counters: Arc<Counters>,
    #[cfg(feature = "state-file")]
    file: Option<Arc<state_file::StateFile>>,
}

impl MemoryStore {
    /// The number of keys held. A key counts once for each quota that has charged it.
    pub fn keys(&self) -> usize {
        self.counters.table.len()
    }

    /// How many keys have been evicted at a cap before they expired.
    pub fn evictions(&self) -> u64 {
        self.counters.evictor.evictions()
    }

    /// Drops the keys that can no longer affect a decision, and gives their memory back. It locks
    /// a thousandth of the keys at a time.
    pub fn cleanup(&self) {
        self.counters.sweep();
    }

    /// Stops the cleanup in the background for good. Dropping the last handle does that too.
    pub fn stop_cleanup(&self) {
        self.counters.cleanup.stop();
    }

    /// Writes all changes so far to the state file, and completes when they are on the disk.
    /// Without a file there is nothing to do.
    pub fn save(&self) -> Pending<Result<(), StoreError>> {
        #[cfg(feature = "state-file")]
        if let Some(file) = &self.file {
            return file.save();
        }
        Pending::ready(Ok(()))
    }

    /// The result of the last write to the state file.
    ///
    /// # Errors
    ///
    /// Why the write failed, as on a full disk. Limits still apply meanwhile, and the store keeps
    /// trying.
    pub fn health(&self) -> Result<(), StoreError> {
        #[cfg(feature = "state-file")]
        if let Some(file) = &self.file {
            return file.health();
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }
}

impl Store for MemoryStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let is_by_digest = matches!(self.counters.naming, Naming::Digest);
        if batch.resets_by_digest() && !is_by_digest {
            let cause =
                "this store finds counters by their keys; build it `by_digest`, or give the key";
            return Reply::ready(Err(StoreError::invalid(cause)));
        }
        let mut states = CounterStates(SmallVec::new());
        let mut is_refused = false;
        for group in batch.groups() {
            let is_first = group.start == 0;
            let mut accesses: SmallVec<[Access<'_, _>; INLINE]> = SmallVec::new();
            for entry in batch.entries_at(group) {
                let key = self.counters.fingerprint(&entry.key);
                let operation = if is_refused { Operation::Peek(0) } else { entry.operation };
                accesses.push(Access::new(
                    &self.counters,
                    &entry.named,
                    key,
                    (operation, entry.term),
                ));
            }
            apply_all(&accesses, |_, state, mark| states.0.push((state, mark)));
            is_refused |= is_first && states.is_refusal();
        }
        Reply::ready(Ok(states))
    }

    fn scope(&self, _: &Key) -> Scope {
        Scope::of(&*self.counters)
    }

    fn clock(&self) -> Clock {
        self.counters.clock().clone()
    }

    fn registry(&self) -> Registry {
        Registry::new(self.counters.cache().clone(), Arc::new(self.clone()))
    }
}

/// A registry of its own in this process's memory, for a store that keeps none.
impl Default for Registry {
    fn default() -> Self {
        MemoryStore::new().registry()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("keys", &self.keys()).finish_non_exhaustive()
    }
}
