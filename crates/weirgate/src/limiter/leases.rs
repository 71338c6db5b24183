//! Renewing the places that this process holds in a shared store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::item::Item;
use super::transaction::Transaction;
use crate::algorithm::Operation;
use crate::{Clock, background};

/// A lease is renewed once it is from one to two of its quarters old. So a renewal or two may fail.
const ROUNDS_IN_A_LEASE: u64 = 4;
/// So many renewals wait for the store at once.
const MAX_AT_ONCE: usize = 512;

/// Those of one limiter.
#[derive(Default)]
pub(super) struct Leases(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// By holder, each with whether a round has seen it.
    items: HashMap<u64, (Item, bool)>,
    /// The holders whose renewal is under way, unless they have been handed over.
    under_way: HashSet<u64>,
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

    /// Removes a place that stays taken.
    pub fn hand_over(&self, item: &Item) {
        let mut held = self.0.lock();
        held.items.remove(&item.entry.term.id);
        held.under_way.remove(&item.entry.term.id);
    }

    /// Returns whether the place has been released meanwhile.
    fn end_renewal(&self, item: &Item) -> bool {
        let holder = item.entry.term.id;
        let mut held = self.0.lock();
        held.under_way.remove(&holder) && !held.items.contains_key(&holder)
    }

    /// Until none is held.
    async fn renew(self: Arc<Self>, clock: Clock, first: u64, every: u64) {
        let mut round = first;
        loop {
            clock.alarm(round).await;
            let is_late = clock.micros() >= round + every;
            round = clock.micros() + every;
            let Some(due) = self.due(is_late) else { return };
            for items in due.chunks(MAX_AT_ONCE) {
                // A place that the store has lost is taken again, since its request is still in flight.
                let renewal = |item: &Item| {
                    let mut alone = item.alone();
                    alone[0].send(Operation::Renew { revives: true });
                    Transaction::settle(alone).finish(drop)
                };
                for renewal in Vec::from_iter(items.iter().map(renewal)) {
                    renewal.await;
                }
                // So a renewal that has crossed its release has taken the place again.
                for item in items.iter().filter(|item| self.end_renewal(item)) {
                    drop(Transaction::release(item.alone()));
                }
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
        let due = Vec::from_iter(due);
        held.under_way.extend(due.iter().map(|item| item.entry.term.id));
        Some(due)
    }
}
