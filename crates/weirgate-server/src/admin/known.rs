//! What this instance knows of a client besides its id, which is only a digest: its key, its name and its tier.

use weirgate::Key;
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{LimitingRule, Match, Part, Tiers};
use weirgate_rules::web::problem::Problem;

use super::client::Client;
use crate::gateway::Gateway;

/// How many of a capacity's heaviest clients the status lists, and how many of the most shed.
pub const LISTED: usize = 5;

/// The keys that stand out under `rule`, or that use most of its capacity.
pub fn noted_by(rule: &LimitingRule, gateway: &Gateway) -> Vec<Key> {
    let activity = &gateway.metrics.of_rule(rule.limiter.name()).activity;
    let mut keys = activity.near_quota();
    keys.extend(activity.most_refused().into_keys());
    keys.extend(activity.busiest().into_iter().map(|(key, _)| key));
    let status = rule.limiter.capacity_status(4 * LISTED);
    keys.extend(status.iter().flat_map(|it| &it.clients).map(|client| client.key));
    keys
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

/// A name that a request has shown for the key, such as a claim, or that of its account.
pub fn label_of(key: &Key, rule: &LimitingRule, gateway: &Gateway) -> Option<String> {
    let seen = || Some(gateway.metrics.sightings.as_ref()?.of(rule, key)?.label.as_deref()?.into());
    rule.limit.account_name(key).or_else(seen)
}

/// The key for display. Envoy's single counter for a whole descriptor is named by that descriptor.
pub fn name_of(key: &Key, rule: &LimitingRule, gateway: &Gateway) -> String {
    match &rule.conditions.descriptor {
        Some(descriptor) if rule.limit.key == [Part::Global] => descriptor.clone(),
        _ => label_of(key, rule, gateway).unwrap_or_else(|| rule.limit.show(key)),
    }
}

/// Sets the match's tier and override, and returns the source of its plan. `None` if only a request would show the
/// tier. `has_value` says whether the key's value was given, by which the tiers' `keys` are searched.
pub fn find_tier(
    found: &mut Match<'_>,
    has_value: bool,
    named: Option<&str>,
    gateway: &Gateway,
    live: &Live,
) -> Option<&'static str> {
    let tiers = &found.rule.limit.tiers;
    let is_by_address = (has_value && found.rule.limit.key[0] == Part::Ip) || found.tier.is_some();
    let is_settled_by_file = tiers.sharing(&found.key).is_some()
        || ((has_value || tiers.by_digest.is_empty())
            && (is_by_address || tiers.by_address.is_empty())
            && tiers.named_by.is_none());
    let last_seen = || gateway.metrics.sightings.as_ref()?.of(found.rule, &found.key)?.tier.clone();
    let account = found.identity.as_ref().and_then(|it| it.account.as_ref());
    let source = if account.and_then(|it| tiers.named(it.tier()?.as_bytes())).is_some() {
        Some("account")
    } else if is_settled_by_file {
        Some("file")
    } else if let Some(name) = named {
        found.tier = tiers.named(name.as_bytes()).or(found.tier);
        Some("question")
    } else if let Some(name) = last_seen() {
        found.tier = tiers.named(name.as_bytes()).or(found.tier);
        Some("request")
    } else {
        found.tier.map(|_| "file")
    };
    gateway.engine.apply_overrides(std::slice::from_mut(found), &live.rules);
    if found.overridden.is_some() { Some("override") } else { source }
}

/// Remembers the tier that lists a key, and a claim, for a later call that has only the key's id.
pub fn note_value(found: &Match<'_>, gateway: &Gateway) {
    let Tiers { named_by, by_address, .. } = &found.rule.limit.tiers;
    if named_by.is_none() && (found.tier.is_some() || by_address.is_empty()) {
        gateway.metrics.note_clients(std::slice::from_ref(found));
    }
}
