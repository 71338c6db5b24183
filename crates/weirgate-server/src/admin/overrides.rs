//! Listing, setting and ending overrides.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use weirgate::{Algorithm, Key, Override, Quota};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::{id, millis};
use weirgate_rules::rules::{
    LimitingRule, MAX_QUOTAS, Match, Part, Rules, WrittenQuota, is_plain, shortest_text,
};
use weirgate_rules::text::count;
use weirgate_rules::web::problem::Problem;

use super::buckets::Buckets;
use super::client::{self, Client};
use super::known;
use super::lists::{Query, expires_at, not_stored, read_ttl, stored_name};
use super::request::typed;
use crate::gateway::Gateway;

const MAX_ITEMS: usize = 1000;

/// One override. It accepts every member that the list returns, so that a page can be posted back.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    rule: Option<String>,
    key: Option<Value>,
    id: Option<String>,
    tier: Option<String>,
    limit: Option<Value>,
    ttl: Option<String>,
    expires_at: Option<String>,
    client: Option<String>,
    /// If true, the rule and the tier need not exist.
    #[serde(default)]
    dormant: bool,
    #[serde(default, rename = "ttl_ms")]
    _ttl_ms: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Many {
    #[serde(alias = "items")]
    overrides: Vec<Value>,
    #[serde(default, rename = "next")]
    _next: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    rule: Option<String>,
    key: Option<Value>,
    id: Option<String>,
}

pub async fn list(gateway: &Gateway, live: &Live, query: Query) -> Result<Value, Problem> {
    let page = gateway
        .engine
        .store
        .registry
        .overrides(query.rule.as_deref(), query.after.as_deref())
        .await?;
    query.to_json(page, live, |stored| describe(stored, gateway, live))
}

fn account_name(key: &Key, gateway: &Gateway) -> Option<String> {
    Some(gateway.engine.store.registry.account(key)?.name().into())
}

pub fn client_of(stored: &Override, gateway: &Gateway, live: &Live) -> String {
    let rule = match stored.limiter() {
        Some(name) => live.rules.named(name),
        None => live.rules.with_tier(stored.tier().unwrap_or_default()).next(),
    };
    let label = || known::label_of(&stored.key(), rule?, gateway);
    account_name(&stored.key(), gateway).or_else(label).unwrap_or_else(|| stored.client())
}

pub fn describe(stored: &Override, gateway: &Gateway, live: &Live) -> Value {
    let text = |quota| shortest_text(quota, Algorithm::default());
    let limit: Vec<String> = stored.quotas().iter().map(text).collect();
    json!({
        "rule": stored.limiter(),
        "id": id(&stored.key()),
        "client": client_of(stored, gateway, live),
        "tier": stored.tier(),
        "limit": Some(limit).filter(|limit| !limit.is_empty()),
        "ttl_ms": stored.ttl().map(millis),
        "expires_at": stored.ttl().and_then(expires_at),
        "dormant": is_dormant(stored, gateway, &live.rules),
    })
}

fn is_dormant(stored: &Override, gateway: &Gateway, rules: &Rules) -> bool {
    match stored.limiter().map(|name| rules.named(name)) {
        Some(Some(rule)) => gateway.engine.why_dormant(stored, rule, rules).is_some(),
        Some(None) => true,
        None => stored.tier().is_some_and(|tier| rules.with_tier(tier).next().is_none()),
    }
}

pub async fn set(gateway: &Gateway, live: &Live, body: Value) -> Result<Value, Problem> {
    let read = |item: Value| typed::<Item>(item)?.overrides(gateway, live);
    let items = match ["overrides", "items"].into_iter().find(|list| body.get(list).is_some()) {
        None => vec![read(body)?],
        Some(list) => {
            let Many { overrides: items, .. } = typed(body)?;
            if items.len() > MAX_ITEMS {
                return Err(Problem::bad_request(format!(
                    "{list} takes at most {MAX_ITEMS} items in one call"
                )));
            }
            let read_at = |(at, item)| {
                read(item).map_err(|problem| {
                    let detail = format!("{list}[{at}]: {}; nothing was stored", problem.detail);
                    Problem { detail, ..problem }
                })
            };
            items.into_iter().enumerate().map(read_at).collect::<Result<_, _>>()?
        }
    };
    let stored = items.iter().filter(|overrides| !overrides.is_empty()).count();
    let all = Vec::from_iter(items.into_iter().flatten());
    let carrying =
        |one: &Override| Some(live.rules.named(one.limiter()?)?.limiter.carrying(one.key()));
    let carries = Vec::from_iter(all.iter().filter_map(carrying));
    let keys = Vec::from_iter(all.iter().map(|one| (one.limiter(), one.key())));
    let buckets = Buckets::read(&keys, gateway, live).await;
    gateway.engine.store.registry.set_overrides(all.clone()).await.map_err(not_stored)?;
    buckets.restore(gateway, live).await.map_err(not_stored)?;
    try_join_all(Vec::from_iter(carries.into_iter().map(|carry| carry())))
        .await
        .map_err(not_stored)?;
    if !gateway.engine.store.is_shared() {
        all.iter().for_each(|one| protect_use(one, live));
    }
    match all.first().filter(|_| stored == 1) {
        Some(one) => tracing::info!(
            rule = one.limiter(),
            client = client_of(one, gateway, live),
            tier = one.tier(),
            "override set"
        ),
        None => tracing::info!("{} set", count(stored as u64, "override")),
    }
    let mut response = json!({"stored": stored});
    let general = all.iter().filter(|one| one.limiter().is_none());
    let hiding = Vec::from_iter(general.flat_map(|one| hiding(one, gateway, live)));
    if let Some(rule) = hiding.first().and_then(Override::limiter) {
        response["detail"] = format!(
            "the tier has no effect in the rule {rule:?}, where this key has an override of its \
             own; remove that one"
        )
        .into();
        response["hidden_by"] = hiding.iter().map(|one| describe(one, gateway, live)).collect();
    }
    Ok(response)
}

