//! The store's handle.

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::backend::{FileBackend, Tasks};
use super::checks::Checks;
use super::config::Config;
use super::counters;
use super::upkeep::Upkeep;
use crate::store::registry::RegistryCache;
use crate::store::{Batch, Registry, Reply, Scope, Store, StoreError};
use crate::{Clock, Key, Pending};

/// A store in a file, so that the processes of one host share one exact limit with no server. It is cheap to
/// clone.
///
/// ```
/// use weirgate::{FileStore, Limiter};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("limits.db");
/// let one = Limiter::new("api", "1/1m".parse()?).with_store(FileStore::open(&path)?);
/// let other = Limiter::new("api", "1/1m".parse()?).with_store(FileStore::open(&path)?);
///
/// assert!(one.check("alice").wait().is_allowed());
/// assert!(!other.check("alice").wait().is_allowed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The file is an SQLite database, and must be on a local disk. A process that is killed loses nothing that it
/// has been told, and a power cut loses about the last second. A check writes to the file on the caller's
/// thread, unless it would have to wait for another one.
#[derive(Clone)]
pub struct FileStore(Arc<Shared>);

struct Shared {
    checks: Checks,
    tasks: Tasks,
    registry: Registry,
    clock: Clock,
}

impl FileStore {
    pub(super) fn start(config: Arc<Config>) -> io::Result<Self> {
        let clock = config.clock.clone().unwrap_or_default();
        let cache = Arc::new(RegistryCache::new(clock.clone()));
        let checks = Checks::start(config.clone())?;
        let tasks = Tasks { config, sender: Upkeep::start(checks.link.clone(), cache.clone())? };
        let backend =
            FileBackend { tasks: tasks.clone(), cache: cache.clone(), usage: OnceLock::new() };
        let registry = Registry::new(cache, Arc::new(backend));
        Ok(Self(Arc::new(Shared { checks, tasks, registry, clock })))
    }

    /// Reports the file's last known state.
    ///
    /// # Errors
    ///
    /// If the file has failed or been [full](StoreError::is_full) in the last two seconds.
    pub fn health(&self) -> Result<(), StoreError> {
        self.0.tasks.config.health.get()
    }

    /// Deletes all counters of the limiters of this name, and returns how many.
    #[doc(hidden)]
    pub fn clear(&self, limiter: &str) -> Pending<Result<usize, StoreError>> {
        let limiter = limiter.to_owned();
        self.0.tasks.query(move |connection| counters::clear(connection, &limiter))
    }
}

impl Store for FileStore {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.checks.apply(batch)
    }

    fn scope(&self, _: &Key) -> Scope {
        Scope::of(&*self.0)
    }

    fn clock(&self) -> Clock {
        self.0.clock.clone()
    }

    fn registry(&self) -> Registry {
        self.0.registry.clone()
    }
}

/// Shows the file's path.
impl fmt::Display for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.tasks.config.path.display().fmt(f)
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileStore({self})")
    }
}
