//! A connection to the file, which opens when it is needed, and closes for a fork.
//!
//! No call waits for a lock inside SQLite, apart from a checkpoint. So a fork never waits long for a link.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::config::Config;
use super::error::FileError;
use super::schema;
use crate::per_process::PerProcess;

/// A transaction takes some 20 µs, so the first pauses are short.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const MAX_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Link {
    pub config: Arc<Config>,
    slot: Arc<Slot>,
    is_new: AtomicBool,
}

type Slot = Mutex<Option<Open>>;

/// The inodes of the file and of the two beside it. They change if one is deleted.
type Identity = [Option<u64>; 3];

struct Open {
    connection: Connection,
    identity: Identity,
}

/// All links of this process.
#[derive(Default)]
struct Links {
    slots: Mutex<Vec<Arc<Slot>>>,
    /// How many forks are under way.
    forks: AtomicUsize,
}

fn links() -> &'static Links {
    static LINKS: PerProcess<Links> = PerProcess::new();
    LINKS.get_or_init(Links::default)
}

/// Closes all links until [`resume`]. A child would inherit SQLite's belief that it holds the parent's locks.
pub(crate) fn suspend() {
    links().forks.fetch_add(1, SeqCst);
    lock(&links().slots).iter().for_each(|slot| *lock(slot) = None);
}

pub(crate) fn resume() {
    links().forks.fetch_sub(1, SeqCst);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub fn new(config: Arc<Config>) -> Self {
        let slot = Arc::<Slot>::default();
        lock(&links().slots).push(slot.clone());
        Self { config, slot, is_new: false.into() }
    }

    /// Runs `work` if that needs no wait, and the link is open.
    pub fn try_now<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let slot = match self.slot.try_lock() {
            Ok(slot) => slot,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(FileError::Busy),
        };
        work(&slot.as_ref().ok_or(FileError::Busy)?.connection)
    }

    /// Opens the link if need be, and runs `work` once.
    pub fn attempt<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let mut slot = lock(&self.slot);
        let open = match &mut *slot {
            Some(open) => open,
            None if links().forks.load(SeqCst) > 0 => return Err(FileError::Busy),
            closed => {
                let connection = schema::connect(&self.config)?;
                self.is_new.store(true, SeqCst);
                closed.insert(Open { connection, identity: self.identity() })
            }
        };
        work(&mut open.connection)
    }

    /// Runs `work` again while the file is busy, for up to the timeout.
    pub fn run<T>(
        &self,
        mut work: impl FnMut(&Connection) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let (mut waited, mut pause) = (Duration::ZERO, FIRST_PAUSE);
        loop {
            match self.attempt(|connection| work(connection)) {
                Err(FileError::Busy) if waited < self.config.timeout => {}
                result => return result,
            }
            let began = Instant::now();
            std::thread::sleep(pause);
            // If this whole process was paused, that says nothing of the file.
            waited += began.elapsed().min(self.config.timeout / 4);
            pause = (pause + pause / 4).min(MAX_PAUSE);
        }
    }

    /// Closes the link if its path now leads to another file, or to none. Returns whether it did.
    pub fn close_if_replaced(&self) -> bool {
        let identity = self.identity();
        lock(&self.slot).take_if(|open| open.identity != identity).is_some()
    }

    /// Whether the link has been opened since the last call. It may then lead to another file.
    pub fn take_new(&self) -> bool {
        self.is_new.swap(false, SeqCst)
    }

    fn identity(&self) -> Identity {
        ["", "-wal", "-shm"].map(|suffix| Some(self.config.beside(suffix).metadata().ok()?.ino()))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        *lock(&self.slot) = None;
        lock(&links().slots).retain(|slot| !Arc::ptr_eq(slot, &self.slot));
    }
}

/// Runs `work` under the file's write lock, and commits unless it fails.
pub(super) fn transaction<T>(
    connection: &Connection,
    work: impl FnOnce() -> Result<T, FileError>,
) -> Result<T, FileError> {
    struct Rollback<'a>(&'a Connection);

    impl Drop for Rollback<'_> {
        fn drop(&mut self) {
            if !self.0.is_autocommit() {
                _ = self.0.execute_batch("ROLLBACK");
            }
        }
    }

    // rusqlite's own transactions parse these statements each time.
    connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let _rollback = Rollback(connection);
    let result = work()?;
    connection.prepare_cached("COMMIT")?.execute([])?;
    Ok(result)
}
