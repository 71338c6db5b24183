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

struct Worker {
    link: Arc<Link>,
    inbox: Receiver<Job>,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(self) {
        let config = &*self.link.config;
        while let Ok(first) = self.inbox.recv() {
            let mut jobs = vec![first];
            let results = self.link.run(|connection| {
                jobs.extend(self.inbox.try_iter().take(MAX_TOGETHER - jobs.len()));
                in_transaction(connection, config, |time| {
                    let apply = |job: &Job| counters::apply(connection, config, &job.batch, time);
                    jobs.iter().map(apply).collect::<Result<Vec<_>, _>>()
                })
            });
            match results {
                Ok(results) => {
                    for (job, result) in jobs.into_iter().zip(results) {
                        self.reply(job, result.map_err(|error| config.report(&error)));
                    }
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| self.reply(job, Err(config.report(&error))));
                    if matches!(error, FileError::Busy) {
                        self.fail_while_locked();
                    }
                }
            }
        }
    }

    fn reply(&self, job: Job, result: Result<CounterStates, StoreError>) {
        self.queued.fetch_sub(1, Release);
        _ = job.caller.send(result);
    }

    /// Once a wait has timed out, further checks do not wait, until the lock has been free.
    fn fail_while_locked(&self) {
        loop {
            let job = match self.inbox.recv_timeout(PROBE_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return,
                job => job.ok(),
            };
            let config = &*self.link.config;
            let result = self.link.attempt(|connection| {
                in_transaction(connection, config, |time| {
                    job.as_ref()
                        .map(|job| counters::apply(connection, config, &job.batch, time)?)
                        .transpose()
                })
            });
            let is_locked = matches!(result, Err(FileError::Busy));
            if let Some((job, result)) = job.zip(result.transpose()) {
                self.reply(job, result.map_err(|error| config.report(&error)));
            }
            if !is_locked {
                return;
            }
        }
    }
}
