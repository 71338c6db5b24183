//! Judges a capacity over time.
//!
//! The replay cannot hold a request back, since the log goes on as it did. So the capacity runs in shadow
//! mode, which says at once whether a request would have waited or been shed.

use weirgate::{Limiter, MemoryStore};
use weirgate_rules::rules::{Limit, Match};

/// One rule's capacity, and what it has done in the logs so far.
#[derive(Default)]
pub struct CapacityTally {
    limiter: Option<Limiter>,
    pub delayed: u64,
    pub shed: u64,
}

impl CapacityTally {
    /// Forgets everything but the counts.
    pub fn restart(&mut self, name: &str, limit: &Limit, store: &MemoryStore) {
        self.limiter = limit.capacity.map(|capacity| {
            Limiter::for_capacity(name, capacity).with_store(store.clone()).with_shadow(true)
        });
    }

    /// Charges a request that its quotas have admitted, and returns whether it is shed.
    pub fn sheds(&mut self, found: &Match<'_>, cost: u64) -> bool {
        let Some(limiter) = &self.limiter else { return false };
        let charge = limiter.charge(found.counter()).cost(cost).weight(found.weight());
        let Ok(permit) = charge.acquire().wait() else { return false };
        let is_shed = permit.decision().quotas().iter().any(|status| !status.has_room());
        self.delayed += u64::from(permit.shadow_delay().is_some());
        self.shed += u64::from(is_shed);
        is_shed
    }
}
