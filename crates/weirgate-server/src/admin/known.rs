//! Recovers a key's readable form from its id, which is only a digest.

use weirgate::Key;
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{LimitingRule, Part};
use weirgate_rules::web::problem::Problem;

use super::client::Client;
use crate::gateway::Gateway;

/// How many of a capacity's heaviest clients the status lists, and how many of the most shed.
pub const LISTED: usize = 5;

/// The keys that `rule` has refused the most, and those that use most of its capacity.
pub fn noted_by(rule: &LimitingRule, gateway: &Gateway) -> Vec<Key> {
    let refused = gateway.metrics.of_rule(rule.limiter.name()).most_refused().into_keys();
    let status = rule.limiter.capacity_status(4 * LISTED);
    refused.chain(status.iter().flat_map(|it| &it.clients).map(|client| client.key)).collect()
}

/// The client's key under `rule`. An id becomes the readable key if `rule` has recently noted that key.
pub fn key_in(
    client: Client<'_>,
    rule: &LimitingRule,
    gateway: &Gateway,
    live: &Live,
) -> Result<Key, Problem> {
    match client {
        Client::Id(key) => Ok(recall(key, &noted_by(rule, gateway)).unwrap_or(key)),
        Client::Values(_) => client.key_in(rule, live),
    }
}

/// The one of `keys` that `id` stands for.
pub fn recall(id: Key, keys: &[Key]) -> Option<Key> {
    let digest = id.digest();
    keys.iter().copied().find(|key| key.digest() == digest)
}

/// Like `Limit::show`, but Envoy's single counter for a whole descriptor is named by that descriptor.
pub fn name_of(key: &Key, rule: &LimitingRule) -> String {
    match &rule.conditions.descriptor {
        Some(descriptor) if rule.limit.key == [Part::Global] => descriptor.clone(),
        _ => rule.limit.show(key),
    }
}
