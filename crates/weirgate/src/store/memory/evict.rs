//! Choosing which key goes when the store is at its cap.
//!
//! Each shard publishes a bound on its soonest end and on its least heat. So the choice is made
//! over the whole store, while only one shard at a time is locked and searched.

use std::sync::atomic::Ordering::Relaxed;

use super::shard::Id;
use super::table::{SHARDS, Table};
use crate::algorithm::{NEVER, Reading};
use crate::store::Rule;

const EXHAUSTED: u8 = 129;
const REFUSED: u8 = 130;

/// How much a key would gain from being forgotten: the share of its quota that it has used, from 0
/// to 128, or more if it has none left.
#[inline(always)]
pub(super) fn heat(rule: &Rule, reading: Reading) -> u8 {
    match reading {
        Reading { wait: wait @ 1.., .. } if wait != NEVER => REFUSED,
        Reading { remaining: 0, .. } => EXHAUSTED,
        Reading { remaining, .. } => {
            128_u8.saturating_sub((remaining.wrapping_mul(rule.per_unit) >> 41) as u8)
        }
    }
}

/// Drops keys other than `newcomers` until the cap holds, now that the shard `gained` has one more.
pub(super) fn down_to_cap(table: &Table, gained: usize, newcomers: &[Id]) {
    // The least heat of the other keys, in shards where a newcomer may be colder than all of them.
    let mut others = [0; SHARDS];
    while table.len.load(Relaxed) > table.max_keys {
        let now = table.clock.micros();
        if let Some(at) = table.soonest.iter().position(|soonest| soonest.load(Relaxed) <= now) {
            table.sweep(at);
            continue;
        }
        let bound = |at: usize| table.coldest[at].load(Relaxed).max(others[at]);
        let Some(heat @ ..=REFUSED) = (0..SHARDS).map(bound).min() else { return };
        // The shard that gained a key is the first to lose one, or sizes would drift apart for ever.
        if let Some(at) = (gained..SHARDS).chain(0..gained).find(|&at| bound(at) <= heat) {
            others[at] = evict(table, at, heat, newcomers);
        }
    }
}

/// Evicts a key with at most `heat`. Returns a bound on the heat of the shard's other keys.
fn evict(table: &Table, at: usize, heat: u8, newcomers: &[Id]) -> u8 {
    let shard = &mut *table.shards[at].lock();
    let buckets = shard.slots.num_buckets();
    let cursor = shard.cursor as usize % buckets.max(1);
    let (mut coldest, mut coldest_other) = (u8::MAX, u8::MAX);
    for bucket in (cursor..buckets).chain(0..cursor) {
        let Ok(mut slot) = shard.slots.get_bucket_entry(bucket) else { continue };
        let found = *slot.get_mut().state.heat();
        coldest = coldest.min(found);
        if newcomers.contains(&slot.get().id) {
            continue;
        }
        if found <= heat {
            // Another thread may have made room meanwhile, and nothing is evicted below the cap.
            let over_cap = |len| (len > table.max_keys).then(|| len - 1);
            if table.len.fetch_update(Relaxed, Relaxed, over_cap).is_ok() {
                slot.remove();
                shard.cursor = bucket as u32 + 1;
                shard.next_generation();
                table.evictions.fetch_add(1, Relaxed);
            }
            return heat;
        }
        coldest_other = coldest_other.min(found);
    }
    table.coldest[at].store(coldest, Relaxed);
    coldest_other
}
