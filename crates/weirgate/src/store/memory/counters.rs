//! Doing operations on the counters: on one, or on several in one atomic step.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::cleanup::Cleanup;
use super::evict::{Caps, Evictor};
use super::id::{Fingerprint, Id, Naming};
use super::ranking::Candidate;
use super::shard::{Shard, Slot};
use super::table::{Guard, Lock, Table, shard_of};
use crate::algorithm::{Heat, Mark, Moment, Operation, Reading, State, StoreId};
use crate::aside::aside;
use crate::store::{INLINE, NamedQuota};
use crate::{Clock, Key};

/// What the handles of a memory store share.
pub(crate) struct Counters {
    pub(super) table: Table,
    pub(super) evictor: Evictor,
    pub(super) cleanup: Cleanup,
    naming: Naming,
    id: StoreId,
}

impl Counters {
    pub(super) fn new(clock: Clock, caps: Caps, cleanup_interval: Option<Duration>) -> Self {
        let (naming, hasher) = if clock.is_manual() {
            (Naming::Repeatable, ahash::RandomState::with_seeds(1, 2, 3, 4))
        } else {
            (Naming::secret(), ahash::RandomState::new())
        };
        Self {
            table: Table::new(clock, hasher),
            evictor: Evictor::new(caps),
            cleanup: Cleanup::new(cleanup_interval),
            naming,
            id: random_id(),
        }
    }

    #[inline(always)]
    pub fn fingerprint(&self, key: &Key) -> Fingerprint {
        self.naming.fingerprint(key)
    }

    /// Works out where a counter lies, and starts to fetch it.
    #[inline(always)]
    pub fn access<'a>(
        self: &'a Arc<Self>,
        named: &'a NamedQuota,
        key: Fingerprint,
        operation: Operation,
    ) -> Access<'a> {
        let id = self.naming.id(named, key);
        let hash = self.table.hash(id);
        self.table.prefetch(hash);
        Access { counters: self, named, id, hash, operation: operation.in_store(self.id) }
    }

    pub(super) fn sweep(&self) {
        self.table.sweep();
        self.evictor.rest(&self.table);
    }

    /// Follows the insertion or growth of counters, once no shard is locked.
    #[inline(never)]
    fn grown(self: &Arc<Self>, newcomers: &[Candidate]) {
        self.cleanup.start(|| {
            let counters = Arc::downgrade(self);
            move || {
                if let Some(counters) = counters.upgrade() {
                    counters.sweep();
                }
            }
        });
        self.evictor.make_room(&self.table, newcomers);
    }
}

fn random_id() -> StoreId {
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    StoreId((random as u32).max(StoreId::SHARED.0 + 1))
}

/// An operation on a counter that is about to be done.
pub(crate) struct Access<'a> {
    counters: &'a Arc<Counters>,
    pub named: &'a NamedQuota,
    id: Id,
    hash: u64,
    operation: Operation,
}

/// What came of an access.
struct Done {
    reading: Reading,
    mark: Mark,
    /// The counter, if it is new or now takes more memory.
    newcomer: Option<Candidate>,
}

impl<'a> Access<'a> {
    /// Does it by itself.
    #[inline(always)]
    pub fn apply(&self) -> Reading {
        let time = self.clock().micros();
        let mut shard = self.lock().lock();
        let now = self.counters.table.now(&mut shard, time);
        let done = self.update(&mut shard, true, now);
        drop(shard);
        if let Some(newcomer) = done.newcomer {
            self.counters.grown(&[newcomer]);
        }
        done.reading
    }

    #[inline(always)]
    pub fn is_same_counter(&self, other: &Self) -> bool {
        self.id == other.id && Arc::ptr_eq(self.counters, other.counters)
    }

