//! An operation on one counter.

use std::sync::Arc;

use super::counters::Counters;
use super::evict::CounterInfo;
use super::id::{Fingerprint, Id};
use super::shard::{Shard, Slot};
use super::table::{Lock, shard_of};
use super::task::{AccessOperation, CheckOf};
use crate::Clock;
use crate::algorithm::{CounterState, Mark, Moment, Operation, StoredCounter, Term};
use crate::aside::aside;
use crate::store::NamedQuota;

/// A counter that has been located, and the operation to apply to it.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a, O> {
    pub(super) counters: &'a Arc<Counters>,
    pub named: &'a NamedQuota,
    id: Id,
    hash: u64,
    task: O,
}

/// The result of an access.
pub(super) struct Updated {
    pub state: CounterState,
    pub mark: Mark,
    /// The counter, if it is new or now takes more memory.
    pub added_counter: Option<CounterInfo>,
}

impl<'a, O: AccessOperation> Access<'a, O> {
    /// Finds the counter's id and hash, and starts to prefetch its memory.
    #[inline(always)]
    pub fn new(
        counters: &'a Arc<Counters>,
        named: &'a NamedQuota,
        key: Fingerprint,
        task: O,
    ) -> Self {
        let window = task.term().filter(|_| named.quota().is_calendar()).map(|term| term.id);
        let id = counters.naming.id(named, window, key);
        let hash = counters.table.hash(id);
        counters.table.prefetch(hash);
        Self { counters, named, id, hash, task }
    }

    /// Applies the operation to this counter alone.
    #[inline(always)]
    pub fn apply(&self) -> CounterState {
        self.apply_at(self.clock().micros())
    }

    /// Like [`apply`](Self::apply), and also returns the mark by which a refund finds the charge.
    #[inline(always)]
    pub fn apply_with_mark(&self) -> (CounterState, Mark) {
        let Updated { state, mark, .. } = self.update_alone(self.clock().micros());
        (state, mark)
    }

    /// Like [`apply`](Self::apply), for a caller that has just read the store's clock.
    #[inline(always)]
    pub fn apply_at(&self, time: u64) -> CounterState {
        self.update_alone(time).state
    }

    #[inline(always)]
    pub(super) fn update_alone(&self, time: u64) -> Updated {
        let mut shard = self.lock().lock();
        let now = self.now(&mut shard, time);
        let updated = self.update(&mut shard, true, now);
        drop(shard);
        if let Some(added_counter) = updated.added_counter {
            self.counters.grown(&[added_counter]);
        }
        updated
    }

    #[inline(always)]
    pub fn is_same_counter(&self, other: &Self) -> bool {
        self.id == other.id && Arc::ptr_eq(self.counters, other.counters)
    }

    #[inline(always)]
    fn operation(&self) -> Operation {
        self.task.operation().in_store(self.counters.id)
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> &'a Clock {
        &self.counters.table.clock
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> &'a Lock {
        self.counters.table.shard(shard_of(self.hash))
    }

    /// The time in the counter's shard, now that it is locked.
    #[inline(always)]
    pub(super) fn now(&self, shard: &mut Shard, time: u64) -> u64 {
        self.counters.table.now(shard, time)
    }

    /// Whether this counter has room, so that the other checks of its list may be charged.
    #[inline(always)]
    pub(super) fn admits(&self, shard: &mut Shard, now: u64) -> bool {
        let prepared = &self.named.prepared;
        match shard.find(self.hash, self.id) {
            Some(stored) => prepared.admits(stored, self.operation(), now),
            None => prepared.admits(&StoredCounter::default(), self.operation(), now),
        }
    }

    /// Applies the operation. A check is charged only if it has room and `others_admit` is true.
    #[inline(always)]
    pub(super) fn update(&self, shard: &mut Shard, others_admit: bool, now: u64) -> Updated {
        let table = &self.counters.table;
        let at = Moment {
            time: now,
            generation: shard.generation,
            term: self.task.term().unwrap_or_default(),
        };
        let Some(stored) = shard.find(self.hash, self.id) else {
            let access = *self;
            return aside(move || access.create(shard, others_admit, at));
        };
        let bytes_before = stored.heap_bytes();
        let mut updated = self.step(stored, others_admit, at);
        let bytes = stored.heap_bytes();
        if bytes != bytes_before {
            std::hint::cold_path();
            table.count_log_bytes(bytes_before, bytes);
            if bytes > bytes_before {
                updated.added_counter = Some(CounterInfo::of(self.hash, stored, now));
            }
        }
        // Only a correction can make a counter expire sooner.
        if !self.operation().is_question() {
            match stored.ends() {
                0 => _ = table.remove(shard, self.hash, self.id),
                ends => shard.soonest = shard.soonest.min(ends),
            }
        }
        updated
    }

    /// Applies the operation to a new counter, and stores the counter only if it then holds some
    /// use.
    fn create(&self, shard: &mut Shard, others_admit: bool, at: Moment) -> Updated {
        let mut stored = StoredCounter::default();
        let mut updated = self.step(&mut stored, others_admit, at);
        if stored.ends() > at.time {
            let added_counter =
                updated.added_counter.insert(CounterInfo::of(self.hash, &stored, at.time));
            added_counter.is_new = true;
            self.counters.table.insert(shard, self.hash, Slot { id: self.id, stored });
        }
        updated
    }

    #[inline(always)]
    fn step(&self, stored: &mut StoredCounter, others_admit: bool, at: Moment) -> Updated {
        let prepared = &self.named.prepared;
        let state = prepared.apply(stored, self.operation(), others_admit, at);
        prepared.record_hint(stored, self.operation(), state);
        #[cfg(feature = "state-file")]
        if let Some(journal) = &self.counters.journal {
            std::hint::cold_path();
            let is_charged = self.operation().is_check() && others_admit && state.has_room();
            if (is_charged || !self.operation().is_question())
                && journal.keeps_quota(&prepared.quota)
            {
                journal.record(shard_of(self.hash), self.id);
            }
        }
        let mark = prepared.mark(state, at.time, stored.generation(), self.counters.id);
        Updated { state, mark, added_counter: None }
    }
}

impl Access<'_, (CheckOf, Term)> {
    #[inline(always)]
    pub fn term(&self) -> Term {
        self.task.1
    }

    /// The same check for another window or holder. `key` must be the key that the access was made
    /// with.
    #[inline(always)]
    pub fn with_term(self, key: Fingerprint, term: Term) -> Self {
        let (check, before) = self.task;
        if term.id == before.id {
            return Self { task: (check, term), ..self };
        }
        std::hint::cold_path();
        Self::new(self.counters, self.named, key, (check, term))
    }
}
