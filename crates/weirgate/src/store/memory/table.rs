//! The sharded table of counters, and its memory accounting.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::id::Id;
use super::prefetch::TableAddress;
use super::shard::{Shard, Slot};
use crate::Clock;
use crate::algorithm::StoredCounter;

/// Enough shards that growing or sweeping one takes microseconds, at a million keys.
pub(super) const SHARDS: usize = 1024;

/// A spin lock, because a shard is held for nanoseconds and can be released with a plain store. A
/// thread that finds it taken yields its core.
pub(super) type Lock = spin::mutex::SpinMutex<Shard, spin::Yield>;
pub(super) type Guard<'a> = spin::mutex::SpinMutexGuard<'a, Shard>;

const _: () = assert!(size_of::<Lock>() <= 64, "a lock and its shard share one cache line");

pub(super) struct Table {
    shards: [CachePadded<Lock>; SHARDS],
    addresses: [TableAddress; SHARDS],
    usage: CachePadded<Usage>,
    pub clock: Clock,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct Usage {
    counters: AtomicUsize,
    /// How many of the counters belong to calendar quotas.
    calendars: AtomicUsize,
    log_bytes: AtomicUsize,
}

impl Table {
    pub fn new(clock: Clock, hasher: ahash::RandomState) -> Self {
        Self {
            shards: std::array::from_fn(|_| CachePadded::new(Lock::new(Shard::new()))),
            addresses: std::array::from_fn(|_| TableAddress::default()),
            usage: CachePadded::default(),
            clock,
            hasher,
        }
    }

    pub fn len(&self) -> usize {
        self.usage.counters.load(Relaxed)
    }

    pub fn calendars(&self) -> usize {
        self.usage.calendars.load(Relaxed)
    }

    /// The heap memory that the counters' logs take.
    pub fn log_bytes(&self) -> usize {
        self.usage.log_bytes.load(Relaxed)
    }

    #[inline(always)]
    pub fn hash(&self, id: Id) -> u64 {
        self.hasher.hash_one(id.0)
    }

    #[inline(always)]
    pub fn shard(&self, at: usize) -> &Lock {
        &self.shards[at]
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        self.addresses[shard_of(hash)].prefetch(self.shard(shard_of(hash)), hash);
    }

    /// The current time in `shard`. `time` was read before the lock was taken, and another thread
    /// may have come first with a later time. Only a manual clock may step back.
    #[inline(always)]
    pub fn now(&self, shard: &mut Shard, time: u64) -> u64 {
        shard.latest = shard.latest.max(time);
        if self.clock.is_manual() { time } else { shard.latest }
    }

    pub fn insert(&self, shard: &mut Shard, hash: u64, slot: Slot) {
        let must_grow = shard.is_full();
        if must_grow {
            shard.resize(1, |id| self.hash(id));
        }
        shard.soonest = shard.soonest.min(slot.stored.ends());
        self.usage.counters.fetch_add(1, Relaxed);
        if slot.stored.is_calendar() {
            self.usage.calendars.fetch_add(1, Relaxed);
        }
        self.count_log_bytes(0, slot.stored.heap_bytes());
        shard.slots.insert_unique(hash, slot, |slot| self.hash(slot.id));
        if must_grow {
            self.addresses[shard_of(hash)].update(&shard.slots);
        }
    }

    /// Removes a counter, which need not have expired.
    pub fn remove(&self, shard: &mut Shard, hash: u64, id: Id) -> Option<Slot> {
        let (slot, _) = shard.slots.find_entry(hash, |slot| slot.id == id).ok()?.remove();
        shard.next_generation();
        self.uncount_calendar(&slot.stored);
        self.dropped(shard, shard_of(hash), 1, slot.stored.heap_bytes());
        Some(slot)
    }

    #[inline(always)]
    pub fn count_log_bytes(&self, before: usize, after: usize) {
        if before != after {
            self.usage.log_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// Removes expired counters, one shard at a time.
    pub fn sweep(&self) {
        for at in 0..SHARDS {
            let mut shard = self.shard(at).lock();
            let now = self.now(&mut shard, self.clock.micros());
            if shard.soonest <= now {
                self.drop_expired(&mut shard, at, now, |_, _| ());
            }
        }
    }

    /// Removes the expired counters of the shard at index `at`, and calls `visit` with the others.
    pub fn drop_expired(
        &self,
        shard: &mut Shard,
        at: usize,
        now: u64,
        mut visit: impl FnMut(Id, &StoredCounter),
    ) {
        let before = shard.slots.len();
        let mut soonest = u64::MAX;
        let mut log_bytes = 0;
        shard.slots.retain(|Slot { id, stored }| {
            let is_live = stored.ends() > now;
            if is_live {
                soonest = soonest.min(stored.ends());
                visit(*id, stored);
            } else {
                log_bytes += stored.heap_bytes();
                self.uncount_calendar(stored);
            }
            is_live
        });
        shard.soonest = soonest;
        if shard.slots.len() < before {
            self.dropped(shard, at, before - shard.slots.len(), log_bytes);
            // `remove` leaves a small table, so that a slot's next holder need not allocate.
            if shard.slots.is_empty() {
                self.shrink(shard, at);
            }
        }
    }

    fn uncount_calendar(&self, stored: &StoredCounter) {
        if stored.is_calendar() {
            self.usage.calendars.fetch_sub(1, Relaxed);
        }
    }

    fn dropped(&self, shard: &mut Shard, at: usize, counters: usize, log_bytes: usize) {
        self.usage.counters.fetch_sub(counters, Relaxed);
        self.count_log_bytes(log_bytes, 0);
        if shard.is_sparse() {
            self.shrink(shard, at);
        }
    }

    fn shrink(&self, shard: &mut Shard, at: usize) {
        shard.resize(0, |id| self.hash(id));
        self.addresses[at].update(&shard.slots);
    }
}

/// The hash table within a shard uses the lowest and the highest bits, so this uses the middle
/// ones.
#[inline(always)]
pub(super) fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}
