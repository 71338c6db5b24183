//! What this instance knows of a key beyond its digest, which is all that an id carries.

use weirgate::Key;

use crate::rules::{LimitingRule, Part};
use crate::serve::gateway::Gateway;

/// The keys that `rule` has refused the most.
pub fn refused_by(rule: &str, gateway: &Gateway) -> Vec<Key> {
    let tally = gateway.metrics.rules.lock().get(rule).cloned();
    tally.map_or_else(Vec::new, |tally| tally.refused.lock().counts().map(|(key, _)| key).collect())
}

/// The same key, in the form that shows its addresses, if `rule` has refused it.
pub fn recall(key: Key, rule: &str, gateway: &Gateway) -> Key {
    refused_by(rule, gateway)
        .into_iter()
        .find(|known| known.digest() == key.digest())
        .unwrap_or(key)
}

/// As `Limit::show`, but one of Envoy's counters for a whole descriptor goes by that descriptor.
pub fn name_of(key: &Key, rule: &LimitingRule) -> String {
    match &rule.conditions.descriptor {
        Some(descriptor) if rule.limit.key == [Part::Global] => descriptor.clone(),
        _ => rule.limit.show(key),
    }
}
