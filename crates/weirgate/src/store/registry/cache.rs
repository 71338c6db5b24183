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

impl Change {
    /// The subjects of the records that it reads or writes.
    #[cfg(feature = "postgres")]
    pub fn subjects(&self) -> Vec<&Subject> {
        match self {
            Self::Put(_, records) => records.iter().map(|(record, _)| &record.subject).collect(),
            Self::Remove(_, subject) => vec![subject],
            Self::RecordOffence(Offence { record, .. }) | Self::Pause(record, _) => {
                vec![&record.subject]
            }
            Self::Swap(_, swaps) => swaps.iter().map(|swap| &swap.subject).collect(),
        }
    }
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

/// What a change does to one record.
pub(crate) struct Edit {
    pub topic: RecordKind,
    pub subject: Subject,
    /// `None` removes.
    pub new: Option<(Arc<Record>, Span)>,
}

impl Edit {
    pub fn put(topic: RecordKind, record: Arc<Record>, span: Span) -> Self {
        Self { topic, subject: record.subject.clone(), new: Some((record, span)) }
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
        let (changed, edits) = self.plan(&change, self.clock.unix_micros())?;
        for Edit { topic, subject, new } in edits {
            match new {
                Some((record, span)) => self.of(topic).put(Slot { record, span, origin: LOCAL }),
                None => _ = self.of(topic).remove(&subject),
            }
        }
        Ok(changed)
    }

    /// The result of a change, and the edits that make it.
    pub fn plan(&self, change: &Change, now: u64) -> Result<(bool, Vec<Edit>), StoreError> {
        let edits = match change {
            Change::Put(topic, records) => self.put(*topic, records, now)?,
            Change::Remove(topic, subject) => {
                let edit = Edit { topic: *topic, subject: subject.clone(), new: None };
                return Ok((self.get(*topic, subject).is_some(), vec![edit]));
            }
            Change::Swap(topic, swaps) => self.swap(*topic, swaps, now)?,
            Change::RecordOffence(offence) => Vec::from_iter(self.ban(offence, now)?),
            Change::Pause(record, time) => match self.bans.get(&record.subject) {
                Some(earlier) if earlier.span.ends >= now + time => Vec::new(),
                _ => self.put(RecordKind::Bans, &[(record.clone(), Some(*time))], now)?,
            },
        };
        Ok((!edits.is_empty(), edits))
    }

    fn put(
        &self,
        topic: RecordKind,
        records: &[(Arc<Record>, Option<u64>)],
        now: u64,
    ) -> Result<Vec<Edit>, StoreError> {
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
        let edit = |(record, ttl): &(Arc<Record>, Option<u64>)| {
            let ends = ttl.map_or(NEVER, |ttl| now + ttl);
            Edit::put(topic, record.clone(), Span { ends, forgotten: ends })
        };
        Ok(records.iter().map(edit).collect())
    }

    fn swap(&self, topic: RecordKind, swaps: &[Swap], now: u64) -> Result<Vec<Edit>, StoreError> {
        let found = |swap: &Swap| self.get(topic, &swap.subject).map(|slot| slot.record.text());
        if swaps.iter().any(|swap| found(swap) != swap.expected) {
            return Ok(Vec::new());
        }
        let new = swaps.iter().filter(|swap| swap.expected.is_none()).count();
        if new > 0 && self.of(topic).len() + new > topic.cap() {
            return Err(topic.over_cap());
        }
        let edit = |Swap { subject, new, .. }: &Swap| {
            let new = new.clone().map(|(record, span)| (record, span.after(now)));
            Edit { topic, subject: subject.clone(), new }
        };
        Ok(swaps.iter().map(edit).collect())
    }

    /// `None` if the key is banned already.
    fn ban(&self, offence: &Offence, now: u64) -> Result<Option<Edit>, StoreError> {
        let Offence { record, lengths, memory } = offence;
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
            Some(slot) if slot.span.ends > now => return Ok(None),
            Some(slot) => slot.record.offences().saturating_add(1),
            None => 1,
        };
        let ends = now + lengths[lengths.len().min(offences as usize) - 1];
        let record = Record { content: Content::Ban { offences, is_shadow }, ..(**record).clone() };
        Ok(Some(Edit::put(
            RecordKind::Bans,
            record.into(),
            Span { ends, forgotten: ends + memory },
        )))
    }
}

pub(crate) fn too_many_bans() -> StoreError {
    StoreError::full(format!("it holds at most {MAX_EARNED_BANS} bans that clients have earned"))
}
