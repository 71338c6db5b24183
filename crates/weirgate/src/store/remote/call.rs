//! Grouping queued jobs into calls.

use std::collections::{HashMap, VecDeque};

use smallvec::SmallVec;

use super::job::Job;
use crate::Key;
use crate::store::{Failure, StoreError};

/// A pipeline takes no more jobs once it has this many counters. That bounds how long a call blocks
/// the server, and leaves the server other calls to work on while the client reads the reply.
pub(super) const FULL_PIPELINE: usize = 64;
/// With the bound on a batch, this lets a store number a call's jobs and counters with one byte.
const MAX_JOBS: usize = 128;

/// The jobs that share one request and one reply.
#[derive(Default)]
pub(super) struct Call {
    /// Never empty.
    pub jobs: SmallVec<[Box<Job>; 1]>,
    /// A measure of the server's work.
    pub counters: usize,
}

impl Call {
    pub fn fail(self, error: &StoreError) {
        for mut job in self.jobs {
            job.respond(Err(error.clone()));
        }
    }
}

/// Takes the calls that are to be written together. If `is_sharded`, each key gets a call of its own.
pub(super) fn take_pipeline(queue: &mut VecDeque<Box<Job>>, is_sharded: bool) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    let mut call_of_key: HashMap<Option<Key>, usize, ahash::RandomState> = HashMap::default();
    let mut counters = 0;
    let mut jobs = 0;
    while counters < FULL_PIPELINE
        && jobs < MAX_JOBS
        && let Some(mut job) = queue.pop_front()
    {
        let key = if is_sharded { job.only_key().copied() } else { None };
        // The job was queued before the server turned out to be sharded.
        if is_sharded && key.is_none() {
            job.respond(Err(StoreError(Failure::Scattered)));
            continue;
        }
        let new = calls.len();
        let is_alone = job.retry.alone || (new == 0 && queue.is_empty());
        let at = if is_alone { new } else { *call_of_key.entry(key).or_insert(new) };
        if at == new {
            calls.push(Call::default());
        }
        let call = &mut calls[at];
        // A job that repeats the one before it adds no work for the server.
        let repeats = call.jobs.last().is_some_and(|last| job.repeats(last));
        let work = if repeats { 0 } else { job.targets.len() };
        call.counters += work;
        call.jobs.push(job);
        counters += work;
        jobs += 1;
    }
    calls
}
