//! A client's status under one rule.

use std::time::Duration;

use serde_json::{Value, json};
use weirgate::{Decision, QuotaStatus};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::{id, millis, of_quotas};
use weirgate_rules::rules::{Match, Part, Tier, Tiers};

use super::candidates::Candidate;
use crate::admin::api::is_used;
use crate::admin::client::Client;
use crate::admin::{bans, overrides};
use crate::gateway::Gateway;

/// If the client's tier is unknown, its status is given for at most this many tiers.
const MAX_TIERS: usize = 16;

/// Returns the rule's index and the status. `None` for an unlikely candidate that has nothing recorded.
pub async fn read(
    mut candidate: Candidate<'_>,
    tier: Option<&str>,
    gateway: &Gateway,
    live: &Live,
) -> Option<(usize, Value)> {
    let tier_from = find_tier(&mut candidate, tier, gateway, live);
    let Candidate { found, client, counted_by, is_likely, .. } = candidate;
    let limit = &found.rule.limit;
    let name = found.rule.limiter.name();
    let ban = gateway.engine.store.registry.find_ban(name, &found.key);
    // An override for all rules does not apply in a rule that lacks its tier.
    let stored = gateway.engine.store.registry.find_override(name, &found.key);
    let stored = stored.filter(|it| it.limiter().is_some() || found.overridden.is_some());

    let decision = found.charge().peek().await;
    let mut has_use = shows_use(&decision);
    if !has_use && (!limit.tiers.all.is_empty() || stored.is_some()) {
        has_use = shows_use(&found.own_counters().cost(0).peek().await);
    }
    let has_own_override = stored.as_ref().is_some_and(|it| is_likely || it.limiter().is_some());
    let is_recorded = has_use || ban.is_some() || has_own_override;
    if !is_likely && !is_recorded {
        return None;
    }

    // The rule's own quotas are only placeholders for those that Envoy sends.
    let limit_is_sent = limit.is_for_sent_limits() && found.overridden.is_none();
    let quotas = decision.quotas().iter().filter(|its| !limit_is_sent || its.used() > 0);
    let is_banned = ban.as_ref().is_some_and(|ban| !ban.is_shadow());
    let has_room = match is_banned {
        true => Some(false),
        false if decision.is_degraded() || limit_is_sent => None,
        false => Some(has_room(&decision)),
    };
    let is_open = tier_from.is_none() && !is_banned && !decision.is_degraded();
    let by_tier = if is_open { by_tier(&found).await } else { Vec::new() };
    let quota_status = json!({
        "rule": name,
        "requests": found.rule.scope(),
        "shadow": limit.shadow,
        "counted_by": counted_by,
        "kind": kind(&found),
        "shared_as": (found.counter() != found.key).then(|| limit.show(&found.counter())),
        "client": client,
        "cost": found.cost(),
        "id": id(&found.key),
        "key": addresses_of(&found, live),
        "recorded": is_recorded,
        "degraded": decision.is_degraded(),
        "has_room": has_room,
        "retry_after_ms": wait(&decision).map(millis),
        "quotas": of_quotas(quotas),
        "limit_is_sent": limit_is_sent,
        "tier": found.tier.map(|tier| &tier.name),
        "tier_from": tier_from,
        "known_tiers": limit.tiers.all.iter().map(|tier| &tier.name).collect::<Vec<_>>(),
        "by_tier": by_tier,
        "ban": ban.map(|ban| bans::describe(&ban, live)),
        "override": stored.map(|stored| overrides::describe(&stored, gateway, live)),
    });
    Some((found.rule.at, quota_status))
}

/// Sets the candidate's tier, and returns the source of that. `None` if only a request would show the tier.
fn find_tier(
    Candidate { found, has_searched_tiers, .. }: &mut Candidate<'_>,
    named: Option<&str>,
    gateway: &Gateway,
    live: &Live,
) -> Option<&'static str> {
    let tiers = &found.rule.limit.tiers;
    let is_by_address = found.rule.limit.key[0] == Part::Ip || found.tier.is_some();
    let may_depend_on_address = !tiers.by_address.is_empty() && !is_by_address;
    let is_settled_by_file = tiers.all.is_empty()
        || (*has_searched_tiers && tiers.named_by.is_none() && !may_depend_on_address)
        || tiers.sharing(&found.key).is_some();
    let last_seen = || gateway.metrics.of_rule(found.rule.limiter.name()).tier_of(&found.key);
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
        Some("refusal")
    } else {
        found.tier.map(|_| "file")
    };
    gateway.engine.apply_overrides(std::slice::from_mut(found), &live.rules);
    if found.overridden.is_some() { Some("override") } else { source }
}

async fn by_tier(found: &Match<'_>) -> Vec<Value> {
    let Tiers { all, named_by, .. } = &found.rule.limit.tiers;
    // A key that a shared tier lists has no counter of its own, so a key that is looked up cannot be in that
    // tier.
    let is_possible = |tier: &&Tier| {
        named_by.is_some() || Match::new(found.rule, found.key, Some(tier)).counter() == found.key
    };
    let tiers = all.iter().filter(is_possible).take(MAX_TIERS).map(Some);
    let results = [None].into_iter().chain(tiers).map(|tier| async move {
        let decision = Match::new(found.rule, found.key, tier).charge().peek().await;
        json!({"tier": tier.map(|tier| &tier.name), "has_room": has_room(&decision)})
    });
    futures_util::future::join_all(results).await
}

fn shows_use(decision: &Decision) -> bool {
    decision.quotas().iter().any(|quota_status| is_used(quota_status) || quota_status.used() > 0)
}

/// Whose counter it is.
fn kind(Match { rule, key, .. }: &Match<'_>) -> &'static str {
    match (&rule.limit.key[..], &rule.conditions.descriptor) {
        _ if rule.limit.tiers.sharing(key).is_some() => "tier",
        ([Part::Global], None) => "everyone",
        ([Part::Global], Some(_)) => "descriptor",
        _ => "client",
    }
}

/// Unlike `Decision::is_allowed`, this is false if a shadow rule would refuse.
fn has_room(decision: &Decision) -> bool {
    decision.quotas().iter().all(QuotaStatus::has_room)
}

/// The longest wait among the exhausted quotas, except concurrency limits. `None` if none is exhausted, or
/// no wait helps.
fn wait(decision: &Decision) -> Option<Duration> {
    let full =
        decision.quotas().iter().filter(|its| !its.has_room() && !its.quota().is_concurrency());
    full.map(QuotaStatus::retry_after).collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// The key in the form that the other routes take, if it consists of addresses. Bans and overrides that are
/// set with it are listed by address, and not by digest.
fn addresses_of(found: &Match<'_>, live: &Live) -> Option<Vec<Value>> {
    let values: Vec<Value> =
        found.key.to_string().split(' ').map(|part| json!({"ip": part})).collect();
    let key = Client::Values(&values).key_in(found.rule, live).ok()?;
    (key == found.key && found.rule.limit.key != [Part::Global]).then_some(values)
}
