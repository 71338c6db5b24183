//! `GET /v1/clients`: the clients that use the most, and those that are near a quota.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use weirgate::{Key, QuotaStatus, Reason};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::{id, of_quota_in_full};
use weirgate_rules::rules::{LimitingRule, Match, Part};

use super::known::{find_tier, name_of};
use super::month::{LISTED, Month, State};
use crate::gateway::Gateway;
use crate::metrics::activity::{RECENT_MINUTES, Requests, is_near, size};

/// The most counters that are read for the candidates of each source.
const MAX_READ: usize = 150;
const MAX_CONCURRENT_READS: usize = 32;

type Candidate<'a> = (&'a Arc<LimitingRule>, Key);

pub async fn report(gateway: &Gateway, live: &Live, month: &Month) -> Value {
    let is_recording = live.rules.recording().next().is_some();
    let State { made, error, .. } =
        if is_recording { month.get(&gateway.engine).await } else { State::default() };
    let overview = made.as_ref().map(|(_, overview)| overview);

    let by_rule = gateway.metrics.rules.load_full();
    let (mut busiest, mut seen_near) = (Vec::new(), Vec::new());
    for rule in &live.rules.limiting {
        let Some(activity) = by_rule.get(rule.limiter.name()).map(|it| &it.activity) else {
            continue;
        };
        seen_near
            .extend(activity.near_quota().into_iter().enumerate().map(|(at, key)| (at, rule, key)));
        if rule.limit.key != [Part::Global] || rule.conditions.descriptor.is_some() {
            busiest.extend(
                activity.busiest().into_iter().map(|(key, requests)| ((rule, key), requests)),
            );
        }
    }
    // Each rule gets its turn.
    seen_near.sort_by_key(|&(at, ..)| at);
    busiest.sort_by_key(|(_, requests)| Reverse(requests.all()));
    busiest.truncate(MAX_READ);

    let in_record = overview.iter().flat_map(|it| &it.fullest);
    let in_record = in_record.filter_map(|(name, key)| Some((live.rules.named(name)?, *key)));
    let seen_near = seen_near.into_iter().map(|(_, rule, key)| (rule, key)).take(MAX_READ);
    let candidates = Vec::from_iter(
        seen_near.chain(busiest.iter().take(LISTED).map(|it| it.0)).chain(in_record.take(MAX_READ)),
    );
    let label = |key: &Key| Some(overview?.labels.get(&key.digest())?.to_string());
    json!({
        "recent_minutes": RECENT_MINUTES,
        "busiest": merge_rules(&busiest, gateway),
        "near_quota": near_quota(candidates, label, gateway, live).await,
        "month": is_recording.then(|| json!({
            "as_of": made.as_ref().map(|(time, _)| format!("{time:.0}")),
            "error": error,
            "rules": overview.map_or(&[][..], |it| &it.rules),
        })),
    })
}

/// One item for each client. A request may match several rules, so their counts are not added up.
fn merge_rules(busiest: &[(Candidate<'_>, Requests)], gateway: &Gateway) -> Vec<Value> {
    let mut clients = HashMap::<_, (Candidate<'_>, Requests)>::new();
    for &((rule, key), requests) in busiest {
        let descriptor =
            rule.conditions.descriptor.as_ref().filter(|_| rule.limit.key == [Part::Global]);
        let (shown, most) =
            clients.entry((key.digest(), descriptor)).or_insert(((rule, key), requests));
        if requests.refused > most.refused {
            (shown.0, most.refused) = (rule, requests.refused);
        }
        most.allowed = most.allowed.max(requests.allowed);
    }
    let mut clients = Vec::from_iter(clients);
    clients.sort_by_key(|(id, (_, requests))| (Reverse(requests.all()), *id));
    let item = |(_, ((rule, key), Requests { allowed, refused })): (_, (Candidate<'_>, _))| {
        let (name, client) = (rule.limiter.name(), name_of(&key, rule, gateway));
        json!({"rule": name, "client": client, "id": id(&key), "allowed": allowed, "refused": refused})
    };
    clients.into_iter().take(LISTED).map(item).collect()
}

/// Reads the candidates' counters, so the figures follow a reset, credits or a new tier at once. Those that have some
/// left come first, since something can still be done for them.
async fn near_quota(
    mut candidates: Vec<Candidate<'_>>,
    label: impl Fn(&Key) -> Option<String>,
    gateway: &Gateway,
    live: &Live,
) -> Vec<Value> {
    let mut seen = HashSet::new();
    candidates.retain(|(rule, key)| seen.insert((rule.at, key.digest())));
    let reads = Vec::from_iter(candidates.into_iter().map(|it| fullest_quota(it, gateway, live)));
    let read: Vec<_> = stream::iter(reads).buffered(MAX_CONCURRENT_READS).collect().await;
    let mut near = Vec::from_iter(read.into_iter().flatten());
    near.sort_by_cached_key(|((rule, key), status)| {
        (is_out(status), Reverse(urgency(status)), rule.at, key.digest())
    });
    let (left, out) = near.split_at(near.partition_point(|(_, status)| !is_out(status)));
    let item = |((rule, key), status): &(Candidate<'_>, QuotaStatus)| {
        let mut item = of_quota_in_full(status);
        item["client"] = label(key).unwrap_or_else(|| name_of(key, rule, gateway)).into();
        item["id"] = id(key).into();
        item
    };
    left.iter().take(LISTED).chain(out.iter().take(LISTED)).map(item).collect()
}

/// `None` if the client is near no quota, is banned, or has a plan that is unknown.
async fn fullest_quota<'a>(
    (rule, key): Candidate<'a>,
    gateway: &Gateway,
    live: &Live,
) -> Option<(Candidate<'a>, QuotaStatus)> {
    let mut found = Match::new(rule, key, rule.limit.tiers.sharing(&key)).with_account_of_key();
    find_tier(&mut found, false, None, gateway, live)
        .filter(|_| !rule.limit.is_for_sent_limits())?;
    let decision = found.charge().peek().await;
    if decision.reason() == Reason::Banned {
        return None;
    }
    let near = decision.quotas().iter().filter(|status| status.is_known() && is_near(status));
    let fullest = near.max_by_key(|status| urgency(status))?;
    Some(((rule, key), fullest.clone()))
}

/// A soft quota runs out only at its cap.
fn is_out(status: &QuotaStatus) -> bool {
    status.used() >= status.quota().burst()
}

fn share(status: &QuotaStatus) -> f64 {
    status.used() as f64 / size(status) as f64
}

/// A long quota matters more than a short one, which soon has room again.
fn urgency(status: &QuotaStatus) -> (bool, u64) {
    (status.quota().is_long_term(), (1e6 * share(status)) as u64)
}
