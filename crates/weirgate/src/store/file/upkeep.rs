//! The thread for all that a check must not wait for: records, usage, the disk, and expired rows.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::error::FileError;
use super::link::Link;
use super::schema::PAGE_BYTES;
use super::{counters, records, wal};
use crate::store::StoreError;
use crate::store::registry::{Change, RegistryCache, Replica};

/// How often the changes of other processes are read.
const TICK: Duration = Duration::from_millis(100);
/// How often the commits go to the disk, and expired rows are looked for.
const SLOW_TICK: Duration = Duration::from_secs(1);
/// The pause between the steps of a long sweep, in which checks get the lock.
const SWEEP_PAUSE: Duration = Duration::from_millis(2);
const MAX_WAITING: usize = 10_000;

pub(super) type Task = Box<dyn FnOnce(&mut Upkeep) + Send>;

pub(super) struct Upkeep {
    pub link: Link,
    /// The link of the checks, which must follow a replaced file too.
    checks: Arc<Link>,
    cache: Arc<RegistryCache>,
    replica: Replica,
    /// [`wal::commits`] at the last sync.
    synced: Option<u64>,
    /// The id of the last counter that the sweep has looked at.
    cursor: Vec<u8>,
    next_sync: Instant,
    next_sweep: Instant,
}

impl Upkeep {
    /// The thread ends when the last sender is dropped.
    pub fn start(checks: Arc<Link>, cache: Arc<RegistryCache>) -> io::Result<SyncSender<Task>> {
        let (tasks, inbox) = mpsc::sync_channel(MAX_WAITING);
        let upkeep = Self {
            link: Link::new(checks.config.clone()),
            checks,
            replica: Replica::new(cache.clone()),
            cache,
            synced: None,
            // Each process starts elsewhere.
            cursor: vec![fastrand::u8(..)],
            next_sync: Instant::now(),
            next_sweep: Instant::now(),
        };
        std::thread::Builder::new()
            .name("weirgate-upkeep".into())
            .spawn(move || upkeep.run(&inbox))?;
        Ok(tasks)
    }

    fn run(mut self, inbox: &Receiver<Task>) {
        let mut due = Instant::now() + TICK;
        loop {
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(task) => task(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if Instant::now() >= due {
                let has_more = self.tend().unwrap_or_else(|error| {
                    self.link.config.report(&error);
                    false
                });
                due = Instant::now() + if has_more { SWEEP_PAUSE } else { TICK };
            }
        }
        _ = self.link.try_now(|_| wal::sync(&self.link.config));
    }

    /// Makes a change. It is on the disk when this returns, unless a check is waiting for it.
    pub fn write(&mut self, change: &Change) -> Result<Result<bool, StoreError>, FileError> {
        let result = self
            .with_replica(|it, cache, replica| records::write(it, cache, replica, Some(change)))?;
        if !matches!(change, Change::RecordOffence(_)) {
            self.link.run(|_| wal::sync(&self.link.config))?;
        }
        Ok(result)
    }

    pub fn catch_up(&mut self) -> Result<(), FileError> {
        self.with_replica(|it, cache, replica| {
            records::catch_up(it, replica, cache.clock.unix_micros())
        })
    }

    fn with_replica<T>(
        &mut self,
        mut work: impl FnMut(&Connection, &RegistryCache, &mut Replica) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        self.link.run(|connection| {
            if self.link.take_new() {
                self.replica.restart();
                self.synced = None;
            }
            work(connection, &self.cache, &mut self.replica)
        })
    }

    /// Does the work that is due, and returns whether there is more.
    fn tend(&mut self) -> Result<bool, FileError> {
        let config = self.link.config.clone();
        if self.link.close_if_replaced() | self.checks.close_if_replaced() {
            tracing::warn!(
                "{} was deleted or replaced, and is opened again",
                config.path.display()
            );
        }
        // The disk comes first, so that no other failure keeps commits from it.
        if Instant::now() >= self.next_sync {
            self.next_sync = Instant::now() + SLOW_TICK;
            self.sync()?;
        }
        self.catch_up()?;
        match self.link.attempt(|connection| wal::trim(connection, &config)) {
            Ok(()) | Err(FileError::Busy) => {}
            Err(error) => return Err(error),
        }
        let used = self.link.run(used_bytes)?;
        config.health.is_crowded.store(used > config.max_bytes / 4 * 3, Relaxed);

        let has_more = Instant::now() >= self.next_sweep && self.sweep()?;
        if self.cache.bans.has_local() {
            _ = self.with_replica(|it, cache, replica| records::write(it, cache, replica, None))?;
        }
        config.health.recover(&config.path);
        Ok(has_more)
    }

    /// Syncs the commits of all processes, since some may have been killed.
    fn sync(&mut self) -> Result<(), FileError> {
        self.link.run(|connection| {
            let commits = Some(wal::commits(connection)?);
            if self.synced != commits {
                wal::sync(&self.link.config)?;
            }
            self.synced = commits;
            Ok(())
        })
    }

    fn sweep(&mut self) -> Result<bool, FileError> {
        self.cache.sweep();
        let now = self.link.config.wall_time();
        let has_more = self.link.run(|it| counters::sweep(it, now, &mut self.cursor))?
            | self.link.run(|it| records::sweep(it, &self.replica))?;
        if !has_more {
            self.next_sweep = Instant::now() + SLOW_TICK;
        }
        Ok(has_more)
    }
}

fn used_bytes(connection: &Connection) -> Result<u64, FileError> {
    let pages = |sql| connection.prepare_cached(sql)?.query_row([], |row| row.get::<_, u32>(0));
    let (free, all) = (pages("PRAGMA freelist_count")?, pages("PRAGMA page_count")?);
    Ok(u64::from(all.saturating_sub(free)) * PAGE_BYTES)
}
