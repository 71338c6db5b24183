//! Judges a capacity over time.
//!
//! The replay cannot hold a request back, since the log goes on as it did. So the capacity runs in shadow
//! mode, which says at once whether a request would have waited or been shed.

use weirgate::{Limiter, MemoryStore, QuotaStatus};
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

    /// Charges a request that its quotas have admitted. Returns the status of one that is shed.
    pub fn charge(&mut self, found: &Match<'_>, cost: u64) -> Option<QuotaStatus> {
        let charge = self.limiter.as_ref()?.charge(found.counter());
        let permit = charge.cost(cost).weight(found.weight()).acquire().wait().ok()?;
        let shed = permit.decision().quotas().iter().find(|status| !status.has_room()).cloned();
        self.delayed += u64::from(permit.shadow_delay().is_some());
        self.shed += u64::from(shed.is_some());
        shed
    }
}
