//! Listing, setting and removing accounts, and naming one in place of a key.

use std::net::IpAddr;

use http::StatusCode;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};
use weirgate::{Account, Key, KeyDigest};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::id;
use weirgate_rules::rules::{self, CLAIM_PREFIX, Newcomer};
use weirgate_rules::web::problem::Problem;

use super::buckets::Buckets;
use super::client;
use super::lists::{Query, not_stored};
use crate::gateway::Gateway;

/// A member that is left out stays as it is, and `null` clears one. An item of the list can be posted back.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    name: String,
    /// A parser's error would repeat a key.
    keys: Option<Value>,
    #[serde(default, deserialize_with = "given")]
    tier: Option<Option<String>>,
    #[serde(default, deserialize_with = "given")]
    billing_day: Option<Option<u8>>,
    #[serde(default, rename = "id")]
    _id: IgnoredAny,
}

fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(member: D) -> Result<Option<T>, D::Error> {
    T::deserialize(member).map(Some)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    #[serde(alias = "account")]
    name: String,
}

pub async fn list(gateway: &Gateway, query: Query) -> Result<Value, Problem> {
    query.forbid_rule()?;
    let page = gateway.engine.store.registry.accounts(query.after.as_deref()).await?;
    Ok(json!({"items": Vec::from_iter(page.items.iter().map(describe)), "next": page.next}))
}

pub fn describe(account: &Account) -> Value {
    json!({
        "name": account.name(),
        "id": id(&account.key()),
        "keys": Vec::from_iter(account.keys().iter().map(KeyDigest::to_string)),
        "tier": account.tier(),
        "billing_day": account.billing_day(),
    })
}

pub async fn set(gateway: &Gateway, live: &Live, change: Change) -> Result<Value, Problem> {
    let Change { name, keys, tier, billing_day, .. } = change;
    let registry = &gateway.engine.store.registry;
    if let Some(Some(tier)) = tier.as_ref().filter(|tier| tier.as_deref() != Some("")) {
        client::check_tier(tier, live.rules.limiting.iter().map(|rule| &**rule))?;
    }
    let keys = match keys {
        Some(Value::Array(keys)) => Some(keys),
        Some(_) => return Err(Problem::bad_request("keys must be a list")),
        None => None,
    };
    let read = |(at, key)| {
        read_key(key, live).map_err(|why| Problem::bad_request(format!("keys[{at}]: {why}")))
    };
    let keys = keys
        .as_ref()
        .map(|keys| keys.iter().enumerate().map(read).collect::<Result<Vec<_>, _>>())
        .transpose()?;

    registry.sync().await.map_err(not_stored)?;
    let key = Key::from_account(&name);
    let carries = Vec::from_iter(live.rules.recording().map(|rule| rule.limiter.carrying(key)));
    let digests = keys.as_ref().map(|keys| Vec::from_iter(keys.iter().map(|(digest, _)| *digest)));
    let apply = move |mut account: Account| {
        if let Some(digests) = &digests {
            account = account.with_keys(digests.iter().copied());
        }
        if let Some(tier) = &tier {
            account = account.with_tier(tier.as_deref());
        }
        billing_day.into_iter().fold(account, Account::with_billing_day)
    };
    let buckets = Buckets::read(&[(None, key)], gateway, live).await;
    let account = registry.update_account(&name, apply).await.map_err(not_stored)?;
    buckets.restore(gateway, live).await.map_err(not_stored)?;
    tracing::info!(
        account = name,
        keys = account.keys().len(),
        tier = account.tier(),
        "account set"
    );

    for carry in carries {
        carry().await.map_err(not_stored)?;
    }
    for (digest, own) in keys.into_iter().flatten() {
        if let Some((own, (_, true))) = own.zip(registry.find_member(&digest)) {
            let newcomer = Newcomer { digest, own, account: account.clone() };
            gateway.engine.admit(&newcomer, &live.rules).await.map_err(not_stored)?;
        }
    }
    Ok(json!({"stored": 1, "account": describe(&account)}))
}

/// The key's digest, and the key under which it has been counted, if that is known. No error repeats the key.
fn read_key(key: &Value, live: &Live) -> Result<(KeyDigest, Option<Key>), String> {
    let text = key
        .as_str()
        .filter(|text| !text.is_empty())
        .ok_or("a key is a text, and not an empty one")?;
    if text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("sha256:")) {
        return text.parse().map(|digest| (digest, None)).map_err(|error| format!("{error}"));
    }
    if text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("bearer ")) {
        return Err("give the key alone, without Bearer".into());
    }
    if text.trim() != text || text.contains(char::is_control) {
        return Err(
            "no request has a key with a control character, or a space at either end".into()
        );
    }
    Ok(match (text.strip_prefix(CLAIM_PREFIX), text.parse::<IpAddr>()) {
        (Some(claim), _) => {
            (KeyDigest::of(text), rules::Value::Claimed(claim.as_bytes().into()).key())
        }
        (_, Ok(address)) => {
            (KeyDigest::of(address.to_string()), Some(live.settings.clients.key(address)))
        }
        _ => (KeyDigest::of(text), Some(text.into())),
    })
}

pub async fn remove(gateway: &Gateway, Removal { name }: Removal) -> Result<Value, Problem> {
    let removed = gateway.engine.store.registry.remove_account(&name).await.map_err(not_stored)?;
    if removed {
        tracing::info!(account = name, "account removed");
    }
    Ok(json!({"removed": removed}))
}

/// Turns each `account` in a call's body into the `key` that stands for it, which is `{"account": NAME}`.
pub async fn translate(body: &mut Value, gateway: &Gateway) -> Result<(), Problem> {
    let Value::Object(members) = body else { return Ok(()) };
    for list in ["overrides", "items", "checks"] {
        let items = members.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for item in items.filter_map(Value::as_object_mut) {
            replace(item, gateway).await?;
        }
    }
    replace(members, gateway).await
}

async fn replace(item: &mut Map<String, Value>, gateway: &Gateway) -> Result<(), Problem> {
    let Some(account) = item.remove("account") else { return Ok(()) };
    let name = account
        .as_str()
        .ok_or_else(|| Problem::bad_request("account must be an account's name"))?;
    if item.contains_key("key") {
        return Err(Problem::bad_request("give either an account or a key"));
    }
    let registry = &gateway.engine.store.registry;
    let exists = || registry.account(&Key::from_account(name)).is_some();
    // Another instance may have stored it a moment ago.
    if !exists() {
        registry.sync().await?;
    }
    if !exists() {
        return Err(Problem::new(
            StatusCode::NOT_FOUND,
            "unknown_account",
            format!("account: none is named {name:?}"),
        ));
    }
    item.insert("key".into(), json!({"account": account}));
    Ok(())
}

/// A look-up takes an account by its id.
pub fn as_id(body: &mut Value) {
    if let Some(key) = body.pointer("/key/account").and_then(Value::as_str).map(Key::from_account) {
        (body["key"], body["id"]) = (Value::Null, id(&key).into());
    }
}
