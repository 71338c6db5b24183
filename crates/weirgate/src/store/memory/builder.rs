//! A memory store's settings.

#[cfg(feature = "state-file")]
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::MemoryStore;
use super::counters::Counters;
use super::evict::Caps;
#[cfg(feature = "state-file")]
use super::{journal::Journal, state_file::StateFile};
use crate::Clock;

const DEFAULT_MAX_KEYS: usize = 1_000_000;
const DEFAULT_MAX_BYTES: usize = 256 << 20;

/// The settings of a [`MemoryStore`].
///
/// ```
/// use weirgate::{Limiter, MemoryStore};
///
/// let store = MemoryStore::builder().max_keys(100_000).max_bytes(64 << 20).build();
/// let limiter = Limiter::new("api", "100/1m".parse()?).with_store(store.clone());
///
/// assert!(limiter.check("alice").wait().is_allowed());
/// assert_eq!(store.keys(), 1);
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MemoryStoreBuilder {
    caps: Caps,
    cleanup_interval: Option<Duration>,
    clock: Clock,
    by_digest: bool,
    #[cfg(feature = "state-file")]
    long_term_only: bool,
    #[cfg(feature = "state-file")]
    lock_timeout: Duration,
}

impl MemoryStore {
    /// A store with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> MemoryStoreBuilder {
        MemoryStoreBuilder {
            caps: Caps { max_keys: DEFAULT_MAX_KEYS, max_bytes: DEFAULT_MAX_BYTES },
            cleanup_interval: Some(Duration::from_secs(10)),
            clock: Clock::default(),
            by_digest: false,
            #[cfg(feature = "state-file")]
            long_term_only: false,
            #[cfg(feature = "state-file")]
            lock_timeout: Duration::ZERO,
        }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryStoreBuilder {
    /// The maximum number of keys. The default is 1,000,000, and the minimum is 1.
    ///
    /// At the cap, a new key replaces an expired key, or else the key that has used the smallest
    /// fraction of its quota. Exhausted keys are evicted last, and last of all those that are being
    /// refused. Above 8,192 keys the store scans its keys in turn, so this order lags a little.
    ///
    /// The [long-term](crate::Quota::is_long_term) quotas of keys that have a
    /// [plan](crate::Charge::plan) or an override keep up to seven eighths of a full store, so
    /// invented keys cannot push them out. Other calendar quotas keep up to three quarters of the
    /// rest. Past those shares, the counters with the fewest units are evicted. Concurrency slots
    /// are never evicted, and bans and overrides have their own caps.
    ///
    /// ```
    /// use weirgate::{Limiter, MemoryStore};
    ///
    /// let store = MemoryStore::builder().max_keys(10).build();
    /// let limiter = Limiter::new("api", "5/1h".parse()?).with_store(store.clone());
    ///
    /// assert!(limiter.charge("alice").cost(5).check().wait().is_allowed());
    /// (0..100).for_each(|client| _ = limiter.check(client).wait());
    /// assert_eq!(store.keys(), 10);
    /// // Alice has exhausted her quota, so the other keys were evicted first.
    /// assert!(!limiter.check("alice").wait().is_allowed());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { caps: Caps { max_keys: max_keys.max(1), ..self.caps }, ..self }
    }

