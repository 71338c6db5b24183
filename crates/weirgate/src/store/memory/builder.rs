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
#[derive(Clone, Debug)]
#[must_use]
pub struct MemoryStoreBuilder {
    max_keys: Option<usize>,
    max_bytes: Option<usize>,
    cleanup_interval: Option<Duration>,
    clock: Clock,
    by_digest: bool,
}

impl MemoryStoreBuilder {
    pub(super) fn new() -> Self {
        Self {
            max_keys: None,
            max_bytes: None,
            cleanup_interval: Some(Duration::from_secs(10)),
            clock: Clock::default(),
            by_digest: false,
        }
    }

    /// The most keys to hold: 1,000,000 by default, and at least 1.
    ///
    /// At the cap a new key replaces one that no longer matters, or else the one that has used the
    /// smallest share of its quota. Exhausted keys go last, and among them those being refused.
    /// Above 8,192 keys the store looks them over in turn, so that order follows the time with a lag.
    ///
    /// Calendar quotas keep up to three quarters of a full store. Past that share, those with the
    /// fewest units go. Places in flight are never dropped, and bans and overrides have caps of their own.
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

    /// Whether counters are kept by their keys' digests, so that [`Key::from_digest`](crate::Key::from_digest)
    /// finds them. It is off by default, since it makes a check several times slower.
    pub fn by_digest(self, by_digest: bool) -> Self {
        Self { by_digest, ..self }
    }

    /// Makes the store.
    pub fn build(self) -> MemoryStore {
        MemoryStore {
            counters: Arc::new(self.counters()),
            #[cfg(feature = "state-file")]
            file: None,
        }
    }

    /// Makes a store that keeps its counters, bans and overrides in a file, and fills it from there. The
    /// file is made if there is none. It has no keys, since the store is [by digest](Self::by_digest).
    ///
    /// Checks never wait for the disk, and a crash loses up to a second of them. Nothing is lost if the
    /// last handle is dropped, or you call [`save`](MemoryStore::save) last. Time goes on while no
    /// process has the file.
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
    /// If the file is damaged, is not ours, or is open in another store. It is then left as it is.
    #[cfg(feature = "state-file")]
    pub fn open(self, state_file: impl AsRef<Path>) -> Result<MemoryStore, crate::Error> {
        let mut counters = self.by_digest(true).counters();
        counters.journal = Some(Journal::new());
        let counters = Arc::new(counters);
        let file = StateFile::open(state_file.as_ref(), counters.clone())?;
        Ok(MemoryStore { counters, file: Some(file) })
    }

    fn counters(self) -> Counters {
        let usual_bytes = if self.max_keys.is_some() { usize::MAX } else { DEFAULT_MAX_BYTES };
        let caps = Caps {
            max_keys: self.max_keys.unwrap_or(DEFAULT_MAX_KEYS),
            max_bytes: self.max_bytes.unwrap_or(usual_bytes),
        };
        Counters::new(self.clock, caps, self.cleanup_interval, self.by_digest)
    }
}
