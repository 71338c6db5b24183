//! The sharded table, and checks against it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::cleanup::Cleanup;
use super::evict;
use super::prefetch::Whereabouts;
use super::shard::{Id, Shard, Slot};
use crate::Clock;
use crate::algorithm::{Moment, Reading, State};
use crate::aside::aside;
use crate::decision::INLINE;
use crate::store::batch::Hashing;
use crate::store::{Batch, Operation, Readings, Rule};

/// Enough that growing or sweeping one takes microseconds, at a million keys.
pub(super) const SHARDS: usize = 1024;

/// It is held for nanoseconds, and released with a plain store. A thread that finds it taken yields
/// its core.
type Mutex<T> = spin::mutex::SpinMutex<T, spin::Yield>;

/// Keeps what threads write to off each other's cache lines.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Apart<T>(T);

impl<T> Deref for Apart<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

const _: () = assert!(size_of::<Mutex<Shard>>() <= align_of::<Apart<()>>());

pub(super) struct Table {
    pub shards: [Apart<Mutex<Shard>>; SHARDS],
    /// No key in the shard has less heat. Written under the shard's lock.
    pub coldest: [AtomicU8; SHARDS],
    /// No key in the shard ends sooner. Written under the shard's lock.
    pub soonest: [AtomicU64; SHARDS],
    whereabouts: [Whereabouts; SHARDS],
    pub len: Apart<AtomicUsize>,
    pub evictions: Apart<AtomicU64>,
    pub max_keys: usize,
    pub clock: Clock,
    pub cleanup: Cleanup,
    pub hashing: Hashing,
    hasher: ahash::RandomState,
}

impl Table {
    pub fn new(clock: Clock, max_keys: usize, cleanup_interval: Option<Duration>) -> Self {
        let (hashing, hasher) = if clock.is_manual() {
            (Hashing::Repeatable, ahash::RandomState::with_seeds(1, 2, 3, 4))
        } else {
            (Hashing::Secret, ahash::RandomState::new())
        };
        Self {
            shards: std::array::from_fn(|_| Apart::default()),
            coldest: [const { AtomicU8::new(u8::MAX) }; SHARDS],
            soonest: [const { AtomicU64::new(u64::MAX) }; SHARDS],
            whereabouts: std::array::from_fn(|_| Whereabouts::default()),
            len: Apart::default(),
            evictions: Apart::default(),
            max_keys,
            clock,
            cleanup: Cleanup::new(cleanup_interval),
            hashing,
            hasher,
        }
    }

    #[inline(always)]
    pub fn hash(&self, id: Id) -> u64 {
        self.hasher.hash_one(id.0)
    }

    /// `time` may have been read before the lock was taken, and another thread may have come first
    /// with a later one. A manual clock may step back, and is believed.
    #[inline(always)]
    pub fn now(&self, latest: &mut u64, time: u64) -> u64 {
        *latest = time.max(*latest);
        if self.clock.is_manual() { time } else { *latest }
    }

    #[inline(always)]
    pub fn check(self: &Arc<Self>, rule: &Rule, id: Id, cost: u64) -> Reading {
        let hash = self.hash(id);
        self.whereabouts[shard_of(hash)].prefetch(&self.shards[shard_of(hash)], hash);
        let time = self.clock.micros();
        let mut guard = self.shards[shard_of(hash)].lock();
        let Shard { slots, recent, latest, generation, .. } = &mut *guard;
        let Some(slot) = recent.find(slots, hash, id) else {
            return aside(move || self.check_new(guard, rule, id, cost, time));
        };
        let at = Moment { time: self.now(latest, time), generation: *generation };
        let reading = rule.meter.check(&mut slot.state, cost, at);
        self.rank(shard_of(hash), &mut slot.state, rule, reading);
        reading
    }

    #[inline(never)]
    fn check_new(
        self: &Arc<Self>,
        mut shard: impl DerefMut<Target = Shard>,
        rule: &Rule,
        id: Id,
        cost: u64,
        time: u64,
    ) -> Reading {
        let at = Moment { time: self.now(&mut shard.latest, time), generation: shard.generation };
        let (hash, mut state) = (self.hash(id), State::default());
        let reading = rule.meter.check(&mut state, cost, at);
        if state.ends() > at.time {
            self.rank(shard_of(hash), &mut state, rule, reading);
            self.insert(&mut shard, hash, Slot { id, state });
            drop(shard);
            self.grown(shard_of(hash), &[id]);
        }
        reading
    }

