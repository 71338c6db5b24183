//! A layer's engine, with the thread that reloads its rules and fetches its key sets.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::config::{Config, Flags, RuleFlags, RulesFile};
use crate::engine::{Engine, Unmonitored, reload};

/// At most so many requests are delayed at a time.
const MAX_WAITING: usize = 10_000;
/// How long dropping the layer waits for a read of the file that hangs.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// A rules file that cannot be used. The message names the cause, and points at the line.
///
/// ```
/// let error = weirgate_rules::RulesLayer::from_file("no-such-file.toml").unwrap_err();
/// assert!(error.to_string().contains("no-such-file.toml"));
/// ```
pub struct Error(String);

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(format!("{cause:#}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since `main` and `unwrap` print this form, and the message has several lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

pub(super) struct Reloader {
    pub engine: Arc<Engine>,
    pub runtime: Handle,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A runtime must not be dropped inside another, as it would be when an async `main` meets an error.
struct OwnRuntime(Option<Runtime>);

impl Reloader {
    /// The thread has a runtime of its own, so a layer can be made before the application's runtime is.
    pub fn start(path: &Path, flags: Flags) -> Result<Self, Error> {
        let load = move |file: &RulesFile| {
            Config::load_with_stamps(&flags, &RuleFlags::default(), Some(file))
        };
        // The application may change its working directory later.
        let path = std::path::absolute(path).map_err(Error::new)?;
        let file = RulesFile::read(&path).map_err(Error::new)?;
        let (config, stamps) = load(&file);
        let config = config.map_err(Error::new)?;

        let runtime = Builder::new_current_thread().enable_all().build().map_err(Error::new)?;
        let handle = runtime.handle().clone();
        let mut runtime = OwnRuntime(Some(runtime));
        let entered = handle.enter();
        let engine = Engine::new(config, Arc::new(Unmonitored), MAX_WAITING).map_err(Error::new)?;
        drop(entered);
        let engine = Arc::new(engine);

        let (stop, stopped) = oneshot::channel::<()>();
        handle.spawn(engine.clone().upkeep());
        handle.spawn(reload::watch(engine.clone(), file, stamps, load, Arc::default()));
        let usage = engine.store.registry.usage();
        let run = move || {
            if let Some(runtime) = runtime.take() {
                _ = runtime.block_on(stopped);
                _ = runtime
                    .block_on(async { tokio::time::timeout(STOP_TIMEOUT, usage.flush()).await });
                runtime.shutdown_timeout(STOP_TIMEOUT);
            }
        };
        let thread = std::thread::Builder::new().name("weirgate-rules".into()).spawn(run);
        Ok(Self { engine, runtime: handle, thread: Some((stop, thread.map_err(Error::new)?)) })
    }
}

/// Waits for the thread, so that the state file is saved and unlocked when the last layer is gone.
impl Drop for Reloader {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl OwnRuntime {
    fn take(&mut self) -> Option<Runtime> {
        self.0.take()
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.take() {
            runtime.shutdown_background();
        }
    }
}
