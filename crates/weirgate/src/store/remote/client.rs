//! The part of a remote store that runs on its callers' threads.

use std::sync::Arc;

use smallvec::SmallVec;

use super::capacity::Capacity;
use super::connection::Connection;
use super::context::Settings;
use super::deny_cache::{DenyCache, Stamp};
use super::driver::Driver;
use super::job::{Job, Target};
use super::layout::Discovery;
use crate::store::{Batch, Failure, Reply, StoreError};

pub(crate) struct Client<C: Connection> {
    driver: Driver<C>,
    checks: Capacity,
    /// A separate bound, so that a burst of checks cannot crowd out the refunds that it causes.
    corrections: Capacity,
    deny_cache: Option<Arc<DenyCache>>,
}

impl<C: Connection> Client<C> {
    /// Also returns the future that does the I/O, for [`spawn_thread`](super::spawn_thread). It ends
    /// once the client is dropped and all jobs are done.
    pub fn new(
        config: Arc<C::Config>,
        settings: Settings,
        deny_cache: Option<Arc<DenyCache>>,
    ) -> (Self, impl Future<Output = ()> + Send + use<C>) {
        let checks = Capacity::new(settings.max_queued);
        let corrections = Capacity::new(settings.max_queued);
        let (driver, io) = Driver::new(config, settings);
        (Self { driver, checks, corrections, deny_cache }, io)
    }

    pub fn discovery(&self) -> Discovery {
        self.driver.discovery()
    }

    /// The error of a server that is failing now, or else of one that is full.
    pub fn health(&self) -> Result<(), StoreError> {
        let failures = self.driver.context.failures.lock();
        failures.values().min_by_key(|error| error.is_full()).cloned().map_or(Ok(()), Err)
    }

    /// `slot_of` returns the slot of the job's counters, or `None` if they may be in several.
    pub fn apply(&self, batch: &Batch<'_>, slot_of: impl FnOnce(&Job) -> Option<u16>) -> Reply {
        let deny_cache = self.deny_cache.as_deref();
        let stamps = deny_cache.map(|cache| cache.stamps(batch)).unwrap_or_default();
        if let Some(states) = deny_cache.and_then(|cache| cache.get(batch, &stamps)) {
            return Reply::ready(Ok(states));
        }
        let reply = match self.send(batch, &stamps, slot_of) {
            Ok(reply) => reply,
            Err(failure) => return Reply::ready(Err(StoreError(failure))),
        };
        if let Some(cache) = deny_cache {
            cache.invalidate(batch, &stamps);
        }
        reply
    }

    fn send(
        &self,
        batch: &Batch<'_>,
        stamps: &[Stamp],
        slot_of: impl FnOnce(&Job) -> Option<u16>,
    ) -> Result<Reply, Failure> {
        let is_question = batch.entries().all(|entry| entry.operation.is_question());
        let is_alone = self.checks.is_unused() && self.corrections.is_unused();
        let capacity = if is_question { &self.checks } else { &self.corrections };
        let guard = capacity.take().ok_or(Failure::Overloaded)?;
        let mut job = Job::new(self.targets(batch, stamps));
        job.slot = slot_of(&job).ok_or(Failure::Scattered)?;
        let result = job.subscribe(guard);
        if is_alone {
            self.driver.send_inline(job);
        } else {
            self.driver.send(job);
        }
        Ok(Reply::later(async move {
            result.await.map_err(|_| StoreError::failed("its thread has ended"))?
        }))
    }

    /// `stamps` is empty if there is no deny cache.
    fn targets(&self, batch: &Batch<'_>, stamps: &[Stamp]) -> SmallVec<[Target; 1]> {
        let mut targets: SmallVec<[Target; 1]> = SmallVec::with_capacity(batch.entries().len());
        let mut digest = [0; 32];
        for (at, entry) in batch.entries().enumerate() {
            // The quotas of one key follow each other, and share its digest.
            if targets.last().is_none_or(|last| last.entry.key != entry.key) {
                digest = entry.key.digest_hex();
            }
            let name = entry.id_from(&self.driver.context.settings.prefix, &digest);
            targets.push(Target { entry: entry.clone(), name, stamp: stamps.get(at).copied() });
        }
        targets
    }
}
