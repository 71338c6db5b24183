//! Hooks through which a server measures the engine.

use std::sync::Arc;

use weirgate::store::Store;
use weirgate::{Bans, Limiter};

use crate::rules::Rules;

/// Hooks for metrics. Each does nothing by default, and the engine writes its own log.
pub trait Monitor: Send + Sync + 'static {
    /// Wraps a shared store in the one that the limiters will use.
    fn instrument_store(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        store
    }

    /// Gives a rule's new limiter its bans and any observers.
    fn instrument_limiter(&self, limiter: Limiter, bans: Bans) -> Limiter {
        limiter.with_bans(bans)
    }

    /// These rules are about to come into force.
    fn rules_loaded(&self, _rules: &Rules) {}

    /// A reload that a signal requested has begun or ended.
    fn reloading_on_request(&self, _has_begun: bool) {}

    fn reloaded(&self, _succeeded: bool) {}

    fn token_checked(&self, _result: &'static str) {}

    fn keys_fetched(&self, _succeeded: bool) {}

    /// A body lacked the field that `_rule` counts by.
    fn field_missing(&self, _rule: &str) {}

    /// A response did not show the cost that `_rule` reads from it.
    fn cost_unread(&self, _rule: &str) {}

    /// A request has begun to wait.
    fn delayed(&self) {}
}

pub struct Unmonitored;

impl Monitor for Unmonitored {}
