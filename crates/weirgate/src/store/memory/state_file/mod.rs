//! Keeps a memory store across restarts, in a redb database.
//!
//! Checks only record in a journal which counters they have changed. A background thread saves
//! them.

mod chunk;
mod database;
mod disk;
mod error;
mod load;
mod usage;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_channel::oneshot;
use parking_lot::Mutex;

use self::error::FileError;
use self::writer::{Extent, Writer};
use super::counters::Counters;
use crate::per_process::PerProcess;
use crate::store::StoreError;
use crate::{Error, Pending};

/// With the time that a save takes, a crash loses less than a second.
const SAVE_EVERY: Duration = Duration::from_millis(400);

type SaveRequest = oneshot::Sender<Result<(), StoreError>>;
type Health = Arc<Mutex<Result<(), StoreError>>>;

static OPEN_FILES: PerProcess<Mutex<Vec<Weak<StateFile>>>> = PerProcess::new();

/// Saves every open state file. A failure is logged, and shows in that store's `health`.
pub(crate) async fn save_all() {
    let files: Vec<_> =
        OPEN_FILES.get_or_init(Mutex::default).lock().iter().filter_map(Weak::upgrade).collect();
    let saves: Vec<_> = files.into_iter().map(|file| file.save()).collect();
    for save in saves {
        _ = save.await;
    }
}

/// A handle to the saving thread. Dropping it saves once more, and closes the file.
pub(super) struct StateFile {
    running: Option<(Sender<SaveRequest>, JoinHandle<()>)>,
    health: Health,
}

impl StateFile {
    /// Loads `counters` from the file, which is created if it does not exist.
    pub fn open(
        path: &Path,
        lock_timeout: Duration,
        counters: Arc<Counters>,
    ) -> Result<Arc<Self>, Error> {
        let error = |cause: FileError| {
            Error::new(format!("cannot use the state file {}: {cause}", path.display()))
        };
        // The process may change its directory.
        let path = &std::path::absolute(path).map_err(|cause| error(cause.into()))?;
        let file = database::claim(path, lock_timeout).map_err(error)?;
        let database = database::open(&file).map_err(error)?;
        let loaded =
            load::all(&database, &counters).map_err(|cause| error(database::damaged(cause)))?;
        let saver = Saver {
            writer: Writer::new(path, file, database, counters, loaded),
            path: path.into(),
            health: Arc::new(Mutex::new(Ok(()))),
        };
        let health = saver.health.clone();
        let (requests, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("weirgate-save".into());
        let thread =
            thread.spawn(move || saver.run(&receiver)).map_err(|cause| error(cause.into()))?;
        let file = Arc::new(Self { running: Some((requests, thread)), health });
        let mut open_files = OPEN_FILES.get_or_init(Mutex::default).lock();
        open_files.retain(|file| file.strong_count() > 0);
        open_files.push(Arc::downgrade(&file));
        Ok(file)
    }

    pub fn save(&self) -> Pending<Result<(), StoreError>> {
        let (request, saved) = oneshot::channel();
        if let Some((requests, _)) = &self.running {
            _ = requests.send(request);
        }
        Pending::later(async {
            saved.await.map_err(|_| StoreError::failed("the state file's thread has ended"))?
        })
    }

    pub fn health(&self) -> Result<(), StoreError> {
        self.health.lock().clone()
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.running.take() {
            drop(requests);
            _ = thread.join();
        }
    }
}

struct Saver {
    writer: Writer,
    path: PathBuf,
    health: Health,
}

impl Saver {
    fn run(mut self, receiver: &Receiver<SaveRequest>) {
        loop {
            match receiver.recv_timeout(SAVE_EVERY) {
                Ok(first) => {
                    let requests = Vec::from_iter([first].into_iter().chain(receiver.try_iter()));
                    let result = self.save(Extent::Everything);
                    requests.into_iter().for_each(|request| _ = request.send(result.clone()));
                }
                Err(RecvTimeoutError::Timeout) => _ = self.save(Extent::Usual),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        _ = self.save(Extent::Everything);
    }

    fn save(&mut self, extent: Extent) -> Result<(), StoreError> {
        let file = self.path.display();
        let was_healthy = self.health.lock().is_ok();
        // After a failure, only a full save shows that the file is up to date again.
        let result = self.writer.save(if was_healthy { extent } else { Extent::Everything });
        match &result {
            Err(cause) if was_healthy => {
                tracing::error!(%file, %cause, "the state file cannot be written; limits go on in memory");
            }
            Ok(()) if !was_healthy => tracing::info!(%file, "the state file is up to date again"),
            _ => {}
        }
        let result = result.map_err(|cause| {
            StoreError::failed(format!(
                "{file} cannot be written, so changes hold only until a restart: {cause}"
            ))
        });
        self.health.lock().clone_from(&result);
        result
    }
}
