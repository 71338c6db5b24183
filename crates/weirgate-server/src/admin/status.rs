//! What the status page shows.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use weirgate_rules::engine::decision_json::id;
use weirgate_rules::rules::{LimitingRule, Part};
use weirgate_rules::top::highest;

use super::known::{LISTED, name_of};
use crate::gateway::Gateway;

const MOST_REFUSED: usize = 10;

pub fn report(gateway: &Gateway, uptime: Duration) -> Value {
    let live = gateway.engine.live();
    let metrics = &gateway.metrics;
    let store = &gateway.engine.store;
    let memory = store.memory.store(true);
    let loss = store.registry.loss().map(|loss| {
        json!({
            "at": Timestamp::try_from(loss.time).ok().map(|time| format!("{time:.0}")),
            "restored_overrides": loss.restored_overrides,
            "restored_bans": loss.restored_bans,
            "unrestored": loss.unrestored,
        })
    });
    let by_rule = metrics.rules.load();
    let mut rules = Vec::new();
    let mut refused = Vec::new();
    for rule in &live.rules.limiting {
        let name = rule.limiter.name();
        let Some(rule_metrics) = by_rule.get(name) else { continue };
        let [allowed, refusals, shadow_refused, unavailable] = rule_metrics.counts();
        if rule.limit.is_for_sent_limits() && rule_metrics.counts() == [0; 4] {
            continue;
        }
        let seconds = rule_metrics.per_second();
        rules.push(json!({
            "name": name,
            "requests": rule.scope(),
            "limit": rule.limit.to_string(),
            "key": rule.limit.key.iter().map(Part::to_string).collect::<Vec<_>>(),
            "shadow": rule.limit.shadow,
            "capacity": capacity(rule, gateway),
            "records_usage": rule.limit.records_usage,
            "on_store_failure": live.failure_policy(&rule.limit).to_string(),
            "allowed": allowed,
            "refused": refusals,
            "shadow_refused": shadow_refused,
            "unavailable": unavailable,
            "bans_started": rule_metrics.bans_started.get(),
            "per_second": seconds.into_iter().skip_while(|counts| *counts == [0; 4]).collect::<Vec<_>>(),
        }));
        let counts = rule_metrics.activity.most_refused();
        refused.extend(counts.into_iter().map(|(key, count)| (count, rule, key)));
    }
    let exemptions = live
        .rules
        .exemptions
        .rules
        .iter()
        .map(|rule| json!({"name": rule.name, "requests": rule.scope()}));
    let denied = metrics.denials.load();
    let denials = live.rules.denials.rules.iter().map(|rule| {
        json!({"name": rule.name, "requests": rule.scope(), "denied": denied.get(&rule.name).map_or(0, |count| count.get())})
    });
    let jwt = live.issuer.as_ref().map(|issuer| issuer.status());
    refused.sort_by_key(|&(count, ..)| Reverse(count));
    // Naming a client takes a digest, so only those that may be listed are named.
    let named = refused.into_iter().take(2 * MOST_REFUSED).map(|(count, rule, key)| {
        ((rule.limiter.name(), name_of(&key, rule, gateway), id(&key), rule.limit.shadow), count)
    });
    let refused = highest(named, MOST_REFUSED).into_iter().map(|((rule, client, id, shadow), count)| {
        json!({"rule": rule, "client": client, "id": id, "refused": count, "shadow": shadow})
    });
    let (usage, webhooks) = (store.lasting_registry().usage(), &gateway.engine.notifier.0);
    let reload_error = gateway.engine.reload_error.lock().clone();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "rules_hash": live.rules_hash,
        "uptime_s": uptime.as_secs(),
        "upstream": gateway.engine.started_with.upstream.as_ref().map(ToString::to_string),
        "envoy": live.domains.is_some(),
        "reload_failed": reload_error.is_some(),
        "reload_error": reload_error,
        "restart_needed": gateway.engine.restart_needed.lock().clone(),
        "refused": metrics.refused(),
        "refused_in_last_minute": metrics.refused_in_last_minute(),
        "store": {
            "name": store.to_string(),
            "shared": store.is_shared(),
            "error": store.health().err().map(|error| error.to_string()),
            "full": store.health().is_err_and(|error| error.is_full()),
            "failures": metrics.store_failures.get() + metrics.store_overloads.get() + metrics.store_late.get(),
            "mean_latency_ms": metrics.mean_store_millis(),
            "keys": memory.keys(),
            "max_keys": gateway.engine.started_with.max_keys,
            "max_bytes": gateway.engine.started_with.max_bytes,
            "evictions": memory.evictions(),
            "overrides": store.registry.override_count(),
            "bans": store.registry.ban_count(),
            "registry_error": store.registry.health().err().map(|error| error.to_string()),
            "loss": loss,
            "state_file": store.memory.file().map(|file| file.display().to_string()),
            "state_file_error": memory.health().err().map(|error| error.to_string()),
        },
        "usage": {
            "unwritten": usage.unwritten(),
            "error": usage.health().err().map(|error| error.to_string()),
        },
        "webhooks": live.settings.notify.as_ref().map(|_| json!({
            "waiting": webhooks.waiting.load(Relaxed),
            "dropped": webhooks.dropped.load(Relaxed),
            "error": webhooks.error.lock().clone(),
        })),
        "rules": rules,
        "exemptions": exemptions.collect::<Vec<_>>(),
        "denials": denials.collect::<Vec<_>>(),
        "jwt": jwt,
        "waiting": gateway.engine.budgets.waiting.used(),
        "most_refused": refused.collect::<Vec<_>>(),
    })
}

fn capacity(rule: &LimitingRule, gateway: &Gateway) -> Option<Value> {
    let status = rule.limiter.capacity_status(LISTED)?;
    let clients = status.clients.iter().map(|client| {
        json!({
            "client": name_of(&client.key, rule, gateway),
            "id": id(&client.key),
            "share": (client.share * 1e4).round() / 1e4,
            "waiting": client.waiting,
            "shed": client.shed,
        })
    });
    Some(json!({
        "capacity": rule.limit.capacity?.to_string(),
        "limit": status.limit,
        "used": (status.used * 100.0).round() / 100.0,
        "in_flight": status.in_flight,
        "waiting": status.waiting,
        "delayed": status.delayed,
        "shed_over_share": status.shed_over_share,
        "shed_no_capacity": status.shed_no_capacity,
        "clients": clients.collect::<Vec<_>>(),
    }))
}
