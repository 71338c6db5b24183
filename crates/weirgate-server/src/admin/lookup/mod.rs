//! Looks up one client under every rule that can take its key.

mod candidates;
mod quota_status;
mod request;
mod subject;
mod terms;

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{Part, RuleList};
use weirgate_rules::web::problem::Problem;

use self::candidates::Candidate;
pub use self::request::LookupRequest;
use self::subject::Subject;
use super::accounts;
use super::known::noted_by;
use crate::gateway::Gateway;

/// The most counters that one look-up reads.
const MAX_READ: usize = 256;
const MAX_CONCURRENT_READS: usize = 32;
const MAX_NAMED: usize = 20;

pub async fn run(gateway: &Gateway, live: &Live, request: LookupRequest) -> Result<Value, Problem> {
    let subject = Subject::new(&request, gateway, live).await?;
    let mut candidates = candidates::of(&subject, request.rule.as_deref(), live);
    let is_asked = |candidate: &Candidate<'_>| {
        request.rule.as_deref() == Some(candidate.found.rule.limiter.name())
    };
    let left_out = candidates.len().saturating_sub(MAX_READ);
    if left_out > 0 {
        candidates
            .sort_by_cached_key(|it| (!is_asked(it), !is_notable(it, gateway), !it.is_likely));
    }
    let mut unlisted: HashSet<usize> = live.rules.limiting.iter().map(|rule| rule.at).collect();
    for candidate in candidates.drain(candidates.len() - left_out..) {
        unlisted.remove(&candidate.found.rule.at);
    }

    let registry = &gateway.engine.store.registry;
    let mut keys =
        subject.keys.iter().map(|it| it.key).chain(candidates.iter().map(|it| it.found.key));
    let account = keys.find_map(|key| registry.account(&key));
    let mut reads = Vec::new();
    for candidate in candidates {
        let tier = request.tier.as_deref().or(subject.claimed_tier(candidate.found.rule));
        reads.push(quota_status::read(candidate, tier, gateway, live));
    }
    let quota_statuses: Vec<_> = stream::iter(reads).buffered(MAX_CONCURRENT_READS).collect().await;
    let mut rules = Vec::new();
    for (at, quota_status) in quota_statuses.into_iter().flatten() {
        unlisted.remove(&at);
        rules.push(quota_status);
    }

    let others = live.rules.limiting.iter().filter(|rule| {
        unlisted.contains(&rule.at)
            && !matches!(rule.limit.key[..], [Part::Global | Part::Descriptor])
    });
    let others = others
        .map(|rule| json!({"name": rule.limiter.name(), "counted_by": rule.limit.key_text()}));
    Ok(json!({
        "account": account.as_ref().map(accounts::describe),
        "rules": rules,
        "left_out": left_out,
        "unverified_token": live.issuer.is_some() && subject.terms.has_unverified_token(),
        "other_rules": others.take(MAX_NAMED).collect::<Vec<_>>(),
        "exemptions": listing(&subject, &live.rules.exemptions),
        "denials": listing(&subject, &live.rules.denials),
    }))
}

/// Whether the key has a ban, an override or recent refusals. This does not ask the store.
fn is_notable(Candidate { found, .. }: &Candidate<'_>, gateway: &Gateway) -> bool {
    let name = found.rule.limiter.name();
    let registry = &gateway.engine.store.registry;
    registry.find_ban(name, &found.key).is_some()
        || registry.find_override(name, &found.key).is_some()
        || noted_by(found.rule, gateway).contains(&found.key)
}

/// The rules of `list` whose `clients` include the client's address.
fn listing(subject: &Subject, list: &RuleList) -> Vec<Value> {
    let addresses: Vec<_> = subject.terms.addresses().collect();
    let rules =
        list.rules.iter().filter(|rule| addresses.iter().any(|&it| rule.conditions.has_client(it)));
    rules
        .take(MAX_NAMED)
        .map(|rule| json!({"name": rule.name, "requests": rule.scope(), "always": rule.conditions.are_only_on_clients()}))
        .collect()
}