    pub fn apply(self: &Arc<Self>, batch: &Batch<'_>) -> Readings {
        let ids: SmallVec<[Id; INLINE]> =
            batch.entries().map(|e| Id::new(&e.rule, &e.key, self.hashing)).collect();
        let hashes: SmallVec<[u64; INLINE]> = ids.iter().map(|&id| self.hash(id)).collect();

        // Locks are taken in one order, so that two batches cannot wait for each other.
        let mut order: SmallVec<[usize; INLINE]> = hashes.iter().copied().map(shard_of).collect();
        order.sort_unstable();
        order.dedup();
        let mut shards: SmallVec<[_; INLINE]> =
            order.iter().map(|&at| self.shards[at].lock()).collect();
        let locked = |hash: u64| order.partition_point(|&at| at < shard_of(hash));
        let time = self.clock.micros();
        let now = shards.iter().fold(time, |time, shard| time.max(shard.latest));
        let now = if self.clock.is_manual() { time } else { now };
        shards.iter_mut().for_each(|shard| shard.latest = now);

        let mut states: SmallVec<[(State, u16); INLINE]> = SmallVec::new();
        for (&id, &hash) in ids.iter().zip(&hashes) {
            let shard = &mut *shards[locked(hash)];
            let slot = shard.slots.find_mut(hash, |slot| slot.id == id);
            let state = slot.map(|slot| std::mem::take(&mut slot.state)).unwrap_or_default();
            states.push((state, shard.generation));
        }
        let readings = batch.decide_states(now, &mut states);

        let mut gained = None;
        for (at, (entry, (mut state, _))) in batch.entries().zip(states).enumerate() {
            let (id, hash) = (ids[at], hashes[at]);
            let shard = &mut *shards[locked(hash)];
            if batch.operation != Operation::Peek {
                self.rank(shard_of(hash), &mut state, &entry.rule, readings.0[at].0);
            }
            match (shard.slots.find_entry(hash, |slot| slot.id == id), state.ends()) {
                (Ok(slot), 0) => {
                    slot.remove();
                    shard.next_generation();
                    self.len.fetch_sub(1, Relaxed);
                }
                (Ok(slot), ends) => {
                    slot.into_mut().state = state;
                    self.note_end(shard_of(hash), ends);
                }
                (Err(_), 0) => {}
                (Err(_), _) => {
                    self.insert(shard, hash, Slot { id, state });
                    gained.get_or_insert(shard_of(hash));
                }
            }
        }
        drop(shards);
        if let Some(shard) = gained {
            self.grown(shard, &ids);
        }
        readings
    }

    #[inline(always)]
    fn rank(&self, shard: usize, state: &mut State, rule: &Rule, reading: Reading) {
        let heat = evict::heat(rule, reading);
        // A refusal then leaves the slot unwritten, so that other cores can keep their copy.
        if *state.heat() != heat {
            *state.heat() = heat;
        }
        if heat < self.coldest[shard].load(Relaxed) {
            self.coldest[shard].store(heat, Relaxed);
        }
    }

    fn note_end(&self, shard: usize, ends: u64) {
        if ends < self.soonest[shard].load(Relaxed) {
            self.soonest[shard].store(ends, Relaxed);
        }
    }

    fn insert(&self, shard: &mut Shard, hash: u64, slot: Slot) {
        self.note_end(shard_of(hash), slot.state.ends());
        let (slots, rehash) = (&mut shard.slots, |slot: &Slot| self.hash(slot.id));
        if slots.len() < slots.capacity() {
            slots.insert_unique(hash, slot, rehash);
        } else {
            // The marks that dropped keys leave take room too, and hashbrown would double a table
            // that is only half full of keys.
            let roomier = HashTable::with_capacity(slots.len() + slots.len() / 8 + 1);
            for slot in std::mem::replace(slots, roomier).into_iter().chain([slot]) {
                slots.insert_unique(rehash(&slot), slot, rehash);
            }
            self.whereabouts[shard_of(hash)].update(slots);
        }
        self.len.fetch_add(1, Relaxed);
    }

    /// Follows an insertion, once no lock is held.
    fn grown(self: &Arc<Self>, shard: usize, newcomers: &[Id]) {
        self.cleanup.start(|| {
            let table = Arc::downgrade(self);
            move || table.upgrade().iter().for_each(|table| table.sweep_all())
        });
        evict::down_to_cap(self, shard, newcomers);
    }

    pub fn sweep_all(&self) {
        (0..SHARDS).for_each(|at| self.sweep(at));
    }

    /// Drops the keys of one shard that no longer matter.
    pub fn sweep(&self, at: usize) {
        let mut shard = self.shards[at].lock();
        let now = self.now(&mut shard.latest, self.clock.micros());
        let slots = &mut shard.slots;
        if self.soonest[at].load(Relaxed) <= now {
            let (before, mut soonest) = (slots.len(), u64::MAX);
            slots.retain(|slot| {
                let ends = slot.state.ends();
                soonest = if ends > now { soonest.min(ends) } else { soonest };
                ends > now
            });
            self.soonest[at].store(soonest, Relaxed);
            self.len.fetch_sub(before - slots.len(), Relaxed);
        }
        if slots.len() <= slots.num_buckets() / 8 {
            slots.shrink_to(slots.len() * 2, |slot| self.hash(slot.id));
            self.whereabouts[at].update(slots);
        }
    }
}

/// The table within a shard uses the lowest and the highest bits, so this takes others.
#[inline(always)]
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}
