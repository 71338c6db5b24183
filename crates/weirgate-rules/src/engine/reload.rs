//! Reloads the rules when their file or folder changes, or a file that they name. Reading and building them
//! happen on a blocking thread.
//!
//! A reload swaps the rules in one step, and the counters stay in the store.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::config::{Config, FileStamp, Folder, RulesFile, UserError};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::instance::Engine;
use super::live::Live;

/// Polling by path, unlike a file watcher, also sees renames and swapped symlinks.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A file that has stayed the same for this long is not in the middle of being written.
const DEBOUNCE: Duration = Duration::from_millis(550);
/// A poll that takes longer than this is reported.
const SLOW_POLL: Duration = Duration::from_secs(10);

/// What the rules are read from.
pub trait Source: Clone + PartialEq + Send + 'static {
    fn path(&self) -> &Path;

    fn read_again(path: &Path) -> Result<Self, UserError>;
}

impl Source for RulesFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_again(path: &Path) -> Result<Self, UserError> {
        Self::read_if_plain(path)
    }
}

impl Source for Folder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_again(path: &Path) -> Result<Self, UserError> {
        Self::read(path)
    }
}

pub async fn watch<S: Source>(
    engine: Arc<Engine>,
    file: S,
    named: Vec<FileStamp>,
    load: impl Fn(&S) -> Loaded + Send + 'static,
    hangups: Arc<Notify>,
) {
    let mut watcher = Watcher::new(engine.clone(), file, named, Box::new(load));
    loop {
        if timeout(POLL_INTERVAL, hangups.notified()).await.is_ok() && !watcher.is_requested {
            watcher.is_requested = true;
            engine.monitor.reloading_on_request(true);
        }
        let mut polling = tokio::task::spawn_blocking(move || {
            watcher.poll();
            watcher
        });
        let polled = match timeout(SLOW_POLL, &mut polling).await {
            Ok(polled) => polled,
            Err(_) => {
                report_failure(
                    &engine,
                    format!(
                        "reading the rules file, or a file that it names, has taken {SLOW_POLL:?} so far"
                    ),
                );
                polling.await.map(|watcher| Watcher { is_requested: true, ..watcher })
            }
        };
        let Ok(same) = polled else { return };
        watcher = same;
    }
}

fn report_failure(engine: &Engine, error: String) {
    tracing::error!("the old rules stay in force: {error}");
    *engine.reload_error.lock() = Some(error);
    engine.monitor.reloaded(false);
}

pub type Loaded = (Result<Config, UserError>, Vec<FileStamp>);
type Load<S> = Box<dyn Fn(&S) -> Loaded + Send>;

struct Watcher<S> {
    engine: Arc<Engine>,
    load: Load<S>,
    path: Box<Path>,
    applied: Result<S, UserError>,
    /// The files that `applied` names, as they were when it was applied.
    named: Vec<FileStamp>,
    seen: Option<(Snapshot<S>, Instant)>,
    /// Whether a SIGHUP has yet to be acted on.
    is_requested: bool,
    /// Freeing many rules takes time, so it is not left to the last request that uses them.
    retired: Vec<Arc<Live>>,
}

#[derive(PartialEq)]
struct Snapshot<S> {
    file: Result<S, UserError>,
    named: Vec<FileStamp>,
    modified: Option<SystemTime>,
    created: Option<SystemTime>,
}

impl<S: Source> Watcher<S> {
    fn new(engine: Arc<Engine>, file: S, named: Vec<FileStamp>, load: Load<S>) -> Self {
        let path = file.path().into();
        Self {
            engine,
            load,
            path,
            applied: Ok(file),
            named,
            seen: None,
            is_requested: false,
            retired: vec![],
        }
    }

    fn poll(&mut self) {
        self.retired.retain(|live| Arc::strong_count(live) > 1);
        let found = Snapshot::of(&self.path, &self.named);
        let (since, is_another_file) = match self.seen.take() {
            Some((before, since)) if before == found => (since, false),
            Some((before, _)) => (Instant::now(), before.created != found.created),
            None => (Instant::now(), false),
        };
        // A file that was renamed into place before a SIGHUP is complete.
        let is_complete = since.elapsed() >= DEBOUNCE || (self.is_requested && is_another_file);
        if is_complete
            && (self.is_requested || found.file != self.applied || found.named != self.named)
        {
            self.applied.clone_from(&found.file);
            self.apply();
            if std::mem::take(&mut self.is_requested) {
                self.engine.monitor.reloading_on_request(false);
            }
        }
        self.seen = Some((found, since));
    }

    fn apply(&mut self) {
        let engine = &self.engine;
        let config;
        (config, self.named) = match &self.applied {
            Ok(file) => (self.load)(file),
            Err(error) => (Err(error.clone()), Vec::new()),
        };
        let replaced = config.map_err(anyhow::Error::msg).and_then(|config| {
            let restart_needed = engine.started_with.needing_restart(&config.settings);
            Ok((engine.replace(config)?, restart_needed))
        });
        match replaced {
            Ok((retired, restart_needed)) => {
                self.retired.push(retired);
                if !restart_needed.is_empty() {
                    let keys = restart_needed.join(", ");
                    tracing::warn!("a restart is needed to apply the change of {keys}");
                }
                *engine.restart_needed.lock() = restart_needed;
                *engine.reload_error.lock() = None;
                engine.monitor.reloaded(true);
                tracing::info!("reloaded, enforcing {}", engine.live().summary());
            }
            Err(error) => report_failure(engine, error.to_string()),
        }
    }
}

impl<S: Source> Snapshot<S> {
    fn of(path: &Path, named: &[FileStamp]) -> Self {
        let metadata = path.metadata().ok();
        Self {
            file: S::read_again(path),
            named: named.iter().map(|stamp| FileStamp::of(&stamp.path)).collect(),
            modified: metadata.as_ref().and_then(|metadata| metadata.modified().ok()),
            created: metadata.and_then(|metadata| metadata.created().ok()),
        }
    }
}
