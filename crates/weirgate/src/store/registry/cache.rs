//! The records that this process knows, and the changes that can be made to them.
//!
//! `registry.lua` makes the same changes in Redis.

use std::sync::Arc;

use parking_lot::Mutex;

use super::record::{Content, NEVER, Record, Span, Subject};
use super::record_cache::RecordCache;
use super::slot::{LOCAL, Slot};
use crate::store::StoreError;
use crate::{Clock, Key};

const MAX_OVERRIDES: usize = 1_000_000;
const MAX_ACCOUNT_RECORDS: usize = 4_000_000;
const MAX_EVENTS: usize = 1_000_000;
const MAX_BANS: usize = 250_000;
/// Clients can earn bans at will, so this lower cap leaves room for manual bans.
pub(crate) const MAX_EARNED_BANS: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    Overrides,
    Bans,
    /// Accounts, their keys, credits, and which counters the usage record has filled.
    Accounts,
    /// The outbox.
    Events,
}

impl RecordKind {
    pub const ALL: [Self; 4] = [Self::Overrides, Self::Bans, Self::Accounts, Self::Events];

    pub fn cap(self) -> usize {
        match self {
            Self::Overrides => MAX_OVERRIDES,
            Self::Bans => MAX_BANS,
            Self::Accounts => MAX_ACCOUNT_RECORDS,
            Self::Events => MAX_EVENTS,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Overrides => "overrides",
            Self::Bans => "bans",
            Self::Accounts => "accounts",
            Self::Events => "events",
        }
    }

    pub fn over_cap(self) -> StoreError {
        StoreError::full(format!("it holds at most {} {}", self.cap(), self.name()))
    }
}

/// An atomic change. Its result says whether anything changed.
#[derive(Clone)]
pub(crate) enum Change {
    /// Records of different subjects, each with its time to live.
    Put(RecordKind, Vec<(Arc<Record>, Option<u64>)>),
    Remove(RecordKind, Subject),
    /// Bans the key, unless it is banned.
    RecordOffence(Offence),
    /// Stores a pause of this many microseconds, unless a pause that ends later exists.
    Pause(Arc<Record>, u64),
    /// Makes all the swaps if each finds what it expects, or else none.
    Swap(RecordKind, Vec<Swap>),
}

#[derive(Clone)]
pub(crate) struct Swap {
    pub subject: Subject,
    /// The [text](Record::text) of the record that is there, if any.
    pub expected: Option<String>,
    /// The record to store, with times that count from now. `None` removes.
    pub new: Option<(Arc<Record>, Span)>,
}

impl Swap {
    pub fn put(before: Option<&Slot>, record: Record, span: Span) -> Self {
        let expected = before.map(|slot| slot.record.text());
        Self { subject: record.subject.clone(), expected, new: Some((record.into(), span)) }
    }

    pub fn remove(before: &Slot) -> Self {
        Self {
            subject: before.record.subject.clone(),
            expected: Some(before.record.text()),
            new: None,
        }
    }
}

/// A key has exceeded its quota. Times are in microseconds.
#[derive(Clone)]
pub(crate) struct Offence {
    /// The ban to store. Its number of offences is filled in later.
    pub(crate) record: Arc<Record>,
    /// The length of the ban for each offence. It is not empty, and the last repeats.
    pub(crate) lengths: Arc<[u64]>,
    pub(crate) memory: u64,
}

pub(crate) struct RegistryCache {
    pub overrides: RecordCache,
    pub bans: RecordCache,
    pub accounts: RecordCache,
    pub events: RecordCache,
    pub clock: Clock,
    writing: Mutex<()>,
}

impl RegistryCache {
    pub fn new(clock: Clock) -> Self {
        Self {
            overrides: RecordCache::new(),
            bans: RecordCache::new(),
            accounts: RecordCache::new(),
            events: RecordCache::new(),
            clock,
            writing: Mutex::new(()),
        }
    }

    pub fn of(&self, topic: RecordKind) -> &RecordCache {
        match topic {
            RecordKind::Overrides => &self.overrides,
            RecordKind::Bans => &self.bans,
            RecordKind::Accounts => &self.accounts,
            RecordKind::Events => &self.events,
        }
    }

