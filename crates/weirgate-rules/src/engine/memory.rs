//! The memory store, with the state file that it needs.

use std::fs::DirBuilder;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use crate::config::{Config, Purpose, STATE_FILE_ADVICE, Settings, StateFile};
use crate::rules::Rule;
use anyhow::{Result, anyhow};
use weirgate::MemoryStore;
use weirgate::store::{MemoryStoreBuilder, StoreError};

/// How long a shutdown may take beyond `drain_timeout`.
const SHUTDOWN_MARGIN: Duration = Duration::from_secs(10);

pub struct Memory {
    first: MemoryStore,
    /// Opened when a reload is the first to need a state file, since an existing store cannot gain one.
    second: OnceLock<MemoryStore>,
    file: OnceLock<PathBuf>,
}

impl Memory {
    pub fn open(config: &Config) -> Result<Self> {
        let settings = &config.settings;
        let may_keep = settings.may_use_default_state_file();
        // Envoy may or may not send a long-term quota, so failing to open the file is only a warning.
        let gets_limits = config.rules.iter().any(|rule| !Rule::is_written(rule));
        let saved = match &settings.state_file {
            StateFile::At(file) => Some((builder(settings).open(file)?, file.clone())),
            _ if config.needs_default_state_file() => Some(open_default(settings)?),
            _ if may_keep && gets_limits => {
                open_default(settings).inspect_err(|cause| tracing::warn!("{cause}")).ok()
            }
            _ => None,
        };
        let (first, file) = match saved {
            Some((store, file)) => (store, file.into()),
            None => {
                // The usage record, too, knows a client by its digest.
                let records =
                    config.rules.iter().filter_map(Rule::limit).any(|it| it.records_usage);
                (
                    builder(settings).by_digest(records || settings.admin.is_some()).build(),
                    OnceLock::new(),
                )
            }
        };
        Ok(Self { first, second: OnceLock::new(), file })
    }

    /// Opens the state file if the reloaded rules are the first to need it.
    pub fn prepare_reload(&self, config: &Config, started_with: &Settings) -> Result<()> {
        let is_needed = self.file().is_none()
            && started_with.may_use_default_state_file()
            && config.rules_have_state_to_keep();
        if is_needed {
            let (store, file) = open_default(started_with)?;
            tracing::info!("the rules now have something to keep, in {}", file.display());
            _ = (self.second.set(store), self.file.set(file));
        }
        Ok(())
    }

    /// The store for a rule, which depends on whether the rule has state to keep.
    pub fn store(&self, has_state_to_keep: bool) -> &MemoryStore {
        self.second.get().filter(|_| has_state_to_keep).unwrap_or(&self.first)
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.get().map(PathBuf::as_path)
    }

    pub async fn save(&self) -> Result<(), StoreError> {
        self.store(true).save().await
    }
}

/// The JSON API finds a client by its id, which is a digest.
fn builder(settings: &Settings) -> MemoryStoreBuilder {
    let builder = MemoryStore::builder().max_keys(settings.max_keys).max_bytes(settings.max_bytes);
    builder.by_digest(settings.admin.is_some())
}

fn open_default(settings: &Settings) -> Result<(MemoryStore, PathBuf)> {
    let file = settings.default_state_file().map_err(|cause| anyhow!(cause))?;
    if let Some(folder) = file.parent() {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(folder).map_err(|cause| {
            anyhow!(
                "cannot make {} for the state file: {cause}; {STATE_FILE_ADVICE}",
                folder.display()
            )
        })?;
    }
    // If the port is free, any process that has the file locked is the previous run, which is still
    // draining.
    let is_stopping =
        settings.purpose != Purpose::Layer && TcpListener::bind(settings.listen).is_ok();
    let lock_timeout =
        if is_stopping { settings.limits.drain_timeout + SHUTDOWN_MARGIN } else { Duration::ZERO };
    match builder(settings).save_long_term_only(true).lock_timeout(lock_timeout).open(&file) {
        Ok(store) => Ok((store, file)),
        Err(cause) => Err(anyhow!("{cause}; {STATE_FILE_ADVICE}")),
    }
}
