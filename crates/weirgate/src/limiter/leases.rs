//! Renewing the places that this process holds in a shared store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::item::{Item, Items, Progress};
use super::run::Run;
use crate::algorithm::Operation;
use crate::{Clock, background};

/// A lease is renewed once it is from one to two of its quarters old. So a renewal or two may fail.
const ROUNDS_IN_A_LEASE: u64 = 4;
/// So many renewals wait for the store at once.
const MOST_AT_ONCE: usize = 512;

/// Those of one limiter.
#[derive(Default)]
pub(super) struct Leases(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// By holder, each with whether a round has seen it.
    items: HashMap<u64, (Item, bool)>,
    is_renewing: bool,
}

impl Leases {
    pub fn add(self: &Arc<Self>, item: &Item) {
        let mut held = self.0.lock();
        held.items.insert(item.entry.term.id, (item.clone(), false));
        if !std::mem::replace(&mut held.is_renewing, true) {
            let clock = item.limiter.store.clock();
            let every = item.limiter.lease / ROUNDS_IN_A_LEASE;
            let first = clock.micros() + every;
            background::spawn(self.clone().renew(clock, first, every));
        }
    }

    pub fn remove(&self, item: &Item) {
        self.0.lock().items.remove(&item.entry.term.id);
    }

    /// Until none is held.
    async fn renew(self: Arc<Self>, clock: Clock, first: u64, every: u64) {
        let mut round = first;
        loop {
            clock.alarm(round).await;
            let is_late = clock.micros() >= round + every;
            round = clock.micros() + every;
            let Some(due) = self.due(is_late) else { return };
            for items in due.chunks(MOST_AT_ONCE) {
                // A place that the store has lost is taken again, since its request is still in flight.
                let renewal = |item: &Item| {
                    let mut alone = alone(item);
                    alone[0].send(Operation::Renew { revives: true });
                    Run::settle(alone).finish(drop)
                };
                for renewal in Vec::from_iter(items.iter().map(renewal)) {
                    renewal.await;
                }
                // So a renewal that has crossed its release has taken the place again.
                let is_released =
                    |item: &&Item| !self.0.lock().items.contains_key(&item.entry.term.id);
                items.iter().filter(is_released).map(alone).for_each(release);
            }
        }
    }

    /// Most requests end before they need a renewal, so the newest are left out, unless the round `is_late`.
    fn due(&self, is_late: bool) -> Option<Vec<Item>> {
        let mut held = self.0.lock();
        if held.items.is_empty() {
            *held = Held::default();
            return None;
        }
        let due = held.items.values_mut().filter_map(|(item, was_seen)| {
            (std::mem::replace(was_seen, true) || is_late).then(|| item.clone())
        });
        Some(due.collect())
    }
}

fn alone(item: &Item) -> Items {
    let mut items = Items::default();
    items.push(item.clone());
    items
}

/// Without waiting for the store.
pub(super) fn release(mut items: Items) {
    for item in items.iter_mut() {
        if let Progress::Charged(held) = item.progress {
            item.send(Operation::Settle { held, cost: 0 });
        }
    }
    drop(Run::settle(items).finish(drop));
}