    /// If this is false, `key` has no ban, override, pause, billing day or credit.
    #[inline(always)]
    pub fn may_have(&self, key: &Key) -> bool {
        self.bans.may_have(key) || self.overrides.may_have(key) || self.accounts.may_have(key)
    }

    /// The record of `subject`, unless it has been forgotten.
    pub fn get(&self, topic: RecordKind, subject: &Subject) -> Option<Slot> {
        self.of(topic).get(subject).filter(|slot| slot.span.forgotten > self.clock.unix_micros())
    }

    pub fn sweep(&self) {
        for topic in RecordKind::ALL {
            self.of(topic).sweep(self.clock.unix_micros());
        }
    }

    pub fn apply(&self, change: Change) -> Result<bool, StoreError> {
        let _writing = self.writing.lock();
        let now = self.clock.unix_micros();
        match change {
            Change::Put(topic, records) => self.put(topic, records, now).map(|()| true),
            Change::Remove(topic, subject) => {
                Ok(self.of(topic).remove(&subject).is_some_and(|span| span.forgotten > now))
            }
            Change::Swap(topic, swaps) => self.swap(topic, swaps, now),
            Change::RecordOffence(offence) => self.record_offence(offence, now),
            Change::Pause(record, time) => match self.bans.get(&record.subject) {
                Some(earlier) if earlier.span.ends >= now + time => Ok(false),
                _ => self.put(RecordKind::Bans, vec![(record, Some(time))], now).map(|()| true),
            },
        }
    }

    fn put(
        &self,
        topic: RecordKind,
        records: Vec<(Arc<Record>, Option<u64>)>,
        now: u64,
    ) -> Result<(), StoreError> {
        let cache = self.of(topic);
        let fits = || {
            let new = records.iter().filter(|(record, _)| cache.get(&record.subject).is_none());
            cache.len() + new.count() <= topic.cap()
        };
        if !fits() {
            cache.sweep(now);
            if !fits() {
                return Err(topic.over_cap());
            }
        }
        for (record, ttl) in records {
            let ends = ttl.map_or(NEVER, |ttl| now + ttl);
            cache.put(Slot { record, span: Span { ends, forgotten: ends }, origin: LOCAL });
        }
        Ok(())
    }

    fn swap(&self, topic: RecordKind, swaps: Vec<Swap>, now: u64) -> Result<bool, StoreError> {
        let found = |swap: &Swap| self.get(topic, &swap.subject).map(|slot| slot.record.text());
        if swaps.iter().any(|swap| found(swap) != swap.expected) {
            return Ok(false);
        }
        let cache = self.of(topic);
        let new = swaps.iter().filter(|swap| swap.expected.is_none()).count();
        if new > 0 && cache.len() + new > topic.cap() {
            return Err(topic.over_cap());
        }
        for Swap { subject, new, .. } in swaps {
            match new {
                Some((record, span)) => {
                    cache.put(Slot { record, span: span.after(now), origin: LOCAL });
                }
                None => _ = cache.remove(&subject),
            }
        }
        Ok(true)
    }

    fn record_offence(
        &self,
        Offence { record, lengths, memory }: Offence,
        now: u64,
    ) -> Result<bool, StoreError> {
        let is_shadow = record.is_shadow_ban();
        let earlier = self.bans.get(&record.subject);
        if earlier.is_none() && self.bans.len() >= MAX_EARNED_BANS {
            self.bans.forget_ended_near(record.subject.digest, now);
            if self.bans.len() >= MAX_EARNED_BANS {
                return Err(too_many_bans());
            }
        }
        let counts = |slot: &Slot| slot.span.forgotten > now && slot.record.binds(is_shadow);
        let offences = match earlier.filter(counts) {
            Some(slot) if slot.span.ends > now => return Ok(false),
            Some(slot) => slot.record.offences().saturating_add(1),
            None => 1,
        };
        let ends = now + lengths[lengths.len().min(offences as usize) - 1];
        let record = Record {
            content: Content::Ban { offences, is_shadow },
            ..Arc::unwrap_or_clone(record)
        };
        let span = Span { ends, forgotten: ends + memory };
        self.bans.put(Slot { record: record.into(), span, origin: LOCAL });
        Ok(true)
    }
}

pub(crate) fn too_many_bans() -> StoreError {
    StoreError::full(format!("it holds at most {MAX_EARNED_BANS} bans that clients have earned"))
}
