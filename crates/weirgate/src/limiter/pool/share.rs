//! What a running request holds of a pool.

use std::sync::Arc;

use weirgate_capacity::{Outcome, Slot};

use super::Pool;
use crate::Key;
use crate::limiter::settings::Settings;

/// Dropping it tells the pool that the request has ended.
pub(in crate::limiter) struct Share {
    pool: Arc<Pool>,
    slot: Option<Slot<Key>>,
    pub outcome: Outcome,
    /// The cost that the request's client is held to have used.
    pub cost: u64,
}

impl Share {
    pub(super) fn new(pool: &Arc<Pool>, slot: Slot<Key>, cost: u64) -> Self {
        Self { pool: pool.clone(), slot: Some(slot), outcome: Outcome::Served, cost }
    }

    pub fn is_auto(&self) -> bool {
        self.pool.counter.is_none()
    }

    pub fn is_slot(&self) -> bool {
        self.pool.is_concurrency()
    }

    pub fn is_counted_by(&self, limiter: &Settings) -> bool {
        self.pool.counter.as_ref().is_some_and(|counter| counter.limiter.settings.is_same(limiter))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (Some(slot), now) = (self.slot.take(), self.pool.clock.micros()) else { return };
        self.pool.change(|queue| queue.order.finish(slot, self.outcome, self.cost, now));
    }
}
