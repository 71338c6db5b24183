//! A client's status under one rule.

use std::time::Duration;

use serde_json::{Value, json};
use weirgate::{Decision, Quota, QuotaStatus};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::{amount, id, millis, of_quota_in_full};
use weirgate_rules::rules::{Match, Part, Tier, Tiers, rate_text, shortest_text};

use super::candidates::Candidate;
use crate::admin::api::is_used;
use crate::admin::client::Client;
use crate::admin::known::{self, find_tier};
use crate::admin::{bans, overrides};
use crate::gateway::Gateway;

/// If the client's tier is unknown, its status is given for at most this many tiers.
const MAX_TIERS: usize = 16;
/// The most tiers whose limits are listed.
const MAX_TIER_LIMITS: usize = 100;

/// Returns the rule's index and the status. `None` for an unlikely candidate that has nothing recorded.
pub async fn read(
    mut candidate: Candidate<'_>,
    tier: Option<&str>,
    gateway: &Gateway,
    live: &Live,
) -> Option<(usize, Value)> {
    let tier_from =
        find_tier(&mut candidate.found, candidate.has_searched_tiers, tier, gateway, live);
    let Candidate { found, client, counted_by, is_likely, has_searched_tiers } = candidate;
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
    let is_open = tier_from.is_none() && !decision.is_degraded();
    let by_tier = if is_open { by_tier(&found).await } else { Vec::new() };
    if has_searched_tiers && is_recorded && tier_from == Some("file") {
        known::note_value(&found, gateway);
    }
    let label = found
        .label()
        .map(str::to_owned)
        .or_else(|| known::label_of(&found.key, found.rule, gateway));
    let client =
        label.or(client).unwrap_or_else(|| known::name_of(&found.key, found.rule, gateway));
    let addresses = addresses_of(&found, live);
    let texts = |quotas: &mut dyn Iterator<Item = Quota>| {
        let limited = quotas.filter(|quota| !quota.is_unlimited());
        Vec::from_iter(limited.map(|quota| shortest_text(&quota, limit.algorithm)))
    };
    let tiers = limit.tiers.all.iter().take(MAX_TIER_LIMITS);
    let tier_limits = tiers
        .map(|tier| json!({"tier": tier.name, "shared": tier.shared.is_some(), "limit": texts(&mut tier.quotas.iter().copied())}));
    let base =
        json!({"tier": null, "shared": false, "limit": texts(&mut limit.quotas.iter().copied())});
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
        "lacking": addresses.as_ref().and_then(|_| lacking(&found)),
        "key": addresses,
        "records_usage": limit.records_usage,
        "limit": texts(&mut found.quotas().filter(|_| !limit_is_sent)),
        "limits": Vec::from_iter(std::iter::once(base).chain(tier_limits)),
        "credited": credited(&decision),
    "credits": credits(&found, &decision),
        "recorded": is_recorded,
        "degraded": decision.is_degraded(),
        "has_room": has_room,
        "retry_after_ms": wait(&decision).map(millis),
        "quotas": in_full(quotas),
        "limit_is_sent": limit_is_sent,
        "tier": found.tier.map(|tier| &tier.name),
        "tier_from": tier_from,
        "known_tiers": limit.tiers.all.iter().map(|tier| &tier.name).collect::<Vec<_>>(),
        "by_tier": by_tier,
        "ban": ban.map(|ban| bans::describe(&ban, gateway, live)),
        "override": stored.map(|stored| overrides::describe(&stored, gateway, live)),
    });
    Some((found.rule.at, quota_status))
}

fn in_full<'a>(all: impl IntoIterator<Item = &'a QuotaStatus>) -> Vec<Value> {
    all.into_iter().filter(|it| !it.quota().is_unlimited()).map(of_quota_in_full).collect()
}

/// By how much credits have raised each of the client's quotas.
fn credits(found: &Match<'_>, decision: &Decision) -> Vec<Value> {
    let raised = |quota: Quota| {
        let is_alike = |it: &Quota| {
            (it.period(), it.is_money(), it.is_concurrency())
                == (quota.period(), quota.is_money(), false)
        };
        let own = found.quotas().filter(is_alike).max_by_key(Quota::limit)?;
        let credits = quota
            .limit()
            .checked_sub(own.limit())
            .filter(|&more| more > 0 && quota.takes_credits())?;
        Some(json!({"quota": rate_text(own), "amount": amount(quota, credits)}))
    };
    decision.quotas().iter().map(QuotaStatus::quota).filter_map(raised).collect()
}

/// The parts of the key for which the client's address stands in, since its requests lack them.
fn lacking(found: &Match<'_>) -> Option<String> {
    let choices = found.rule.limit.key.iter().flat_map(Part::choices);
    let lacked =
        choices.filter(|it| !it.is_address() && !matches!(it, Part::Entry(_) | Part::Global));
    Some(Vec::from_iter(lacked.map(Part::to_string)).join(" or ")).filter(|it| !it.is_empty())
}

/// The quotas that a credit would raise: the longest of each unit. On a short one, it would be gone at once.
fn credited(decision: &Decision) -> Vec<String> {
    let longest = |is_money: bool| {
        let quotas = decision.quotas().iter().map(QuotaStatus::quota);
        let alike = quotas.filter(|it| it.takes_credits() && it.is_money() == is_money);
        alike.max_by_key(|it| it.period().unwrap_or(Duration::MAX))
    };
    [true, false]
        .into_iter()
        .filter_map(longest)
        .filter(Quota::is_long_term)
        .map(rate_text)
        .collect()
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
        let quotas = in_full(decision.quotas());
        json!({"tier": tier.map(|tier| &tier.name), "has_room": has_room(&decision), "quotas": quotas})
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
