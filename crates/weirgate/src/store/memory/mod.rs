mod access;
mod cleanup;
mod counters;
mod evict;
mod id;
mod prefetch;
mod ranking;
mod shard;
mod table;
mod together;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

pub(crate) use self::access::{Access, CheckOf};
use self::counters::Counters;
use self::evict::Caps;
pub(crate) use self::together::{apply_all, try_check_pair};
use super::{Batch, INLINE, Readings, Reply, Scope, Store};
use crate::algorithm::Operation;
use crate::{Clock, Key};

const DEFAULT_MAX_KEYS: usize = 1_000_000;
const DEFAULT_MAX_BYTES: usize = 256 << 20;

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
pub struct MemoryStore(Arc<Counters>);

impl MemoryStore {
    /// A store with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> MemoryStoreBuilder {
        MemoryStoreBuilder {
            max_keys: None,
            max_bytes: None,
            cleanup_interval: Some(Duration::from_secs(10)),
            clock: Clock::default(),
        }
    }

    /// The number of keys held. A key counts once for each quota that has charged it.
    pub fn keys(&self) -> usize {
        self.0.table.len()
    }

    /// How many keys have been dropped at a cap while they still mattered.
    pub fn evictions(&self) -> u64 {
        self.0.evictor.evictions()
    }

    /// Drops the keys that can no longer affect a decision, and gives their memory back. It locks
    /// a thousandth of the keys at a time.
    pub fn cleanup(&self) {
        self.0.sweep();
    }

    /// Stops the cleanup in the background for good. Dropping the last handle does that too.
    pub fn stop_cleanup(&self) {
        self.0.cleanup.stop();
    }

    #[inline(always)]
    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.0
    }
}

impl Store for MemoryStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        let mut readings = Readings(SmallVec::new());
        let mut is_refused = false;
        for group in batch.groups() {
            let is_first = group.start == 0;
            let mut accesses: SmallVec<[Access<'_, _>; INLINE]> = SmallVec::new();
            for entry in batch.entries_at(group) {
                let key = self.0.fingerprint(&entry.key);
                let operation = if is_refused { Operation::Peek(0) } else { entry.operation };
                accesses.push(Access::new(&self.0, &entry.named, key, operation));
            }
            apply_all(&accesses, |_, reading, mark| readings.0.push((reading, mark)));
            is_refused |= is_first && readings.is_refusal();
        }
        Reply::ready(Ok(readings))
    }

    fn scope(&self, _: &Key) -> Scope {
        Scope::of(&*self.0)
    }

    fn clock(&self) -> Clock {
        self.0.table.clock.clone()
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
    max_keys: Option<usize>,
    max_bytes: Option<usize>,
    cleanup_interval: Option<Duration>,
    clock: Clock,
}

impl MemoryStoreBuilder {
    /// The most keys to hold: 1,000,000 by default, and at least 1.
    ///
    /// At the cap a new key replaces one that no longer matters, or else the one that has used the
    /// smallest share of its quota. Exhausted keys go last, and among them those being refused.
    /// Above 8,192 keys the store looks them over in turn, so that order follows the time with a lag.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys.max(1)), ..self }
    }

    /// The most memory to take. The default is 256 MiB, unless [`max_keys`](Self::max_keys) is set:
    /// then only that bounds the store. Keys go in the same order at either cap, and a warning is
    /// logged.
    ///
    /// A key counts as about 100 bytes for each quota, and a sliding window as up to 8 KiB more. The store
    /// itself may take half a MiB, so a bound below 1 MiB is not kept to the byte.
    ///
    /// ```
    /// use weirgate::{Limiter, MemoryStore};
    ///
    /// let store = MemoryStore::builder().max_bytes(2 << 20).build();
    /// let limiter = Limiter::new("api", "100/1m".parse()?).with_store(store.clone());
    ///
    /// (0..50_000).for_each(|client| _ = limiter.check(client).wait());
    /// assert!(store.keys() < 20_000);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes: Some(max_bytes), ..self }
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
        let usual_bytes = if self.max_keys.is_some() { usize::MAX } else { DEFAULT_MAX_BYTES };
        let caps = Caps {
            max_keys: self.max_keys.unwrap_or(DEFAULT_MAX_KEYS),
            max_bytes: self.max_bytes.unwrap_or(usual_bytes),
        };
        MemoryStore(Arc::new(Counters::new(self.clock, caps, self.cleanup_interval)))
    }
}
