//! Configuring and opening a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::health::Health;
use super::link::Link;
use super::store::FileStore;
use crate::store::timeout::check_timeout;
use crate::{Clock, Error};

const MIN_BYTES: u64 = 1 << 20;

impl FileStore {
    /// Opens the file with the default settings, and makes it if there is none.
    ///
    /// # Errors
    ///
    /// As for [`FileStoreBuilder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(path)
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> FileStoreBuilder {
        FileStoreBuilder { timeout: Duration::from_secs(2), max_bytes: 1 << 30, clock: None }
    }
}

/// The settings of a [`FileStore`].
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("limits.db");
/// let store = weirgate::FileStore::builder().max_bytes(64 << 20).open(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileStoreBuilder {
    timeout: Duration,
    max_bytes: u64,
    clock: Option<Clock>,
}

impl FileStoreBuilder {
    /// Sets how long a check may wait for the file's lock: 2 s by default. Only a process that is stopped keeps
    /// it that long. The limiter's [failure policy](crate::OnStoreFailure) then applies, until the lock is free.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Caps the file's size: 1 GiB by default, and at least 1 MiB. Past three quarters of it, each process
    /// counts new keys by itself. The rest is for the keys in the file, and for bans, overrides and usage.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes: max_bytes.max(MIN_BYTES), ..self }
    }

    /// Reads the time from a [`ManualClock`](crate::ManualClock) in place of the system's, for tests.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: Some(clock.into()), ..self }
    }

    /// Opens the file, and makes it if there is none. Its folder must exist.
    ///
    /// # Errors
    ///
    /// If the file or its folder cannot be written, the disk is full, or the file is another program's. The
    /// file is then left as it is.
    pub fn open(self, path: impl AsRef<Path>) -> Result<FileStore, Error> {
        self.validate(&path)?;
        self.open_lazily(path)
    }

    /// Returns the errors that [`open`](Self::open) would, and keeps nothing open.
    #[doc(hidden)]
    pub fn validate(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let config = self.config(path.as_ref())?;
        let tried = Link::new(config.clone()).run(|_| Ok(()));
        tried.map_err(|error| Error::new(config.describe(&error)))
    }

    /// Does not wait for the file. Its errors are then failures of the store.
    #[doc(hidden)]
    pub fn open_lazily(self, path: impl AsRef<Path>) -> Result<FileStore, Error> {
        FileStore::start(self.config(path.as_ref())?)
            .map_err(|cause| Error::new(format!("cannot start the shared file's threads: {cause}")))
    }

    fn config(&self, path: &Path) -> Result<Arc<Config>, Error> {
        let Self { timeout, max_bytes, clock } = self.clone();
        let timeout = check_timeout(timeout)?;
        let unusable = |cause| Error::new(format!("cannot use {}: {cause}", path.display()));
        let path = resolve(path).map_err(unusable)?;
        Ok(Arc::new(Config { path, timeout, max_bytes, clock, health: Health::default() }))
    }
}

/// The path without links, so that it holds after a change of the working folder, or of a deployment's link.
fn resolve(path: &Path) -> Result<PathBuf, String> {
    match path.canonicalize() {
        Ok(found) if found.is_dir() => return Err("it is a folder; name a file in it".into()),
        Ok(found) => return Ok(found),
        Err(_) => {}
    }
    let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or("it names no file")?;
    let folder =
        folder.canonicalize().map_err(|cause| format!("its folder cannot be found: {cause}"))?;
    // A link to a file that is yet to be made.
    match path.read_link() {
        Ok(target) if !folder.join(&target).is_symlink() => resolve(&folder.join(target)),
        _ => Ok(folder.join(name)),
    }
}
