//! The engine's work in the background: events, the spool, and the counters after an import.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use super::instance::Engine;
use super::notifier::Watch;

const ROUND: Duration = Duration::from_millis(250);
/// An instance that we replace may end long after our start.
const ROUNDS_FOR_SPOOL: u64 = 20;

impl Engine {
    /// Runs until its runtime stops.
    pub async fn upkeep(self: Arc<Self>) {
        let mut rounds = interval(ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut watch = Watch::default();
        for round in 1_u64.. {
            rounds.tick().await;
            let live = self.live();
            if live.rules.recording().next().is_none() {
                continue;
            }
            if round % ROUNDS_FOR_SPOOL == 0 {
                self.store.tend_spool();
            }
            let registry = self.store.lasting_registry();
            if live.rules.recording().any(|rule| rule.limiter.must_reconcile())
                && registry.health().is_ok()
            {
                // A failure is tried again in the next round.
                _ = live.reconcile().await;
            }
            if registry.usage().health().and(registry.health()).and(self.store.health()).is_ok() {
                for rule in live.rules.recording() {
                    _ = rule.limiter.catch_up().await;
                }
            }
            self.notifier.round(&mut watch, &live, &registry).await;
        }
    }

    /// Raises the events of the last requests, for another instance or the next run to deliver.
    pub async fn raise_last_events(&self) {
        self.notifier
            .raise(&mut Watch::default(), &self.live(), &self.store.lasting_registry())
            .await;
    }
}
