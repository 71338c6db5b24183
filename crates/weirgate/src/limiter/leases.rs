//! Renewing the concurrency slots that this process holds in a shared store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::backlog::Backlog;
use crate::algorithm::Operation;
use crate::store::{Batch, Entry, Reply, Store};
use crate::{Clock, background};

/// A lease is renewed when a quarter to a half of it has passed, so a renewal or two may fail.
const ROUNDS_IN_A_LEASE: u64 = 4;
/// The most renewals that wait for the store at a time.
const MAX_CONCURRENT: usize = 512;

/// The leases that one limiter holds.
#[derive(Default)]
pub(super) struct Leases(Mutex<Held>);

#[derive(Default)]
struct Held {
    by_holder: HashMap<u64, Lease>,
    /// The holders whose renewal is under way, except those that have been handed over.
    under_way: HashSet<u64>,
    is_renewing: bool,
}

#[derive(Clone)]
struct Lease {
    store: Arc<dyn Store>,
    /// The entry that frees the slot.
    release: Entry,
    /// Whether a round of renewals has seen this lease.
    was_seen: bool,
}

impl Leases {
    pub fn add(self: &Arc<Self>, store: Arc<dyn Store>, release: Entry, backlog: &Arc<Backlog>) {
        let mut held = self.0.lock();
        if !std::mem::replace(&mut held.is_renewing, true) {
            let clock = store.clock();
            let every = release.term.lifetime / ROUNDS_IN_A_LEASE;
            let first = clock.micros() + every;
            background::spawn(self.clone().renew(clock, first, every, backlog.clone()));
        }
        held.by_holder.insert(release.term.id, Lease { store, release, was_seen: false });
    }

    pub fn remove(&self, holder: u64) {
        self.0.lock().by_holder.remove(&holder);
    }

    /// Stops renewing a slot without freeing it, since a receipt now holds it.
    pub fn hand_over(&self, holder: u64) {
        let mut held = self.0.lock();
        held.by_holder.remove(&holder);
        held.under_way.remove(&holder);
    }

    /// Returns whether the slot has been freed meanwhile.
    fn end_renewal(&self, holder: u64) -> bool {
        let mut held = self.0.lock();
        held.under_way.remove(&holder) && !held.by_holder.contains_key(&holder)
    }

    /// Runs until no lease is held.
    async fn renew(self: Arc<Self>, clock: Clock, first: u64, every: u64, backlog: Arc<Backlog>) {
        let mut round = first;
        loop {
            clock.alarm(round).await;
            let is_late = clock.micros() >= round + every;
            round = clock.micros() + every;
            let Some(due) = self.due(is_late) else { return };
            for leases in due.chunks(MAX_CONCURRENT) {
                // A slot that the store has lost is taken again, since its request is still running.
                let renew = |lease: &Lease| lease.send(Operation::Renew { revives: true });
                for renewal in Vec::from_iter(leases.iter().map(renew)) {
                    _ = renewal.await;
                }
                // A renewal that raced with a release may have retaken the slot, so release that
                // again.
                let freed = leases.iter().filter(|lease| self.end_renewal(lease.release.term.id));
                let releases = freed.map(|lease| (lease.send(lease.release.operation), lease));
                for (reply, lease) in Vec::from_iter(releases) {
                    if reply.await.is_err() {
                        backlog.add(&lease.release);
                    }
                }
            }
        }
    }

    /// Most requests end before they need a renewal, so the newest are left out, unless the round `is_late`.
    fn due(&self, is_late: bool) -> Option<Vec<Lease>> {
        let mut held = self.0.lock();
        if held.by_holder.is_empty() {
            *held = Held::default();
            return None;
        }
        let due = held.by_holder.values_mut().filter_map(|lease| {
            (std::mem::replace(&mut lease.was_seen, true) || is_late).then(|| lease.clone())
        });
        let due = Vec::from_iter(due);
        held.under_way.extend(due.iter().map(|lease| lease.release.term.id));
        Some(due)
    }
}

impl Lease {
    fn send(&self, operation: Operation) -> Reply {
        self.store.apply(Batch::new(&[&Entry { operation, ..self.release.clone() }], None))
    }
}
