//! Writes that a shared store has missed, to be retried once the store works again.
//!
//! Releasing a concurrency slot is idempotent, so any release that may be needed is queued. A
//! settlement, or use that was counted locally, is queued only if the store is known not to have
//! it.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use parking_lot::Mutex;

use crate::algorithm::Operation;
use crate::quota::SECOND;
use crate::store::{Batch, Entry, Reply, Store};
use crate::{Clock, Key, background};

const RETRY_EVERY: u64 = SECOND / 4;
const MAX_WRITES: usize = 100_000;
/// The most writes that wait for the store at a time.
const MAX_CONCURRENT: usize = 512;

/// The writes that one limiter still has to make in its store.
pub(super) struct Backlog {
    store: Arc<dyn Store>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    writes: Vec<Write>,
    /// The units that each counter was charged locally, less those refunded. A counter is known by its
    /// salt, its key and its calendar window.
    local_use: HashMap<(u128, Key, u64), (Write, i64), ahash::RandomState>,
    is_retrying: bool,
}

struct Write {
    entry: Entry,
    /// After this time on the store's clock, the write no longer matters.
    deadline: u64,
}

impl Backlog {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, queue: Mutex::default() }
    }

    /// Queues the operation of `entry`, until its counter would have expired.
    pub fn add(self: &Arc<Self>, entry: &Entry) {
        let mut queue = self.queue.lock();
        if queue.has_room() {
            queue.writes.push(self.write(entry));
            self.start(&mut queue);
        }
    }

    /// Adds the operation of `entry` to what its counter was charged in the local store.
    pub fn add_local_use(self: &Arc<Self>, entry: &Entry) {
        let counter = (entry.named.salts.secret, entry.key, entry.term.id);
        let mut queue = self.queue.lock();
        let so_far = queue.local_use.get(&counter).map(|(_, sum)| *sum);
        let units = match entry.operation {
            // A refund without a permit may exceed all use, and must not cancel later use.
            Operation::Credit(_) => entry.operation.units().max(-so_far.unwrap_or(0).max(0)),
            _ => entry.operation.units(),
        };
        if so_far.is_some() || queue.has_room() {
            let sum = so_far.unwrap_or(0).saturating_add(units);
            queue.local_use.insert(counter, (self.write(entry), sum));
            self.start(&mut queue);
        }
    }

    /// Drops the writes for a counter that has been reset.
    pub fn forget(&self, reset: &Entry) {
        let is_kept = |Write { entry, .. }: &Write| !reset.resets(entry.named.salts, &entry.key);
        let mut queue = self.queue.lock();
        queue.writes.retain(is_kept);
        queue.local_use.retain(|_, (write, _)| is_kept(write));
    }

    fn write(&self, entry: &Entry) -> Write {
        let quota = entry.quota();
        let lifetime = if quota.kind.is_algorithm() { quota.period } else { entry.term.lifetime };
        let deadline = self.store.clock().micros() + lifetime;
        Write { entry: Entry { group: 0, ..entry.clone() }, deadline }
    }

    fn start(self: &Arc<Self>, queue: &mut Queue) {
        if !std::mem::replace(&mut queue.is_retrying, true) {
            let clock = self.store.clock();
            let first = clock.micros() + RETRY_EVERY;
            background::spawn(self.clone().retry(clock, first));
        }
    }

    /// Tries one write in each round. Once a write succeeds, sends all the others.
    async fn retry(self: Arc<Self>, clock: Clock, first: u64) {
        let mut round = first;
        loop {
            clock.alarm(round).await;
            round = clock.micros() + RETRY_EVERY;
            let Some(trial) = self.next_trial() else { return };
            let matters = |write: &Write| write.deadline > clock.micros();
            if !matters(&trial) {
                self.queue.lock().writes.retain(matters);
            } else if self.finish(self.send(&trial), trial).await {
                let mut rest = self.queue.lock().take_all();
                rest.retain(matters);
                while !rest.is_empty() {
                    let writes = rest.split_off(rest.len().saturating_sub(MAX_CONCURRENT));
                    let replies = Vec::from_iter(writes.iter().map(|write| self.send(write)));
                    for (reply, write) in replies.into_iter().zip(writes) {
                        self.finish(reply, write).await;
                    }
                }
            }
        }
    }

    fn send(&self, write: &Write) -> Reply {
        self.store.apply(Batch::new(&[&write.entry], None))
    }

    /// Returns whether the write was made. A failed write is queued again, unless it could count
    /// twice.
    async fn finish(&self, reply: Reply, write: Write) -> bool {
        let Err(error) = reply.await else { return true };
        if write.entry.quota().is_concurrency() || error.is_unapplied() {
            self.queue.lock().writes.push(write);
        }
        false
    }

    /// Picks a write at random, since on Cluster one shard may fail alone.
    fn next_trial(&self) -> Option<Write> {
        let mut queue = self.queue.lock();
        // Local use stays in its map, where it can add up, while there is another write to try.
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

    fn take_all(&mut self) -> Vec<Write> {
        let mut all = std::mem::take(&mut self.writes);
        for (mut write, units) in std::mem::take(&mut self.local_use).into_values() {
            write.entry.operation = match units {
                0 => continue,
                1.. => Operation::spend(units.unsigned_abs()),
                ..0 => Operation::Credit(units.unsigned_abs()),
            };
            all.push(write);
        }
        all
    }
}
