//! The records of one kind that this process knows, by their digests.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use super::hints::Hints;
use super::record::{self, Content, NEVER, Span, Subject};
use super::slot::{LOCAL, Packed, Slot, Texts};
use crate::Key;

const SHARD_BITS: u32 = 8;

pub(crate) struct RecordCache {
    shards: Box<[RwLock<Shard>]>,
    texts: Texts,
    len: AtomicUsize,
    hints: OnceLock<Hints>,
    /// How many records have no hint.
    unhinted: AtomicUsize,
    /// How many records were made in this process.
    local: AtomicUsize,
    /// The subjects that have changed since the last save, if there is a state file.
    pub unsaved: OnceLock<Mutex<HashSet<Subject>>>,
}

struct Shard {
    /// The records of each digest, sorted by limiter name.
    slots: HashMap<u128, SmallVec<[Packed; 1]>, ahash::RandomState>,
    /// No record in this shard is forgotten before this time.
    soonest: u64,
}

impl RecordCache {
    pub fn new() -> Self {
        let shard = |_| RwLock::new(Shard { slots: HashMap::default(), soonest: NEVER });
        Self {
            shards: (0..1 << SHARD_BITS).map(shard).collect(),
            texts: Texts::default(),
            len: AtomicUsize::new(0),
            hints: OnceLock::new(),
            unhinted: AtomicUsize::new(0),
            local: AtomicUsize::new(0),
            unsaved: OnceLock::new(),
        }
    }

    /// Includes expired records, until they are swept.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    /// If this is false, the cache has no record of `key`.
    #[inline(always)]
    pub fn may_have(&self, key: &Key) -> bool {
        self.len() > 0
            && (self.unhinted.load(Relaxed) > 0
                || key.is_only_digest()
                || matches!(self.hints.get(), Some(hints) if hints.has(record::hint(key))))
    }

    fn shard(&self, digest: u128) -> &RwLock<Shard> {
        &self.shards[shard_of(digest)]
    }

    /// The last of a key's records that is `wanted`. A record for all limiters sorts first, so a
    /// named record wins.
    pub fn find(&self, digest: u128, wanted: impl Fn(&str, Span) -> bool) -> Option<Slot> {
        let shard = self.shard(digest).read();
        let found =
            shard.slots.get(&digest)?.iter().rfind(|slot| wanted(slot.name(), slot.span))?;
        Some(found.unpack(digest))
    }

    /// Calls `visit` with the name, the times and the content of each of a key's records, and copies nothing.
    pub fn visit(&self, digest: u128, mut visit: impl FnMut(&str, Span, &Content)) {
        for slot in self.shard(digest).read().slots.get(&digest).into_iter().flatten() {
            visit(slot.name(), slot.span, slot.content());
        }
    }

    pub fn all_of(&self, digest: u128) -> Vec<Slot> {
        let shard = self.shard(digest).read();
        shard.slots.get(&digest).into_iter().flatten().map(|slot| slot.unpack(digest)).collect()
    }

    /// The records with the `wanted` content, in no order.
    pub fn matching(&self, wanted: impl Fn(&Content) -> bool) -> Vec<Slot> {
        let mut found = Vec::new();
        for shard in self.shards.iter().filter(|_| self.len() > 0) {
            for (&digest, slots) in &shard.read().slots {
                let slots = slots.iter().filter(|slot| wanted(slot.content()));
                found.extend(slots.map(|slot| slot.unpack(digest)));
            }
        }
        found
    }

    pub fn get(&self, subject: &Subject) -> Option<Slot> {
        self.find(subject.digest, |name, _| name == &*subject.name)
    }

    pub fn put(&self, slot: Slot) {
        let digest = slot.record.subject.digest;
        let slot = self.texts.pack(slot);
        let mut shard = self.shard(digest).write();
        self.count_in(digest, &slot);
        shard.soonest = shard.soonest.min(slot.span.forgotten);
        let slots = shard.slots.entry(digest).or_default();
        match slots.binary_search_by(|other| other.name().cmp(slot.name())) {
            Ok(at) => self.count_out(digest, &std::mem::replace(&mut slots[at], slot)),
            Err(at) => slots.insert(at, slot),
        }
    }

    pub fn remove(&self, subject: &Subject) -> Option<Span> {
        let mut shard = self.shard(subject.digest).write();
        let slots = shard.slots.get_mut(&subject.digest)?;
        let slot = slots.remove(slots.iter().position(|slot| slot.name() == &*subject.name)?);
        if slots.is_empty() {
            shard.slots.remove(&subject.digest);
        }
        self.count_out(subject.digest, &slot);
        Some(slot.span)
    }

