//! The registry's and the usage record's way to the upkeep thread.

use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_channel::oneshot;
use rusqlite::Connection;

use super::checks::within;
use super::config::Config;
use super::error::FileError;
use super::upkeep::{Task, Upkeep};
use super::{counters, usage};
use crate::store::registry::{Backend, Change, RegistryCache};
use crate::store::usage::{Batch, Book, Clients, Day, Lines};
use crate::store::{NamedQuota, StoreError, UsageRecord};
use crate::{Key, Pending};

/// Reading a million records takes seconds.
const MAX_READ: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Tasks {
    pub config: Arc<Config>,
    pub sender: SyncSender<Task>,
}

impl Tasks {
    fn run<T: Send + 'static>(
        &self,
        deadline: Duration,
        work: impl FnOnce(&mut Upkeep) -> Result<T, FileError> + Send + 'static,
    ) -> Pending<Result<T, StoreError>> {
        let (caller, reply) = oneshot::channel();
        let task = move |upkeep: &mut Upkeep| {
            // Its caller has been told of a failure.
            if !caller.is_canceled() {
                _ = caller.send(work(upkeep).map_err(|error| upkeep.link.config.report(&error)));
            }
        };
        match self.sender.try_send(Box::new(task)) {
            Ok(()) => Pending::later(within(self.config.clone(), deadline, reply)),
            Err(_) => Pending::ready(Err(StoreError::overloaded())),
        }
    }

    pub fn query<T: Send + 'static>(
        &self,
        work: impl FnMut(&Connection) -> Result<T, FileError> + Send + 'static,
    ) -> Pending<Result<T, StoreError>> {
        self.run(MAX_READ, |upkeep| upkeep.link.run(work))
    }
}

impl Book for Tasks {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>> {
        self.query(move |connection| usage::write(connection, &batch))
    }

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        self.query(usage::limiters)
    }

    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>> {
        let limiter = limiter.to_owned();
        self.query(move |connection| usage::days(connection, &limiter))
    }

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>> {
        let (limiter, days) = (limiter.to_owned(), days.to_vec());
        self.query(move |connection| usage::read(connection, &limiter, &days, clients))
    }

    fn sync(&self) -> Pending<Result<(), StoreError>> {
        self.run(MAX_READ, Upkeep::catch_up)
    }

    fn is_shared(&self) -> bool {
        true
    }
}

pub(super) struct FileBackend {
    pub tasks: Tasks,
    pub cache: Arc<RegistryCache>,
    pub usage: OnceLock<UsageRecord>,
}

impl Backend for FileBackend {
    fn write(&self, change: Change) -> Pending<Result<bool, StoreError>> {
        let timeout = self.tasks.config.timeout;
        let deadline = match (&change, self.health()) {
            // A check waits for an offence to be recorded, so fail fast.
            (Change::RecordOffence(_), Err(error)) => return Pending::ready(Err(error)),
            (Change::RecordOffence(_), Ok(())) => 2 * timeout,
            _ => MAX_READ,
        };
        self.tasks
            .run(deadline, move |upkeep| upkeep.write(&change))
            .map(Result::flatten)
            .unstoppable()
    }

    fn usage(&self) -> UsageRecord {
        let new = || UsageRecord::new(Arc::new(self.tasks.clone()), self.cache.clone());
        self.usage.get_or_init(new).clone()
    }

    fn counted(&self, named: &NamedQuota) -> Pending<Result<(Vec<Key>, bool), StoreError>> {
        let limiter = named.name.clone();
        self.tasks
            .query(move |connection| Ok((counters::calendar_keys(connection, &limiter)?, true)))
    }

    fn sync(&self) -> Pending<Result<(), StoreError>> {
        Book::sync(&self.tasks)
    }

    fn first_sync_timeout(&self) -> Option<Duration> {
        Some(self.tasks.config.timeout)
    }

    fn health(&self) -> Result<(), StoreError> {
        self.tasks.config.health.get()
    }
}
