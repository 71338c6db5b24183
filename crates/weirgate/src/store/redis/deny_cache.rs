//! Remembered refusals, so that a flood from a refused client costs Redis almost nothing.
//!
//! What Redis said of each counter of a refused list is kept, and every later reply about one of
//! those counters brings it up to date. So a refusal from here has the figures that Redis would
//! give, but for what other instances have done in the last second.
//!
//! In a busy sliding window units come free all the time, and only Redis knows how many. It is asked
//! about that until the refusals become a flood. They then show less as remaining than there is, and
//! their waits stay true.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::snapshot::Snapshot;
use crate::Clock;
use crate::algorithm::{Cause, CounterState, Mark, Operation};
use crate::store::{Batch, CounterStates, Entry};

const BUCKETS: usize = 4096;
/// Another instance may reset or refund meanwhile, and we would not know. In microseconds.
const MAX_AGE: u64 = 1_000_000;
/// So many refusals that reach Redis within that time are a flood.
const FLOOD: u32 = 16;

/// Each counter has one memo, and a newer refusal takes it over.
pub(super) struct DenyCache {
    buckets: Box<[Bucket]>,
    hasher: ahash::RandomState,
    clock: Clock,
}

#[derive(Default)]
struct Bucket {
    cached: Mutex<Option<Box<Cached>>>,
    /// How many settlements and resets have been sent for the counters of this memo.
    corrections: AtomicU64,
}

/// When an entry was sent.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    bucket: usize,
    corrections: u64,
    time: u64,
}

/// What Redis said last of a counter. It decided at some time from `sent` to `received`.
struct Cached {
    entry: Entry,
    snapshot: Snapshot,
    sent: Stamp,
    received: u64,
    had_room: bool,
    refusal_count: RefusalCount,
}

/// How often Redis has refused a list with this counter lately.
#[derive(Clone, Copy)]
struct RefusalCount {
    since: u64,
    count: u32,
}

impl DenyCache {
    pub fn new(clock: Clock) -> Self {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Self { buckets, hasher: ahash::RandomState::new(), clock }
    }

    /// One for each entry.
    pub fn stamps(&self, batch: &Batch<'_>) -> SmallVec<[Stamp; 2]> {
        let time = self.clock.micros();
        let stamp = |entry: &Entry| {
            let bucket =
                self.hasher.hash_one((entry.named.salts.secret, entry.key)) as usize % BUCKETS;
            let corrections = self.buckets[bucket].corrections.load(Ordering::Acquire);
            Stamp { bucket, corrections, time }
        };
        batch.entries().map(stamp).collect()
    }

    /// The answer to a batch that is known to be refused, or that only explains a refusal.
    pub fn get(&self, batch: &Batch<'_>, stamps: &[Stamp]) -> Option<CounterStates> {
        let mut states = CounterStates(SmallVec::new());
        for (entry, stamp) in batch.entries().zip(stamps) {
            let (Operation::Check(cost) | Operation::Explain(cost)) = entry.operation else {
                return None;
            };
            // A shadow is not judged if the request is refused.
            if entry.group > 0 {
                states.0.push((CounterState::new(0, 0, 0), Mark::default()));
                continue;
            }
            let cached = self.buckets[stamp.bucket].cached.lock();
            states.0.push((cached.as_ref()?.state(entry, cost, stamp)?, Mark::default()));
        }
        let could_charge = batch.entries().any(|entry| entry.operation.is_check());
        (states.is_refusal() || !could_charge).then_some(states)
    }

    /// Voids what is known, or about to be, of the counters that the batch corrects. Call it after
    /// sending, so that a check that sees the change is queued behind it.
    pub fn invalidate(&self, batch: &Batch<'_>, stamps: &[Stamp]) {
        // Memos are found by key.
        if batch.resets_by_digest() {
            return self.invalidate_all();
        }
        for (entry, stamp) in batch.entries().zip(stamps) {
            if !entry.operation.is_question() {
                self.buckets[stamp.bucket].corrections.fetch_add(1, Ordering::AcqRel);
            }
        }
    }

    pub fn invalidate_all(&self) {
        for bucket in &self.buckets {
            bucket.corrections.fetch_add(1, Ordering::AcqRel);
        }
    }

    /// Takes in what Redis said of a counter. Call it in the order of Redis's replies.
    pub fn record(&self, entry: &Entry, sent: Stamp, snapshot: Snapshot, was_refused: bool) {
        let mut cached = self.buckets[sent.bucket].cached.lock();
        let earlier = cached
            .as_ref()
            .filter(|cached| cached.entry.is_counter(&entry.named, &entry.key))
            .map(|cached| cached.refusal_count);
        let is_refusal = match entry.operation {
            Operation::Check(_) => was_refused,
            Operation::Explain(_) => true,
            _ => false,
        };
        if earlier.is_some() && !entry.operation.is_question() {
            *cached = None;
        } else if earlier.is_some() || is_refusal {
            let cost = entry.operation.asked().unwrap_or(0);
            let had_room = !was_refused || snapshot.state(&entry.named.prepared, cost).has_room();
            let received = self.clock.micros();
            let mut refusal_count = earlier
                .filter(|count| received < count.since + MAX_AGE)
                .unwrap_or(RefusalCount { since: received, count: 0 });
            refusal_count.count += u32::from(is_refusal);
            let entry = entry.clone();
            *cached =
                Some(Box::new(Cached { entry, snapshot, sent, received, had_room, refusal_count }));
        }
    }
}

impl Cached {
    /// What is known ends as if Redis had decided at the earliest, and waits count as if it had at
    /// the latest, so that neither makes a wait untrue.
    fn state(&self, entry: &Entry, cost: u64, now: &Stamp) -> Option<CounterState> {
        let prepared = &entry.named.prepared;
        let min_age = now.time.checked_sub(self.received)?;
        let max_age = now.time.checked_sub(self.sent.time)?;
        let is_valid = self.entry.is_counter(&entry.named, &entry.key)
            && self.entry.window_start() == entry.window_start()
            && self.entry.quota() == entry.quota()
            && self.sent.corrections == now.corrections
            && max_age < MAX_AGE
            && (self.snapshot.is_exact_after(prepared, max_age)
                || self.refusal_count.count >= FLOOD);
        if !is_valid {
            return None;
        }
        let state = self.snapshot.after(min_age).state(prepared, cost);
        let was_refused = !self.had_room && self.entry.operation.asked() == Some(cost);
        let is_certain = match state.cause {
            Cause::Room => true,
            // Any instance may release a place at any moment.
            Cause::LimitReached if entry.quota().is_concurrency() => false,
            Cause::LimitReached => was_refused && state.wait + min_age > max_age,
            Cause::CostTooHigh | Cause::Banned => was_refused,
        };
        is_certain.then_some(state)
    }
}
