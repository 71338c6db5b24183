//! Giving places back, also when the store fails.
//!
//! A store that has not answered may still have made a check, or missed a release. Either would leave a
//! place taken until its lease ends. A release can safely be made twice, so it is made until it works.

use std::sync::Arc;

use parking_lot::Mutex;

use super::item::{Item, Items};
use super::run::Run;
use crate::quota::SECOND;
use crate::store::StoreError;
use crate::{Clock, Pending, background};

const RETRY_EVERY: u64 = SECOND / 4;
/// Five minutes of them. The leases see to what is left after that.
const MOST_FAILED_TRIES: u32 = 1200;
/// The first are kept, since the later checks of an outage never reach the store.
const MOST_OWED: usize = 10_000;

/// Each of `items` is of a quota in flight.
pub(super) fn release(mut items: Items) -> Pending<Result<(), StoreError>> {
    for item in items.iter_mut() {
        item.send(item.release());
    }
    Run::settle(items).finish(Run::into_result)
}

/// The releases that one limiter still has to make in its store.
#[derive(Default)]
pub(super) struct Owed(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    is_retrying: bool,
}

impl Owed {
    pub fn add(self: &Arc<Self>, item: &Item) {
        let mut queue = self.0.lock();
        if queue.items.len() < MOST_OWED {
            queue.items.push(item.clone());
        }
        if !std::mem::replace(&mut queue.is_retrying, true) {
            let clock = item.limiter.store.clock();
            let first = clock.micros() + RETRY_EVERY;
            background::spawn(self.clone().retry(clock, first));
        }
    }

    /// One that fails is added again by its run.
    async fn retry(self: Arc<Self>, clock: Clock, first: u64) {
        let mut round = first;
        let mut failed_tries = 0;
        loop {
            clock.alarm(round).await;
            round = clock.micros() + RETRY_EVERY;
            let Some(trial) = self.next_trial(failed_tries == MOST_FAILED_TRIES) else { return };
            if release(trial.alone()).await.is_err() {
                failed_tries += 1;
                continue;
            }
            failed_tries = 0;
            let rest = std::mem::take(&mut self.0.lock().items);
            for released in Vec::from_iter(rest.iter().map(|item| release(item.alone()))) {
                _ = released.await;
            }
        }
    }

    /// They take turns, since on Cluster one shard may fail alone.
    fn next_trial(&self, gives_up: bool) -> Option<Item> {
        let mut queue = self.0.lock();
        if queue.items.is_empty() || gives_up {
            *queue = Queue::default();
            return None;
        }
        let at = fastrand::usize(..queue.items.len());
        Some(queue.items.swap_remove(at))
    }
}