    #[inline(always)]
    fn clock(&self) -> &'a Clock {
        &self.counters.table.clock
    }

    #[inline(always)]
    fn lock(&self) -> &'a Lock {
        self.counters.table.shard(shard_of(self.hash))
    }

    #[inline(always)]
    fn admits(&self, shard: &mut Shard, now: u64) -> bool {
        let meter = &self.named.meter;
        match shard.find(self.hash, self.id) {
            Some(state) => meter.admits(state, self.operation, now),
            None => meter.admits(&State::default(), self.operation, now),
        }
    }

    #[inline(always)]
    fn update(&self, shard: &mut Shard, others_admit: bool, now: u64) -> Done {
        let table = &self.counters.table;
        let at = Moment { time: now, generation: shard.generation };
        let Some(state) = shard.find(self.hash, self.id) else {
            let access = Access { ..*self };
            return aside(move || access.create(shard, others_admit, at));
        };
        let bytes_before = state.heap_bytes();
        let mut done = self.step(state, others_admit, at);
        let bytes = state.heap_bytes();
        table.count_log_bytes(bytes_before, bytes);
        if bytes > bytes_before {
            done.newcomer = Some(Candidate { hash: self.hash, heat: Heat::of(state, now) });
        }
        // Only a correction can make a counter end sooner.
        if !self.operation.is_question() {
            match state.ends() {
                0 => table.remove(shard, self.hash, self.id),
                ends => shard.soonest = shard.soonest.min(ends),
            }
        }
        done
    }

    /// Keeps a counter only if the operation has left something in it.
    fn create(&self, shard: &mut Shard, others_admit: bool, at: Moment) -> Done {
        let mut state = State::default();
        let mut done = self.step(&mut state, others_admit, at);
        if state.ends() > at.time {
            done.newcomer = Some(Candidate { hash: self.hash, heat: Heat::of(&state, at.time) });
            self.counters.table.insert(shard, self.hash, Slot { id: self.id, state });
        }
        done
    }

    #[inline(always)]
    fn step(&self, state: &mut State, others_admit: bool, at: Moment) -> Done {
        let meter = &self.named.meter;
        let reading = meter.apply(state, self.operation, others_admit, at);
        meter.leave_note(state, self.operation, reading);
        let mark = meter.mark(reading, at.time, state.generation(), self.counters.id);
        Done { reading, mark, newcomer: None }
    }
}

/// Does all `accesses` in one atomic step, also if they are in several stores. No two are of the
/// same counter. `each` is told what came of each, in order, while the counters are locked.
#[inline(always)]
pub(crate) fn apply_together(
    accesses: &[Access<'_>],
    mut each: impl FnMut(&Access<'_>, Reading, Mark),
) {
    let Some(first) = accesses.first() else { return };
    let first_time = first.clock().micros();
    let time_of = |access: &Access<'_>| {
        if access.clock().is_same(first.clock()) { first_time } else { access.clock().micros() }
    };
    let mut locked = Locked::new(accesses);

    let mut all_admit = true;
    let mut times: SmallVec<[u64; INLINE]> = SmallVec::new();
    for access in accesses {
        let shard = locked.shard_of(access);
        let now = access.counters.table.now(shard, time_of(access));
        all_admit &= access.admits(shard, now);
        times.push(now);
    }

    let mut newcomers: SmallVec<[_; INLINE]> = SmallVec::new();
    for (access, &now) in accesses.iter().zip(&times) {
        let done = access.update(locked.shard_of(access), all_admit, now);
        each(access, done.reading, done.mark);
        if let Some(newcomer) = done.newcomer {
            newcomers.push((access.counters, newcomer));
        }
    }

    drop(locked);
    if !newcomers.is_empty() {
        tell_stores(&mut newcomers);
    }
}

/// Tells each store of all its newcomers at once, so that none of them evicts another.
#[inline(never)]
fn tell_stores(newcomers: &mut [(&Arc<Counters>, Candidate)]) {
    newcomers.sort_by_key(|(counters, _)| Arc::as_ptr(counters));
    for of_store in newcomers.chunk_by(|(one, _), (other, _)| Arc::ptr_eq(one, other)) {
        let candidates: SmallVec<[Candidate; INLINE]> =
            of_store.iter().map(|&(_, candidate)| candidate).collect();
        of_store[0].0.grown(&candidates);
    }
}

/// The shards of a list.
struct Locked<'a>(SmallVec<[(&'a Lock, Guard<'a>); INLINE]>);

impl<'a> Locked<'a> {
    /// Locks them in the order of their addresses, so that two lists cannot wait for each other.
    #[inline(always)]
    fn new(accesses: &[Access<'a>]) -> Self {
        let mut locks: SmallVec<[&Lock; INLINE]> = accesses.iter().map(Access::lock).collect();
        locks.sort_unstable_by_key(|&lock| std::ptr::from_ref(lock));
        locks.dedup_by_key(|lock| std::ptr::from_ref(*lock));
        Self(locks.iter().map(|&lock| (lock, lock.lock())).collect())
    }

    #[inline(always)]
    fn shard_of(&mut self, access: &Access<'_>) -> &mut Shard {
        let at = self.0.partition_point(|&(lock, _)| std::ptr::from_ref(lock) < access.lock());
        &mut self.0[at].1
    }
}
