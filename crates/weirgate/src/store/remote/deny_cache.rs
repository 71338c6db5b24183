//! A cache of refusals, so that a flood from a refused key costs the server almost nothing.
//!
//! The cache keeps a snapshot of each counter of a refused batch, and every later reply about that
//! counter updates it. So a cached refusal has the numbers that the server would give, except for
//! what other instances did in the last second.
//!
//! A busy sliding window frees units all the time, and only the server knows how many. So the
//! server is asked until the refusals become a flood. Cached refusals then understate what remains,
//! but their waits stay true.

use std::sync::atomic::{AtomicU64, Ordering};

use ahash::RandomState;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::snapshot::Snapshot;
use crate::Clock;
use crate::algorithm::{Cause, CounterState, Mark, Operation};
use crate::store::{Batch, CounterStates, Entry};

const BUCKETS: usize = 4096;
/// In microseconds. It is short, since another instance may reset or refund a counter unnoticed.
const MAX_AGE: u64 = 1_000_000;
/// This many refusals from the server within [`MAX_AGE`] are a flood.
const FLOOD: u32 = 16;

/// Each counter hashes to one bucket, and a newer refusal replaces what is there.
pub(crate) struct DenyCache {
    buckets: Box<[Bucket]>,
    hasher: RandomState,
    clock: Clock,
}

#[derive(Default)]
struct Bucket {
    cached: Mutex<Option<Box<Cached>>>,
    /// How many settlements and resets have been sent for the counters of this bucket.
    corrections: AtomicU64,
}

/// An entry's bucket, and that bucket's state and the time when the entry was sent.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    bucket: usize,
    corrections: u64,
    time: u64,
}

/// The server's last reply about a counter, which it decided between `sent` and `received`.
struct Cached {
    entry: Entry,
    snapshot: Snapshot,
    sent: Stamp,
    received: u64,
    had_room: bool,
    refusal_count: RefusalCount,
}

/// How often the server has lately refused a batch with this counter.
#[derive(Clone, Copy)]
struct RefusalCount {
    since: u64,
    count: u32,
}

impl DenyCache {
    pub fn new(clock: Clock) -> Self {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        // A simulation must have the same collisions in every run.
        let hasher =
            if cfg!(test) { RandomState::with_seeds(1, 2, 3, 4) } else { RandomState::new() };
        Self { buckets, hasher, clock }
    }

    /// Returns a stamp for each entry.
    pub fn stamps(&self, batch: &Batch<'_>) -> SmallVec<[Stamp; 2]> {
        let time = self.clock.micros();
        let stamp = |entry: &Entry| {
            let bucket =
                self.hasher.hash_one((entry.named.salts.repeatable, entry.key)) as usize % BUCKETS;
            let corrections = self.buckets[bucket].corrections.load(Ordering::Acquire);
            Stamp { bucket, corrections, time }
        };
        batch.entries().map(stamp).collect()
    }

    /// The states of a batch that is known to be refused, or that only explains a refusal.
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

    /// Invalidates the counters that the batch corrects, including replies that are still in
    /// flight. Call this after sending the batch, so that a check that misses the cache is queued
    /// behind it.
    pub fn invalidate(&self, batch: &Batch<'_>, stamps: &[Stamp]) {
        // A bucket cannot be found from a key's digest.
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

    /// Records a counter's snapshot. Call this in the order of the server's replies.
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
    /// The counter's state now, if it is certain. Expiry assumes the earliest time of the decision
    /// and waits assume the latest, so a wait is never too short.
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
            // Any instance may release a concurrency slot at any moment.
            Cause::LimitReached if entry.quota().is_concurrency() => false,
            Cause::LimitReached => was_refused && state.wait + min_age > max_age,
            Cause::CostTooHigh | Cause::Banned => was_refused,
        };
        is_certain.then_some(state)
    }
}
