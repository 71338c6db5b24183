//! What the parts of one store share.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::error::FileError;
use super::health::Health;
use crate::store::StoreError;
use crate::{Clock, clock};

pub(super) struct Config {
    /// It is absolute, and has no links.
    pub path: PathBuf,
    pub timeout: Duration,
    pub max_bytes: u64,
    /// `None` unless a test has set one.
    pub clock: Option<Clock>,
    pub health: Health,
}

impl Config {
    /// Unix time in microseconds.
    pub fn wall_time(&self) -> u64 {
        // `Clock::default` follows the system's only every 100 ms, and the processes must agree.
        let of_system = || clock::micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        self.clock.as_ref().map_or_else(of_system, Clock::unix_micros)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// One of the two files that SQLite keeps beside the database: `-wal` or `-shm`.
    pub fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    pub fn describe(&self, error: &FileError) -> String {
        format!("cannot use {}: {error}", self.path.display())
    }

    /// Notes a failure, after which a transaction has been rolled back.
    pub fn report(&self, error: &FileError) -> StoreError {
        if matches!(error, FileError::Full) {
            self.health.needs_room.store(true, Relaxed);
        }
        let error = match error.is_full() {
            true => StoreError::full(self.describe(error)),
            false => StoreError::failed(self.describe(error)).unapplied(),
        };
        self.health.fail(&error);
        error
    }
}
