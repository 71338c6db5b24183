//! Chooses the items of a transaction's next batch.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::item::{Item, Progress};
use crate::store::{INLINE, MAX_ENTRIES};

/// Positions in a list of items.
pub(super) type Positions = SmallVec<[usize; INLINE]>;

/// Marks the items of the next batch as sent, and returns their positions in the batch's order. The
/// result is empty if no item is waiting.
pub(super) fn take(items: &mut [Item]) -> Positions {
    let mut batch = Positions::new();
    if is_one_group(items) {
        for (at, item) in items.iter_mut().enumerate() {
            item.progress = Progress::Sent;
            item.entry.group = 0;
            batch.push(at);
        }
        return batch;
    }
    let Some(leader) = leader(items) else { return batch };
    let mut group = group_of(leader, items);
    group.truncate(MAX_ENTRIES);
    add(&mut batch, group, 0, items);

    // Shadows need no round trip of their own if this batch decides whether the request passes.
    let is_last = !items[leader].is_shadow() && waiting(items).all(|at| items[at].is_shadow());
    if is_last {
        let mut number = 0;
        for at in 0..items.len() {
            if items[at].progress == Progress::Waiting && items[at].shares_scope(&items[leader]) {
                let group = group_of(at, items);
                if fits(&group, &batch, items) {
                    number += 1;
                    add(&mut batch, group, number, items);
                }
            }
        }
    }
    batch
}

/// The usual case: all items are waiting, enforced and in one scope.
fn is_one_group(items: &[Item]) -> bool {
    let joins = |item: &Item| {
        item.progress == Progress::Waiting && !item.is_shadow() && item.shares_scope(&items[0])
    };
    items.len() <= MAX_ENTRIES && items.iter().all(joins)
}

fn waiting(items: &[Item]) -> impl Iterator<Item = usize> {
    (0..items.len()).filter(|&at| items[at].progress == Progress::Waiting)
}

/// The item around which the next batch is built. Rollbacks go first, and shadows last. A bucket
/// refunds less as time passes, so the fastest buckets are charged last.
fn leader(items: &[Item]) -> Option<usize> {
    waiting(items).min_by_key(|&at| {
        let item = &items[at];
        (item.is_shadow(), item.entry.operation.is_question(), Reverse(item.refundable_for()))
    })
}

fn group_of(leader: usize, items: &[Item]) -> Positions {
    waiting(items).filter(|&at| at == leader || items[at].travels_with(&items[leader])).collect()
}

/// Whether `group` can join `batch`. A batch has each counter once, and a shadow shares its
/// counters with any limiter of the same name.
fn fits(group: &Positions, batch: &Positions, items: &[Item]) -> bool {
    let is_in_batch = |at: usize| {
        let entry = &items[at].entry;
        batch.iter().any(|&other| items[other].entry.is_counter(&entry.named, &entry.key))
    };
    batch.len() + group.len() <= MAX_ENTRIES && !group.iter().copied().any(is_in_batch)
}

fn add(batch: &mut Positions, group: Positions, number: u8, items: &mut [Item]) {
    for at in group {
        items[at].progress = Progress::Sent;
        items[at].entry.group = number;
        batch.push(at);
    }
}
