//! One call of the script: which jobs share it.

use std::collections::{HashMap, VecDeque};

use smallvec::SmallVec;

use super::job::Job;
use crate::Key;
use crate::store::{Failure, StoreError};

/// A flight takes no more jobs once it has this many counters. That bounds how long a call blocks
/// Redis, and leaves it others to work on while we read the reply.
pub(super) const FULL: usize = 64;
/// With the bound on a batch, this keeps each number in the arguments within a byte.
const MAX_JOBS: usize = 128;

/// Which jobs may be in one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    All,
    /// Those of one client, since the server has shards.
    OneClient,
    /// All, and a call with several clients does not declare its keys.
    AcrossSlots,
}

#[derive(Default)]
pub(super) struct Call {
    pub jobs: SmallVec<[Box<Job>; 1]>,
    /// In the order in which the script does them.
    pub folds: SmallVec<[Fold; 1]>,
    /// How much work it is for Redis.
    pub counters: usize,
    pub is_across_slots: bool,
}

/// Identical checks, which the script does as one job that repeats, by their places in the call.
pub(super) type Fold = SmallVec<[u8; 16]>;

/// Takes the calls of one flight from the queue. They leave together.
pub(super) fn take_pipeline(queue: &mut VecDeque<Box<Job>>, sharing: Sharing) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    let mut call_of_client: HashMap<Option<Key>, usize, ahash::RandomState> = HashMap::default();
    let mut counters = 0;
    let mut jobs = 0;
    while counters < FULL
        && jobs < MAX_JOBS
        && let Some(mut job) = queue.pop_front()
    {
        let client = job.client();
        // It was queued before the shards were known.
        if sharing != Sharing::All && client.is_none() {
            job.answer(Err(StoreError(Failure::Scattered)));
            continue;
        }
        let new = calls.len();
        let at = match sharing {
            _ if job.retries.alone || (new == 0 && queue.is_empty()) => new,
            Sharing::OneClient => *call_of_client.entry(client.copied()).or_insert(new),
            Sharing::All | Sharing::AcrossSlots => *call_of_client.entry(None).or_insert(new),
        };
        if at == new {
            calls.push(Call::default());
        }
        let call = &mut calls[at];
        let last = call.jobs.last();
        call.is_across_slots |= last.is_some_and(|last| last.slot != job.slot);
        // A job that folds into the one before it is no work for Redis.
        let work = if last.is_some_and(|last| job.repeats(last)) { 0 } else { job.targets.len() };
        call.counters += work;
        call.jobs.push(job);
        counters += work;
        jobs += 1;
    }
    calls
}

impl Call {
    pub fn of(jobs: impl IntoIterator<Item = Box<Job>>) -> Self {
        Self { jobs: jobs.into_iter().collect(), ..Self::default() }
    }

    /// Whether `ASKING` goes before it.
    pub fn is_asking(&self) -> bool {
        self.jobs[0].retries.asking
    }

    pub fn sends_script(&self) -> bool {
        self.jobs.iter().any(|job| job.retries.send_script)
    }

    pub fn fail(self, error: &StoreError) {
        for mut job in self.jobs {
            job.answer(Err(error.clone()));
        }
    }
}
