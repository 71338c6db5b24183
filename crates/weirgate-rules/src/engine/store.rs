//! The store that every rule counts in.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weirgate::store::{Store as _, StoreError};
use weirgate::{Limiter, Registry};

use super::memory::Memory;
use super::monitor::Monitor;
use crate::config::{Config, SharedStore, SharedStoreSettings};

pub struct Store {
    /// The store, unless there is a shared one. Then the policy `local` counts here during a failure.
    pub memory: Memory,
    pub registry: Registry,
    /// The shared store, for calls that are no client's and so stay out of the metrics.
    pub unmeasured: Option<Arc<dyn weirgate::store::Store>>,
    shared: Option<SharedStore>,
    spool_folder: Option<PathBuf>,
}

impl Store {
    pub fn open(config: &Config, monitor: &dyn Monitor) -> anyhow::Result<Self> {
        let settings = &config.settings;
        settings.store.iter().try_for_each(SharedStoreSettings::verify)?;
        let shared = settings.store.as_ref().map(SharedStoreSettings::open).transpose()?;
        let unmeasured = shared.as_ref().map(|it| it.store.clone());
        let shared =
            shared.map(|it| SharedStore { store: monitor.instrument_store(it.store), ..it });
        let memory = Memory::open(config)?;
        let in_memory = || memory.store(false).registry();
        let registry = shared.as_ref().map_or_else(in_memory, |it| it.store.registry());
        let spool_folder = shared.as_ref().and_then(|it| settings.spool_folder(&it.name));
        Ok(Self { registry, memory, unmeasured, shared, spool_folder })
    }

    /// Takes over the usage that instances have left behind during an outage, and keeps ours in the same way.
    pub(super) fn tend_spool(&self) {
        self.spool_folder.iter().for_each(|folder| self.registry.usage().spool_to(folder));
    }

    /// Waits for the bans and overrides to load from a shared store, for as long as loading makes progress.
    pub async fn await_registry(&self) {
        const TIMEOUT: Duration = Duration::from_secs(2);
        let known = || {
            self.registry.override_count()
                + self.registry.ban_count()
                + self.registry.account_record_count()
        };
        let mut synced = self.registry.sync();
        loop {
            let before = known();
            if tokio::time::timeout(TIMEOUT, &mut synced).await.is_ok() {
                return;
            }
            if known() == before {
                return tracing::warn!(
                    "starting without the bans and overrides, which are slow to come"
                );
            }
        }
    }

    pub fn attach(&self, limiter: Limiter, has_state_to_keep: bool) -> Limiter {
        let memory = self.memory.store(has_state_to_keep).clone();
        match &self.shared {
            Some(shared) => limiter.with_store(shared.store.clone()).with_local_store(memory),
            None => limiter.with_store(memory),
        }
    }

    /// The registry of the rules that have state to keep. It is `registry`, unless a reload has opened a state
    /// file.
    pub fn lasting_registry(&self) -> Registry {
        if self.is_shared() { self.registry.clone() } else { self.memory.store(true).registry() }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn health(&self) -> Result<(), StoreError> {
        self.shared.as_ref().map_or(Ok(()), |shared| (shared.health)())
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.shared.as_ref().map_or("memory", |shared| &shared.name))
    }
}
