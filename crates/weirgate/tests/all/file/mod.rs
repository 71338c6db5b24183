//! The shared file, with real processes.

mod failures;
mod processes;
mod size;
mod worker;

use std::path::PathBuf;

use tempfile::TempDir;
use weirgate::store::{Batch, Reply, Scope, Store};
use weirgate::{Clock, FileStore, Key, Limiter, ManualClock, Registry};

use crate::bed::Bed;

/// A path for a shared file, in a folder of its own.
pub struct Place {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl Place {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("limits.db"), folder }
    }

    fn open(&self) -> FileStore {
        FileStore::builder().timeout(testkit::TIMEOUT).open(&self.path).unwrap()
    }

    fn limiter(&self, quota: &str) -> Limiter {
        Limiter::new("api", quota.parse().unwrap()).with_store(self.open())
    }

    pub fn sql(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(&self.path).unwrap()
    }

    fn count(&self, table: &str) -> u32 {
        self.sql()
            .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
            .unwrap()
    }

    pub fn bed(&self) -> Bed {
        Bed::new(|clock| Alternating([(); 2].map(|()| self.open_on(clock.clone()))))
    }

    fn open_on(&self, clock: ManualClock) -> FileStore {
        FileStore::builder().timeout(testkit::TIMEOUT).clock(clock).open(&self.path).unwrap()
    }
}

/// Runs a case while another process writes to its file.
pub fn beside_another_process(case: fn(&Bed)) {
    let place = Place::new();
    let mut neighbour = place.worker("neighbour");
    neighbour.await_output("started");
    case(&place.bed());
    assert!(neighbour.is_running());
}

/// Two stores on one file, as two processes have. Each batch goes to either.
#[derive(Clone)]
struct Alternating([FileStore; 2]);

impl Store for Alternating {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        // One store keeps its calls in order, and two do not, so each call ends before the next.
        Reply::ready(pollster::block_on(self.0[fastrand::usize(..2)].apply(batch)))
    }

    fn scope(&self, key: &Key) -> Scope {
        self.0[0].scope(key)
    }

    fn clock(&self) -> Clock {
        self.0[0].clock()
    }

    fn registry(&self) -> Registry {
        self.0[0].registry()
    }
}