    /// Drops the records that are to be forgotten by `now`.
    pub fn sweep(&self, now: u64) {
        for shard in self.shards.iter().filter(|shard| shard.read().soonest <= now) {
            self.retain_in(shard, |slot| slot.span.forgotten > now);
        }
    }

    /// Drops the expired records in the shard of `digest`, even if their offences still count. One
    /// shard is quick to scan.
    pub fn forget_ended_near(&self, digest: u128, now: u64) {
        self.retain_in(self.shard(digest), |slot| slot.span.ends > now);
    }

    /// The subjects of the records that are `wanted`.
    #[cfg(any(feature = "remote", feature = "shared-file", feature = "state-file"))]
    pub fn subjects(&self, wanted: impl Fn(super::slot::Origin, Span) -> bool) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for shard in &self.shards {
            for (&digest, slots) in &shard.read().slots {
                let found = slots.iter().filter(|slot| wanted(slot.origin, slot.span));
                subjects.extend(found.map(|slot| slot.subject(digest)));
            }
        }
        subjects
    }

    /// Whether there are records that a shared store has never had.
    #[cfg(any(feature = "postgres", feature = "shared-file"))]
    pub fn has_local(&self) -> bool {
        self.local.load(Relaxed) > 0
    }

    /// Drops the bans that never reached the store. Pauses are kept until they end.
    #[cfg(feature = "redis")]
    pub fn drop_local_bans(&self) {
        for shard in &self.shards {
            self.retain_in(shard, |slot| slot.origin != LOCAL || record::is_pause(slot.name()));
        }
    }

    fn retain_in(&self, shard: &RwLock<Shard>, keep: impl Fn(&Packed) -> bool) {
        let mut shard = shard.write();
        let mut soonest = NEVER;
        shard.slots.retain(|&digest, slots| {
            slots.retain(|slot| {
                let is_kept = keep(slot);
                if is_kept {
                    soonest = soonest.min(slot.span.forgotten);
                } else {
                    self.count_out(digest, slot);
                }
                is_kept
            });
            !slots.is_empty()
        });
        shard.soonest = soonest;
        let room = 2 * shard.slots.len();
        shard.slots.shrink_to(room);
    }

    /// Calls `visit` with each record past `after`, in the order of their digests, until it returns
    /// false.
    pub fn walk(&self, after: Option<&Subject>, mut visit: impl FnMut(Slot) -> bool) {
        let first = after.map_or(0, |after| after.digest);
        let is_passed = |subject: &Subject| {
            after.is_some_and(|after| subject.digest == first && *subject.name <= *after.name)
        };
        for shard in &self.shards[shard_of(first)..] {
            let shard = shard.read();
            let mut keys =
                Vec::from_iter(shard.slots.iter().filter(|(digest, _)| **digest >= first));
            keys.sort_unstable_by_key(|(digest, _)| **digest);
            let slots = keys
                .into_iter()
                .flat_map(|(&digest, slots)| slots.iter().map(move |slot| slot.unpack(digest)));
            if !slots.filter(|slot| !is_passed(&slot.record.subject)).all(&mut visit) {
                return;
            }
        }
    }

    fn count_in(&self, digest: u128, slot: &Packed) {
        match slot.hint {
            Some(hint) => self.hints.get_or_init(Hints::new).count(hint, 1),
            None => _ = self.unhinted.fetch_add(1, Relaxed),
        }
        self.local.fetch_add((slot.origin == LOCAL).into(), Relaxed);
        self.len.fetch_add(1, Release);
        self.note_change(digest, slot);
    }

    fn count_out(&self, digest: u128, slot: &Packed) {
        match slot.hint {
            Some(hint) => self.hints.get_or_init(Hints::new).count(hint, -1),
            None => _ = self.unhinted.fetch_sub(1, Relaxed),
        }
        self.local.fetch_sub((slot.origin == LOCAL).into(), Relaxed);
        self.len.fetch_sub(1, Release);
        self.note_change(digest, slot);
        self.texts.forget(slot);
    }

    fn note_change(&self, digest: u128, slot: &Packed) {
        if let Some(unsaved) = self.unsaved.get() {
            unsaved.lock().insert(slot.subject(digest));
        }
    }
}

fn shard_of(digest: u128) -> usize {
    (digest >> (u128::BITS - SHARD_BITS)) as usize
}