/// Peeks at the key under its new plan. A full memory store keeps a plan's long-term counters only once it
/// has seen them under that plan.
fn protect_use(stored: &Override, live: &Live) {
    let named = stored.limiter().and_then(|name| live.rules.named(name));
    let with_tier = stored.tier().filter(|_| stored.limiter().is_none());
    for rule in
        named.into_iter().chain(with_tier.into_iter().flat_map(|tier| live.rules.with_tier(tier)))
    {
        let mut found = Match::new(rule, stored.key(), None);
        found.apply_override(stored.clone());
        drop(found.charge().cost(0).peek());
    }
}

/// The overrides for single rules that take precedence over `general`, which is for all rules.
fn hiding(general: &Override, gateway: &Gateway, live: &Live) -> Vec<Override> {
    let tier = general.tier().unwrap_or_default();
    let is_other = |own: &Override| own.tier().is_none_or(|its| !its.eq_ignore_ascii_case(tier));
    let own = |rule: &LimitingRule| {
        gateway.engine.store.registry.find_override(rule.limiter.name(), &general.key())
    };
    live.rules.with_tier(tier).filter_map(|rule| own(rule)).filter(is_other).collect()
}

pub async fn remove(gateway: &Gateway, live: &Live, removal: Removal) -> Result<Value, Problem> {
    let client = Client::new(removal.key.as_ref(), removal.id.as_deref())?;
    let keys = match (&removal.rule, client) {
        // The rule need not exist any more.
        (_, Client::Id(key)) => vec![key],
        (Some(name), _) => vec![client.key_in(client::rule(name, live)?, live)?],
        (None, _) => general_keys(client, gateway, live)?,
    };
    let rule = removal.rule.as_deref().map(|name| stored_name(name, live));
    let mut removed = false;
    for &key in &keys {
        if gateway.engine.store.registry.remove_override(rule, key).await? {
            let client = account_name(&key, gateway).unwrap_or_else(|| key.to_string());
            tracing::info!(rule, %client, "override removed");
            removed = true;
        }
    }
    let mut response = json!({"removed": removed});
    let has_general = |key| gateway.engine.store.registry.find_override("", key).is_some();
    if !removed && keys.iter().any(has_general) {
        response["detail"] =
            "this key has an override for all rules; to end that, leave rule out".into();
    } else if !removed
        && rule.is_none()
        && let Some(name) = rule_with_override(client, gateway, live)
    {
        response["detail"] =
            format!("this key has an override in the rule {name:?}; to end that, name the rule")
                .into();
    }
    Ok(response)
}

fn rule_with_override<'a>(
    client: Client<'_>,
    gateway: &Gateway,
    live: &'a Live,
) -> Option<&'a str> {
    live.rules.limiting.iter().find_map(|rule| {
        let name = rule.limiter.name();
        gateway
            .engine
            .store
            .registry
            .find_override(name, &client.key_in(rule, live).ok()?)
            .map(|_| name)
    })
}

/// The keys under which `client` has an override that names no rule.
fn general_keys(client: Client<'_>, gateway: &Gateway, live: &Live) -> Result<Vec<Key>, Problem> {
    let mut keys = client.keys_in(live.rules.limiting.iter(), live)?;
    // Among the rules with its tier, a value without `jwt:` may have meant a claim.
    if keys.iter().all(|key| gateway.engine.store.registry.find_override("", key).is_none()) {
        let by_claim =
            live.rules.limiting.iter().filter(|rule| rule.limit.key.iter().any(Part::takes_claims));
        keys.extend(by_claim.filter_map(|rule| client.key_in(rule, live).ok()));
        keys.dedup();
    }
    Ok(keys)
}

