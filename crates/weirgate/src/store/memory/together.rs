//! Operations on several counters in one atomic step, also if they are in several stores.
//!
//! All their shards are locked in the order of their addresses, so that two lists cannot deadlock.
//! Every counter but the first is asked whether it has room, and then each is updated. The first
//! counter's update shows whether it had room, which saves one lookup.

use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::access::{Access, Updated};
use super::evict::CounterInfo;
use super::shard::Shard;
use super::table::{Guard, Lock};
use super::task::{AccessOperation, CheckOf};
use crate::algorithm::{CounterState, Mark};
use crate::store::INLINE;

/// Applies all accesses atomically. No two may be of the same counter. `each` gets each result, in
/// order, perhaps while the shards are locked.
pub(crate) fn apply_all<O: AccessOperation>(
    accesses: &[Access<'_, O>],
    mut each: impl FnMut(&Access<'_, O>, CounterState, Mark),
) {
    let Some(first) = accesses.first() else { return };
    if let [only] = accesses {
        let updated = only.update_alone(only.clock().micros());
        return each(only, updated.state, updated.mark);
    }
    if let [one, other] = accesses
        && let Some([first, second]) = try_update_pair(*one, *other)
    {
        each(one, first.state, first.mark);
        return each(other, second.state, second.mark);
    }
    let first_time = first.clock().micros();
    let mut locked = Locked::default();
    locked.lock(accesses);

    let mut all_admit = true;
    let mut times: SmallVec<[u64; INLINE]> = SmallVec::new();
    for (at, access) in accesses.iter().enumerate() {
        let has_same_clock = access.clock().is_same(first.clock());
        let time = if has_same_clock { first_time } else { access.clock().micros() };
        let shard = locked.shard_for(at);
        let now = access.now(shard, time);
        times.push(now);
        if at > 0 {
            all_admit &= access.admits(shard, now);
        }
    }

    let mut added_counters: SmallVec<[Option<CounterInfo>; INLINE]> = SmallVec::new();
    for (at, access) in accesses.iter().enumerate() {
        let updated = access.update(locked.shard_for(at), all_admit, times[at]);
        all_admit &= updated.state.has_room();
        each(access, updated.state, updated.mark);
        added_counters.push(updated.added_counter);
    }

    drop(locked);
    if added_counters.iter().any(Option::is_some) {
        report_growth(accesses, &mut added_counters);
    }
}

#[inline(always)]
pub(crate) fn try_check_pair(
    first: Access<'_, CheckOf>,
    second: Access<'_, CheckOf>,
) -> Option<[CounterState; 2]> {
    let [first, second] = try_update_pair(first, second)?;
    Some([first.state, second.state])
}

/// The same steps without loops, for the usual list of two counters. Does nothing, and returns
/// `None`, if the counters are in one shard or on different clocks.
#[inline(always)]
fn try_update_pair<O: AccessOperation>(
    first: Access<'_, O>,
    second: Access<'_, O>,
) -> Option<[Updated; 2]> {
    if ptr::eq(first.lock(), second.lock()) || !first.clock().is_same(second.clock()) {
        return None;
    }
    let time = first.clock().micros();
    let (mut first_shard, mut second_shard) = lock_both(first.lock(), second.lock());
    let first_now = first.now(&mut first_shard, time);
    let second_now = second.now(&mut second_shard, time);

    let second_admits = second.admits(&mut second_shard, second_now);
    let first_updated = first.update(&mut first_shard, second_admits, first_now);
    let second_updated =
        second.update(&mut second_shard, first_updated.state.has_room(), second_now);

    drop((first_shard, second_shard));
    if first_updated.added_counter.is_some() || second_updated.added_counter.is_some() {
        report_growth(
            &[first, second],
            &mut [first_updated.added_counter, second_updated.added_counter],
        );
    }
    Some([first_updated, second_updated])
}

/// Locks in the order of the addresses. That order is unpredictable, so this selects and does not
/// branch.
#[inline(always)]
fn lock_both<'a>(one: &'a Lock, other: &'a Lock) -> (Guard<'a>, Guard<'a>) {
    let is_in_order = ptr::from_ref(one) < ptr::from_ref(other);
    let [lower, higher] = if is_in_order { [one, other] } else { [other, one] };
    let lower = lower.lock();
    let higher = higher.lock();
    if is_in_order { (lower, higher) } else { (higher, lower) }
}

/// Reports all of a store's added counters to it at once, so that none of them evicts another.
#[inline(never)]
fn report_growth<O>(accesses: &[Access<'_, O>], added_counters: &mut [Option<CounterInfo>]) {
    for Access { counters, .. } in accesses {
        let mut own: SmallVec<[CounterInfo; INLINE]> = SmallVec::new();
        for (access, added_counter) in accesses.iter().zip(&mut *added_counters) {
            if let Some(added_counter) =
                added_counter.take_if(|_| Arc::ptr_eq(access.counters, counters))
            {
                own.push(added_counter);
            }
        }
        if !own.is_empty() {
            counters.grown(&own);
        }
    }
}

/// The locked shards of a list.
#[derive(Default)]
struct Locked<'a> {
    guards: SmallVec<[Guard<'a>; INLINE]>,
    /// For each access, the index of its shard's guard.
    guard_indexes: SmallVec<[usize; INLINE]>,
}

impl<'a> Locked<'a> {
    #[inline]
    fn lock<O: AccessOperation>(&mut self, accesses: &[Access<'a, O>]) {
        let mut order: SmallVec<[(&Lock, usize); INLINE]> = SmallVec::new();
        for (at, access) in accesses.iter().enumerate() {
            order.push((access.lock(), at));
            self.guard_indexes.push(0);
        }
        order.sort_unstable_by_key(|&(lock, _)| ptr::from_ref(lock));

        let mut last = ptr::null();
        for &(lock, at) in &order {
            if !ptr::eq(lock, last) {
                self.guards.push(lock.lock());
                last = lock;
            }
            self.guard_indexes[at] = self.guards.len() - 1;
        }
    }

    #[inline(always)]
    fn shard_for(&mut self, access: usize) -> &mut Shard {
        &mut self.guards[self.guard_indexes[access]]
    }
}
