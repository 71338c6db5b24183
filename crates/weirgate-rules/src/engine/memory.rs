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

/// What the last steps of a stop may take, after `drain_timeout`.
const SHUTDOWN_MARGIN: Duration = Duration::from_secs(10);

pub struct Memory {
    first: MemoryStore,
    /// For the rules of a reload that is the first to need a state file. A store cannot gain one.
    second: OnceLock<MemoryStore>,
    file: OnceLock<PathBuf>,
}

impl Memory {
    pub fn open(config: &Config) -> Result<Self> {
        let settings = &config.settings;
        let may_keep = settings.may_use_default_state_file();
        // Envoy may send a long-term quota, or never send one. So a file is welcome, and not needed.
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
            None => (builder(settings).build(), OnceLock::new()),
        };
        Ok(Self { first, second: OnceLock::new(), file })
    }

    /// Opens the state file, if only the rules of this reload need it.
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

    /// The store of the rules that have something to keep, or of the others.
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
    // If the port is free, whoever has the file is our own last run, and is finishing its requests.
    let is_stopping =
        settings.purpose != Purpose::Layer && TcpListener::bind(settings.listen).is_ok();
    let lock_timeout =
        if is_stopping { settings.limits.drain_timeout + SHUTDOWN_MARGIN } else { Duration::ZERO };
    match builder(settings).save_long_term_only(true).lock_timeout(lock_timeout).open(&file) {
        Ok(store) => Ok((store, file)),
        Err(cause) => Err(anyhow!("{cause}; {STATE_FILE_ADVICE}")),
    }
}
