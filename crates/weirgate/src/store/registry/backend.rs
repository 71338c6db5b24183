//! Where a registry's changes go.

use std::time::Duration;

use super::cache::Change;
use super::items::Loss;
use crate::store::{NamedQuota, StoreError, UsageRecord};
use crate::{Key, Pending};

/// Stores changes, and keeps the [`RegistryCache`](super::cache::RegistryCache) up to date.
pub(crate) trait Backend: Send + Sync {
    /// When this completes, the cache shows the change.
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>>;

    fn usage(&self) -> UsageRecord;

    /// The keys that may have use on a calendar quota's counters, and whether that is sure.
    fn counted(&self, named: &NamedQuota) -> Pending<Result<(Vec<Key>, bool), StoreError>>;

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