    /// The maximum memory to use. The default is 256 MiB. At the cap, keys are evicted in the same
    /// order as for [`max_keys`](Self::max_keys), and a warning is logged.
    ///
    /// A key counts as about 100 bytes for each quota, and a sliding window as up to 8 KiB more.
    /// The store itself may take half a MiB, so a cap below 1 MiB is not exact.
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
        Self { caps: Caps { max_bytes, ..self.caps }, ..self }
    }

    /// How often a background thread runs [`MemoryStore::cleanup`]: every 10 s by default, and at
    /// most every millisecond. With `None` there is no thread, and you call `cleanup` yourself.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weirgate::{Limiter, ManualClock, MemoryStore};
    ///
    /// let clock = ManualClock::new();
    /// let store = MemoryStore::builder().clock(clock.clone()).cleanup_interval(None).build();
    /// let limiter = Limiter::new("api", "5/1m".parse()?).with_store(store.clone());
    ///
    /// assert!(limiter.check("alice").wait().is_allowed());
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(store.keys(), 1);
    /// store.cleanup();
    /// assert_eq!(store.keys(), 0);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn cleanup_interval(self, interval: impl Into<Option<Duration>>) -> Self {
        let cleanup_interval = interval.into().map(|every| every.max(Duration::from_millis(1)));
        Self { cleanup_interval, ..self }
    }

    /// Sets the store's clock, for tests and simulations. With a
    /// [`ManualClock`](crate::ManualClock) the store also hashes without a secret, so that even its
    /// evictions are repeatable.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// Whether counters are stored under their keys' digests, so that
    /// [`Key::from_digest`](crate::Key::from_digest) finds them. It is off by default, since it
    /// makes a check several times slower.
    ///
    /// ```
    /// use weirgate::{Key, Limiter, MemoryStore};
    ///
    /// let store = MemoryStore::builder().by_digest(true).build();
    /// let limiter = Limiter::new("api", "5/1h".parse()?).with_store(store);
    ///
    /// assert_eq!(limiter.check("alice").wait().remaining(), 4);
    /// let stand_in = Key::from_digest(Key::from("alice").digest());
    /// assert_eq!(limiter.check(stand_in).wait().remaining(), 3);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn by_digest(self, by_digest: bool) -> Self {
        Self { by_digest, ..self }
    }

    /// Whether a [state file](Self::open) keeps only bans, overrides and
    /// [long-term](crate::Quota::is_long_term) quotas. Checks of other quotas then cause no writes. It is
    /// off by default.
    #[cfg(feature = "state-file")]
    #[doc(hidden)]
    pub fn save_long_term_only(self, long_term_only: bool) -> Self {
        Self { long_term_only, ..self }
    }

    /// How long [`open`](Self::open) waits for a state file that is locked, for example by a
    /// process that is still stopping. By default it does not wait.
    #[cfg(feature = "state-file")]
    #[doc(hidden)]
    pub fn lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }

    /// Builds the store.
    pub fn build(self) -> MemoryStore {
        MemoryStore {
            counters: Arc::new(self.counters()),
            #[cfg(feature = "state-file")]
            file: None,
        }
    }

    /// Builds a store that saves its counters, bans and overrides in a file, and loads them from
    /// there. The file is created if it does not exist. It holds only [digests](Self::by_digest) of
    /// keys.
    ///
    /// Checks never wait for the disk, and a crash loses up to a second of them. Nothing is lost if
    /// the last handle is dropped, or you call [`save`](MemoryStore::save) last. Counters keep
    /// expiring while no process has the file open. If the file is removed while the store runs, it
    /// is recreated.
    ///
    /// ```
    /// use weirgate::{Limiter, MemoryStore};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("weirgate.state");
    /// let start = || -> Result<Limiter, weirgate::Error> {
    ///     let store = MemoryStore::builder().open(&path)?;
    ///     Ok(Limiter::new("api", "1000/1d".parse()?).with_store(store))
    /// };
    ///
    /// assert_eq!(start()?.check("alice").wait().remaining(), 999);
    /// assert_eq!(start()?.check("alice").wait().remaining(), 998);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file is damaged, is not a state file, or is open in another store. The file is then
    /// left unchanged.
    #[cfg(feature = "state-file")]
    pub fn open(self, state_file: impl AsRef<Path>) -> Result<MemoryStore, crate::Error> {
        let (journal, lock_timeout) = (Journal::new(self.long_term_only), self.lock_timeout);
        let mut counters = self.by_digest(true).counters();
        counters.journal = Some(journal);
        let counters = Arc::new(counters);
        let file = StateFile::open(state_file.as_ref(), lock_timeout, counters.clone())?;
        Ok(MemoryStore { counters, file: Some(file) })
    }

    fn counters(self) -> Counters {
        Counters::new(self.clock, self.caps, self.cleanup_interval, self.by_digest)
    }
}
