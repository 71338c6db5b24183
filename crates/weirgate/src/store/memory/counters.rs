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
    pub fn access<'a, O>(
        self: &'a Arc<Self>,
        named: &'a NamedQuota,
        key: Fingerprint,
        operation: O,
    ) -> Access<'a, O> {
        let id = self.naming.id(named, key);
        let hash = self.table.hash(id);
        self.table.prefetch(hash);
        Access { counters: self, named, id, hash, operation }
    }

    /// What fills a list of accesses until the real ones are written over it.
    #[inline(always)]
    pub fn placeholder<'a>(self: &'a Arc<Self>, named: &'a NamedQuota) -> Access<'a, CheckOf> {
        Access { counters: self, named, id: Id(0), hash: 0, operation: CheckOf(0) }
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

/// An operation that is known to be a check of this cost. The code for the others is then left out.
#[derive(Clone, Copy)]
pub(crate) struct CheckOf(pub u64);

impl From<CheckOf> for Operation {
    #[inline(always)]
    fn from(CheckOf(cost): CheckOf) -> Self {
        Self::Check(cost)
    }
}

/// An operation on a counter that is about to be done.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a, O> {
    counters: &'a Arc<Counters>,
    pub named: &'a NamedQuota,
    id: Id,
    hash: u64,
    operation: O,
}

/// What came of an access.
struct Done {
    reading: Reading,
    mark: Mark,
    /// The counter, if it is new or now takes more memory.
    newcomer: Option<Candidate>,
}

impl<'a, O: Copy + Into<Operation>> Access<'a, O> {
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
    fn operation(&self) -> Operation {
        self.operation.into().in_store(self.counters.id)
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
            Some(state) => meter.admits(state, self.operation(), now),
            None => meter.admits(&State::default(), self.operation(), now),
        }
    }

    #[inline(always)]
    fn update(&self, shard: &mut Shard, others_admit: bool, now: u64) -> Done {
        let table = &self.counters.table;
        let at = Moment { time: now, generation: shard.generation };
        let Some(state) = shard.find(self.hash, self.id) else {
            let access = *self;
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
        if !self.operation().is_question() {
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
        let reading = meter.apply(state, self.operation(), others_admit, at);
        meter.leave_note(state, self.operation(), reading);
        let mark = meter.mark(reading, at.time, state.generation(), self.counters.id);
        Done { reading, mark, newcomer: None }
    }
}

/// Does up to `N` accesses in one atomic step, also if they are in several stores. No two are of the
/// same counter. `each` is told what came of each, in order, while the counters are locked.
#[inline(always)]
pub(crate) fn apply_together<const N: usize, O: Copy + Into<Operation>>(
    accesses: &[Access<'_, O>],
    mut each: impl FnMut(&Access<'_, O>, Reading, Mark),
) {
    let Some(first) = accesses.first() else { return };
    let first_time = first.clock().micros();
    let mut locked = Locked::<N>::new(accesses);

    let mut times = [0; N];
    for (at, access) in accesses.iter().enumerate() {
        let has_same_clock = access.clock().is_same(first.clock());
        let time = if has_same_clock { first_time } else { access.clock().micros() };
        times[at] = access.counters.table.now(locked.shard_of(at), time);
    }

    // The first need not be asked beforehand: it is updated before the others, and then it is known.
    let mut all_admit = true;
    for (at, access) in accesses.iter().enumerate().skip(1) {
        all_admit &= access.admits(locked.shard_of(at), times[at]);
    }

    let mut newcomers = [None; N];
    for (at, access) in accesses.iter().enumerate() {
        let done = access.update(locked.shard_of(at), all_admit, times[at]);
        all_admit &= done.reading.has_room();
        each(access, done.reading, done.mark);
        newcomers[at] = done.newcomer;
    }

    drop(locked);
    if newcomers.iter().any(Option::is_some) {
        tell_stores(accesses, &mut newcomers);
    }
}

/// Tells each store of all its newcomers at once, so that none of them evicts another.
#[inline(never)]
fn tell_stores<O>(accesses: &[Access<'_, O>], newcomers: &mut [Option<Candidate>]) {
    for Access { counters, .. } in accesses {
        let mut own: SmallVec<[Candidate; INLINE]> = SmallVec::new();
        for (access, newcomer) in accesses.iter().zip(&mut *newcomers) {
            if let Some(candidate) = newcomer.take_if(|_| Arc::ptr_eq(access.counters, counters)) {
                own.push(candidate);
            }
        }
        if !own.is_empty() {
            counters.grown(&own);
        }
    }
}

/// The shards of up to `N` accesses.
struct Locked<'a, const N: usize> {
    guards: [Option<Guard<'a>>; N],
    /// For each access, the place of its shard's guard.
    places: [usize; N],
}

impl<'a, const N: usize> Locked<'a, N> {
    /// Locks them in the order of their addresses, so that two lists cannot wait for each other.
    ///
    /// A shard's place is the number of accesses whose shards come before it. So accesses to one shard
    /// get one place. A sort would branch on random addresses, which the processor cannot foresee.
    #[inline(always)]
    fn new<O: Copy + Into<Operation>>(accesses: &[Access<'a, O>]) -> Self {
        let address = |access: &Access<'_, O>| std::ptr::from_ref(access.lock());
        let mut places = [0; N];
        let mut locks: [Option<&Lock>; N] = [None; N];
        for (at, access) in accesses.iter().enumerate() {
            places[at] = accesses.iter().filter(|other| address(other) < address(access)).count();
            locks[places[at]] = Some(access.lock());
        }
        let mut guards = [const { None }; N];
        for (guard, lock) in guards.iter_mut().zip(locks) {
            *guard = lock.map(Lock::lock);
        }
        Self { guards, places }
    }

    #[inline(always)]
    fn shard_of(&mut self, access: usize) -> &mut Shard {
        self.guards[self.places[access]].as_mut().expect("the shard of each access is locked")
    }
}
