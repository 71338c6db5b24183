//! Where a registry's changes go.

use std::time::Duration;

use super::cache::Change;
use super::items::Loss;
use crate::Pending;
use crate::store::StoreError;

/// Stores changes, and keeps the [`RegistryCache`](super::cache::RegistryCache) up to date.
pub(crate) trait Backend: Send + Sync {
    /// When this completes, the cache shows the change.
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>>;

    /// When this completes, the cache shows all that was stored before the call.
    fn sync(&self) -> Pending<Result<(), StoreError>> {
        Pending::ready(Ok(()))
    }

    /// How long the first checks wait for a [`sync`](Self::sync). `None` if the cache is complete
    /// from the start.
    fn first_sync_timeout(&self) -> Option<Duration> {
        None
    }

    fn health(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn loss(&self) -> Option<Loss> {
        None
    }

    fn dismiss_loss(&self) -> Pending<Result<(), StoreError>> {
        Pending::ready(Ok(()))
    }
}
