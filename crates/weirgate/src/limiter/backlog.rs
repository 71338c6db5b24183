//! Writes that a shared store has missed, to be made once it works again.
//!
//! A release can safely be made twice, so any that may be needed is kept. A settlement, or use that was
//! counted locally, is kept only if the store is known not to have it.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use parking_lot::Mutex;

use super::item::{Home, Item};
use super::transaction::Transaction;
use crate::algorithm::Operation;
use crate::quota::SECOND;
use crate::store::StoreError;
use crate::{Clock, Key, Pending, background};

const RETRY_EVERY: u64 = SECOND / 4;
const MAX_WRITES: usize = 100_000;
/// So many writes wait for the store at once.
const MAX_CONCURRENT: usize = 512;

/// The writes that one limiter still has to make in its store.
#[derive(Default)]
pub(super) struct Backlog(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    writes: Vec<Item>,
    /// The units that each counter was charged locally, less those refunded. A counter is known by its
    /// salt, its key and its calendar window.
    local_use: HashMap<(u128, Key, u64), (Item, i64), ahash::RandomState>,
    is_retrying: bool,
}

impl Backlog {
    /// Keeps the operation of `item`, for as long as that can matter.
    pub fn add(self: &Arc<Self>, item: &Item) {
        let mut queue = self.0.lock();
        if queue.has_room() {
            queue.writes.push(with_deadline(item));
            self.start(&mut queue, item);
        }
    }

    /// Adds to what the counter of `item` was charged in the local store.
    pub fn add_local_use(self: &Arc<Self>, item: &Item, units: i64) {
        let counter = (item.entry.named.salts.secret, item.entry.key, item.entry.term.id);
        let mut queue = self.0.lock();
        if let Some((latest, sum)) = queue.local_use.get_mut(&counter) {
            *latest = with_deadline(item);
            *sum = sum.saturating_add(units);
        } else if queue.has_room() {
            queue.local_use.insert(counter, (with_deadline(item), units));
            self.start(&mut queue, item);
        }
    }

    /// Drops the writes for a counter that has been reset.
    pub fn forget(&self, reset: &Item) {
        let is_kept = |item: &Item| !reset.entry.resets(item.entry.named.salts, &item.entry.key);
        let mut queue = self.0.lock();
        queue.writes.retain(is_kept);
        queue.local_use.retain(|_, (item, _)| is_kept(item));
    }

    fn start(self: &Arc<Self>, queue: &mut Queue, item: &Item) {
        if !std::mem::replace(&mut queue.is_retrying, true) {
            let clock = item.limiter.store.clock();
            let first = clock.micros() + RETRY_EVERY;
            background::spawn(self.clone().retry(clock, first));
        }
    }

    /// A write that fails is added again by its run.
    async fn retry(self: Arc<Self>, clock: Clock, first: u64) {
        let mut round = first;
        loop {
            clock.alarm(round).await;
            round = clock.micros() + RETRY_EVERY;
            let Some(trial) = self.next_trial() else { return };
            if trial.retry_until <= Some(clock.micros()) {
                self.0.lock().writes.retain(|item| item.retry_until > Some(clock.micros()));
            } else if send(&trial).await.is_ok() {
                let mut rest = self.0.lock().take_all();
                rest.retain(|item| item.retry_until > Some(clock.micros()));
                for items in rest.chunks(MAX_CONCURRENT) {
                    for sent in Vec::from_iter(items.iter().map(send)) {
                        _ = sent.await;
                    }
                }
            }
        }
    }

    /// The writes take turns, since on Cluster one shard may fail alone.
    fn next_trial(&self) -> Option<Item> {
        let mut queue = self.0.lock();
        // Local use keeps adding up in place for as long as there is another write to try.
        if queue.writes.is_empty() {
            queue.writes = queue.take_all();
        }
        if queue.writes.is_empty() {
            *queue = Queue::default();
            return None;
        }
        let at = fastrand::usize(..queue.writes.len());
        Some(queue.writes.swap_remove(at))
    }
}

impl Queue {
    fn has_room(&self) -> bool {
        static LOGGED: Once = Once::new();
        let has_room = self.writes.len() + self.local_use.len() < MAX_WRITES;
        if !has_room {
            LOGGED.call_once(|| {
                tracing::error!(
                    "{MAX_WRITES} writes are waiting for the store, so it will not hear of later ones"
                );
            });
        }
        has_room
    }

    fn take_all(&mut self) -> Vec<Item> {
        let mut all = std::mem::take(&mut self.writes);
        for (mut item, units) in std::mem::take(&mut self.local_use).into_values() {
            item.home = Home::Store;
            item.entry.operation = match units {
                0 => continue,
                1.. => Operation::spend(units.unsigned_abs()),
                ..0 => Operation::Credit(units.unsigned_abs()),
            };
            all.push(item);
        }
        all
    }
}

fn with_deadline(item: &Item) -> Item {
    let quota = item.entry.quota();
    let lifetime = if quota.kind.is_algorithm() { quota.period } else { item.entry.term.lifetime };
    let deadline = || item.limiter.store.clock().micros() + lifetime;
    Item { retry_until: Some(item.retry_until.unwrap_or_else(deadline)), ..item.clone() }
}

fn send(item: &Item) -> Pending<Result<(), StoreError>> {
    let mut alone = item.alone();
    if item.entry.quota().is_concurrency() {
        return Transaction::release(alone);
    }
    alone[0].send(item.entry.operation);
    Transaction::settle(alone).finish(Transaction::into_result)
}