impl Item {
    /// An override for each key that the item names, or none if the item has expired.
    fn overrides(&self, gateway: &Gateway, live: &Live) -> Result<Vec<Override>, Problem> {
        let ttl = self.ttl()?;
        let name = self.rule.as_deref().map(|name| stored_name(name, live));
        let rule =
            name.filter(|_| !self.dormant).map(|name| client::rule(name, live)).transpose()?;
        let rules = rule.map_or(&live.rules.limiting[..], std::slice::from_ref);
        let client = self.client(live)?.checked(rules.iter().map(|rule| &**rule), live)?;
        let keys = match (rule, &self.tier) {
            (Some(rule), _) => vec![known::key_in(client, rule, gateway, live)?],
            (None, Some(tier)) if !self.dormant => {
                client::check_tier(tier, live.rules.limiting.iter().map(|rule| &**rule))?;
                client.keys_in(live.rules.with_tier(tier), live)?
            }
            (None, _) => client.keys_in(live.rules.limiting.iter(), live)?,
        };
        let overrides: Vec<Override> = match (&self.tier, &self.limit, name) {
            (Some(tier), None, _) => {
                if let Some(rule) = rule {
                    client::check_tier(tier, [&**rule].into_iter())?;
                }
                keys.into_iter().map(|key| Override::for_tier(name, key, tier)).collect()
            }
            (None, Some(limit), Some(name)) => {
                let quotas =
                    read_quotas(limit, rule.map(|rule| rule.limit.algorithm).unwrap_or_default())?;
                if let Some(rule) = rule {
                    check_quotas(&quotas, rule, gateway)?;
                }
                keys.into_iter().map(|key| Override::new(name, key, quotas.clone())).collect()
            }
            (None, Some(_), None) => return Err(Problem::bad_request("a limit needs a rule")),
            _ => return Err(Problem::bad_request("give either a tier or a limit")),
        };
        if ttl == Some(Duration::ZERO) {
            return Ok(Vec::new());
        }
        Ok(overrides.into_iter().map(|one| one.with_ttl(ttl)).collect())
    }

    /// If `client` is the address that the id stands for, the override is still listed under that address.
    fn client(&self, live: &Live) -> Result<Client<'_>, Problem> {
        let address = || self.client.as_ref()?.split('/').next()?.parse::<IpAddr>().ok();
        let shown: Option<Key> = address().map(|address| live.settings.clients.key(address));
        Ok(match Client::new(self.key.as_ref(), self.id.as_deref())? {
            Client::Id(key) => {
                Client::Id(shown.filter(|shown| shown.digest() == key.digest()).unwrap_or(key))
            }
            client => client,
        })
    }

    /// Zero if `expires_at` has passed.
    fn ttl(&self) -> Result<Option<Duration>, Problem> {
        match (&self.ttl, &self.expires_at) {
            (None, None) => Ok(None),
            (Some(ttl), None) => read_ttl(ttl).map(Some),
            (None, Some(end)) => match end.parse::<Timestamp>() {
                Ok(end) => {
                    Ok(Some(end.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
                }
                Err(_) => Err(Problem::bad_request(
                    "expires_at must be a time such as 2030-01-31T12:00:00Z",
                )),
            },
            (Some(_), Some(_)) => Err(Problem::bad_request("give either ttl or expires_at")),
        }
    }
}

/// `algorithm` is the rule's.
fn read_quotas(limit: &Value, algorithm: Algorithm) -> Result<Vec<Quota>, Problem> {
    let texts = limit.as_array().map_or(std::slice::from_ref(limit), Vec::as_slice);
    if !(1..=MAX_QUOTAS).contains(&texts.len()) {
        return Err(Problem::bad_request(format!("limit must have 1 to {MAX_QUOTAS} quotas")));
    }
    let read = |text: &Value| match text.as_str() {
        Some(text) => match text.parse().map_err(Problem::bad_request)? {
            // A stored sliding window cannot be told from a quota that names no algorithm.
            WrittenQuota { quota, names_algorithm: true, .. }
                if is_plain(&quota) && algorithm != Algorithm::SlidingWindow =>
            {
                Err(Problem::bad_request(format!(
                    "an override cannot turn the rule's {algorithm} into a sliding window"
                )))
            }
            written => Ok(written.quota),
        },
        None => Err(Problem::bad_request("a quota is a text, such as \"100/1m\"")),
    };
    texts.iter().map(read).collect()
}

fn check_quotas(quotas: &[Quota], rule: &LimitingRule, gateway: &Gateway) -> Result<(), Problem> {
    for quota in quotas {
        if rule.limit.never_passes(quota) {
            return Err(Problem::bad_request(format!(
                "the rule's cost can never pass under {quota}"
            )));
        }
        if quota.is_money() && !rule.limit.has_prices() {
            return Err(Problem::bad_request(format!(
                "limit: {quota} counts money, and the rule has no prices"
            )));
        }
        if quota.is_concurrency() && !gateway.engine.sees_ends(rule) {
            let why = match gateway.engine.started_with.envoy.grpc_listen {
                Some(_) => "here, since Envoy never says that a request has ended",
                None => "without an upstream, since forward auth never sees a request end",
            };
            let detail = format!("{quota} has no effect {why}");
            return Err(Problem::bad_request(detail));
        }
    }
    Ok(())
}
