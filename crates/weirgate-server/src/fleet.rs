//! Counts the instances on a shared store, and those that run the same rules as this one.
//!
//! Each instance holds two concurrency slots: one under a key for all, and one under its rules' hash. So one that
//! dies stops counting when its lease ends.

use std::sync::Arc;
use std::time::Duration;

use weirgate::charge::Joined;
use weirgate::{Charge, Key, Limiter, OnStoreFailure, Quota};
use weirgate_rules::engine::Engine;

use super::gateway::Gateway;

const MAX_INSTANCES: u64 = 10_000;
const LEASE: Duration = Duration::from_mins(1);
/// How soon a reload is noticed.
const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(15);

/// It has no limiter without a shared store.
pub struct Fleet(Option<Limiter>);

impl Fleet {
    pub fn new(engine: &Engine) -> Self {
        let both = engine.store.unmeasured.clone().zip(Quota::at_once(MAX_INSTANCES).ok());
        Self(both.map(|(store, quota)| {
            let limiter = Limiter::new("#instances", quota).with_store(store);
            limiter.with_lease(LEASE).on_store_failure(OnStoreFailure::Deny)
        }))
    }

    fn slots<'a>(&'a self, rules_hash: &str) -> Option<Charge<'a, Joined<'a>>> {
        let limiter = self.0.as_ref()?;
        Some(limiter.charge("all").and(limiter.charge(Key::from(rules_hash))))
    }

    /// All instances, and those with these rules. `None` while the store fails.
    pub async fn count(&self, rules_hash: &str) -> Option<[u64; 2]> {
        let Some(slots) = self.slots(rules_hash) else { return Some([1, 1]) };
        let decision = slots.peek().await;
        let [all, same] = decision.quotas() else { return None };
        (!decision.is_degraded()).then(|| [all.used().max(same.used()), same.used()])
    }
}

/// Holds this instance's slots until it begins to stop.
pub async fn take_part(gateway: Arc<Gateway>) {
    let hold = async {
        loop {
            let rules_hash = gateway.engine.live().rules_hash.clone();
            let Some(slots) = gateway.fleet.slots(&rules_hash) else { return };
            let Ok(_permit) = slots.acquire().await else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            while gateway.engine.live().rules_hash == rules_hash {
                tokio::time::sleep(POLL).await;
            }
        }
    };
    tokio::select! {
        () = hold => {}
        () = gateway.draining() => {}
    }
}
