mod cleanup;
mod evict;
mod prefetch;
mod shard;
mod table;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::table::Table;
use super::{Batch, Reply, Rule, Scope, Store};
use crate::algorithm::Reading;
use crate::{Clock, Key};

/// Counters in this process's memory. A cheap handle: clones share the counters.
///
/// Every limiter starts with a store of its own, which takes 82 KiB when it is empty. Build one
/// to change its settings, or to share it between limiters so that they are charged together
/// atomically.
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
pub struct MemoryStore(Arc<Table>);

impl MemoryStore {
    /// A store with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> MemoryStoreBuilder {
        MemoryStoreBuilder {
            max_keys: 1_000_000,
            cleanup_interval: Some(Duration::from_secs(10)),
            clock: Clock::default(),
        }
    }

    /// The number of keys held. A key counts once for each quota that has charged it.
    pub fn keys(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    /// How many keys have been dropped at the cap while they still mattered.
    pub fn evictions(&self) -> u64 {
        self.0.evictions.load(Relaxed)
    }

    /// Drops the keys that can no longer affect a decision, and gives their memory back. It locks
    /// a thousandth of the keys at a time.
    pub fn cleanup(&self) {
        self.0.sweep_all();
    }

    /// Stops the cleanup in the background for good. Dropping the last handle does that too.
    pub fn stop_cleanup(&self) {
        self.0.cleanup.stop();
    }

    /// What `apply` does for a check of one entry, without building a batch.
    #[inline(always)]
    pub(crate) fn check(&self, rule: &Rule, key: &Key, cost: u64) -> Reading {
        self.0.check(rule, shard::Id::new(rule, key, self.0.hashing), cost)
    }
}

impl Store for MemoryStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        Reply::ready(Ok(self.0.apply(&batch)))
    }

    fn scope(&self, _: &Key) -> Scope {
        Scope::of(&*self.0)
    }

    fn clock(&self) -> Clock {
        self.0.clock.clone()
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("keys", &self.keys()).finish_non_exhaustive()
    }
}

/// The settings of a [`MemoryStore`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MemoryStoreBuilder {
    max_keys: usize,
    cleanup_interval: Option<Duration>,
    clock: Clock,
}

impl MemoryStoreBuilder {
    /// The most keys to hold: 1,000,000 by default, and at least 1.
    ///
    /// At the cap a new key replaces one that no longer matters, or else the one that has used the
    /// smallest share of its quota. Exhausted keys go last, and among them those being refused.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: max_keys.max(1), ..self }
    }

    /// How often a background thread runs [`MemoryStore::cleanup`]: every 10 s by default, and at
    /// most every millisecond. `None` leaves it to you.
    pub fn cleanup_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        let cleanup_interval = interval.into().map(|every| every.max(Duration::from_millis(1)));
        Self { cleanup_interval, ..self }
    }

    /// Reads the time from a [`ManualClock`](crate::ManualClock), for tests and simulations. The
    /// store then hashes without a secret, so that even its evictions are the same in every run.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Makes the store.
    pub fn build(self) -> MemoryStore {
        MemoryStore(Arc::new(Table::new(self.clock, self.max_keys, self.cleanup_interval)))
    }
}
