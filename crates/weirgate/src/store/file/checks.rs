//! A check's way into the file: at once if the lock is free, and else through a thread that waits for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, select};
use rusqlite::Connection;

use super::config::Config;
use super::counters;
use super::error::FileError;
use super::link::{Link, transaction};
use super::timeline::Time;
use crate::store::{Batch, CounterStates, Reply, StoreError};
use crate::timer::Delay;

const MAX_QUEUED: usize = 50_000;
/// The most checks in one transaction, which keeps other processes waiting.
const MAX_TOGETHER: usize = 128;
/// How often a lock that has timed out is tried.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Checks {
    pub link: Arc<Link>,
    jobs: Sender<Job>,
    /// How many jobs are not done. No check passes them, so a refund comes before its caller's next check.
    queued: Arc<AtomicUsize>,
}

struct Job {
    batch: Batch<'static>,
    caller: oneshot::Sender<Result<CounterStates, StoreError>>,
}

impl Checks {
    pub fn start(config: Arc<Config>) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let (link, queued) = (Arc::new(Link::new(config)), Arc::<AtomicUsize>::default());
        let worker = Worker { link: link.clone(), inbox, queued: queued.clone() };
        std::thread::Builder::new().name("weirgate-file".into()).spawn(move || worker.run())?;
        Ok(Self { link, jobs, queued })
    }

    pub fn apply(&self, batch: Batch<'_>) -> Reply {
        let (config, queued) = (&self.link.config, self.queued.load(Acquire));
        if queued == 0 {
            let alone = |connection: &Connection| {
                in_transaction(connection, config, |time| {
                    counters::apply(connection, config, &batch, time)?
                })
            };
            match self.link.try_now(alone) {
                Err(FileError::Busy) => {}
                result => return Reply::ready(result.map_err(|error| config.report(&error))),
            }
        }
        // A burst of checks must not crowd out the refunds that it causes.
        let is_question = batch.entries().all(|entry| entry.operation.is_question());
        if queued >= MAX_QUEUED * if is_question { 1 } else { 2 } {
            return Reply::ready(Err(StoreError::overloaded()));
        }
        let (caller, reply) = oneshot::channel();
        self.queued.fetch_add(1, Relaxed);
        _ = self.jobs.send(Job { batch: batch.into_owned(), caller });
        Reply::later(within(config.clone(), 4 * config.timeout, reply))
    }
}

/// A thread gives up on a lock by itself, so `deadline` only passes if the disk hangs.
pub(super) async fn within<T>(
    config: Arc<Config>,
    deadline: Duration,
    reply: oneshot::Receiver<Result<T, StoreError>>,
) -> Result<T, StoreError> {
    if let Either::Left((Ok(result), _)) = select(reply, Delay::new(deadline)).await {
        return result;
    }
    let error = StoreError::failed(format!(
        "{} has not replied within {deadline:?}",
        config.path.display()
    ));
    config.health.fail(&error);
    Err(error)
}

fn in_transaction<T>(
    connection: &Connection,
    config: &Config,
    work: impl FnOnce(Time) -> Result<T, FileError>,
) -> Result<T, FileError> {
    if config.health.is_log_full.load(Relaxed) {
        return Err(FileError::LogFull);
    }
    transaction(connection, || work(Time::read(connection, config)?))
}

/// The result of each job, unless their transaction has failed.
type Results = Result<Vec<Result<CounterStates, FileError>>, FileError>;

struct Worker {
    link: Arc<Link>,
    inbox: Receiver<Job>,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(self) {
        while let Ok(first) = self.inbox.recv() {
            let mut jobs = vec![first];
            let results = self.link.run(|connection| {
                jobs.extend(self.inbox.try_iter().take(MAX_TOGETHER - jobs.len()));
                self.apply(connection, &jobs)
            });
            let mut is_locked = self.reply(jobs, results);
            // Once a wait has timed out, further checks do not wait, until the lock has been free.
            while is_locked {
                let jobs = match self.inbox.recv_timeout(PROBE_INTERVAL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    job => Vec::from_iter(job),
                };
                let results = self.link.attempt(|connection| self.apply(connection, &jobs));
                is_locked = self.reply(jobs, results);
            }
        }
    }

    fn apply(&self, connection: &Connection, jobs: &[Job]) -> Results {
        let config = &*self.link.config;
        in_transaction(connection, config, |time| {
            jobs.iter().map(|job| counters::apply(connection, config, &job.batch, time)).collect()
        })
    }

    /// Returns whether the file was locked.
    fn reply(&self, jobs: Vec<Job>, results: Results) -> bool {
        let config = &*self.link.config;
        let reply = |job: Job, result| {
            self.queued.fetch_sub(1, Release);
            _ = job.caller.send(result);
        };
        match results {
            Ok(results) => {
                for (job, result) in jobs.into_iter().zip(results) {
                    reply(job, result.map_err(|error| config.report(&error)));
                }
                false
            }
            Err(error) => {
                jobs.into_iter().for_each(|job| reply(job, Err(config.report(&error))));
                matches!(error, FileError::Busy)
            }
        }
    }
}
