//! Where a registry's changes go.

use std::sync::{Arc, Once};

use super::Loss;
use super::cache::{Change, RegistryCache};
use crate::Pending;
use crate::store::StoreError;

/// Makes changes last, and keeps the [`RegistryCache`] up to date.
pub(crate) trait Backend: Send + Sync {
    /// When it answers, the books show the change.
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>>;

    /// When it answers, the books show all that was stored before the call.
    fn sync(&self) -> Pending<Result<(), StoreError>> {
        Pending::ready(Ok(()))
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

/// For a store that has no registry. It keeps the bans that keys earn in this process.
pub(super) struct StandIn(pub Arc<RegistryCache>);

const NO_REGISTRY: &str = "it keeps no bans or overrides; use MemoryStore or RedisStore, or pass on \
    the `Store::registry` of one that it wraps";

impl Backend for StandIn {
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>> {
        static LOGGED: Once = Once::new();
        match change {
            Change::Put(..) | Change::Pause(..) => {
                return Pending::ready(Err(StoreError::failed(NO_REGISTRY)));
            }
            Change::Offend(_) => LOGGED.call_once(|| {
                tracing::error!(
                    "a ban holds only in this process, because of its store: {NO_REGISTRY}"
                );
            }),
            Change::Remove(..) => {}
        }
        self.0.sweep();
        Pending::ready(self.0.apply(change))
    }

    fn health(&self) -> Result<(), StoreError> {
        Err(StoreError::failed(NO_REGISTRY))
    }
}
