//! Whether the file works, and the log of changes in that.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::store::StoreError;

/// A full file fails only some checks, so a success alone does not end a failure.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Health {
    last_failure: Mutex<Option<(StoreError, Instant)>>,
    /// Whether the rest of the file is kept for records, usage and the keys that it has.
    pub is_crowded: AtomicBool,
    /// Whether the write-ahead log has reached the file's cap.
    pub is_log_full: AtomicBool,
    /// Whether a write has found the disk full. A log that starts anew needs no more room.
    pub needs_room: AtomicBool,
}

impl Health {
    pub fn get(&self) -> Result<(), StoreError> {
        self.last_failure.lock().as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    pub fn fail(&self, error: &StoreError) {
        if self.last_failure.lock().replace((error.clone(), Instant::now())).is_none() {
            tracing::error!("{error}; the failure policy applies");
        }
    }

    /// Call this after the file has worked.
    pub fn recover(&self, path: &Path) {
        if self.last_failure.lock().take_if(|(_, at)| at.elapsed() >= QUIET).is_some() {
            tracing::info!("{} works again", path.display());
        }
    }
}
