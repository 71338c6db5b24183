//! Listing, setting and lifting bans.

use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::{Ban, Key, Limiter, Quota};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::{id, millis};
use weirgate_rules::text::duration;
use weirgate_rules::web::problem::Problem;

use super::client::{self, Client};
use super::known;
use super::lists::{Query, expires_at, not_stored, read_ttl};
use crate::gateway::Gateway;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct New {
    rule: String,
    key: Option<Value>,
    id: Option<String>,
    /// Without one, the ban lasts until it is lifted.
    ttl: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lift {
    rule: String,
    key: Option<Value>,
    id: Option<String>,
}

pub async fn list(gateway: &Gateway, live: &Live, query: Query) -> Result<Value, Problem> {
    let page =
        gateway.engine.store.registry.bans(query.rule.as_deref(), query.after.as_deref()).await?;
    query.to_json(page, live, |ban| describe(ban, gateway, live))
}

pub fn client_of(ban: &Ban, gateway: &Gateway, live: &Live) -> String {
    let account = gateway.engine.store.registry.account(&ban.key()).map(|it| it.name().to_owned());
    let label = || known::label_of(&ban.key(), live.rules.named(ban.limiter())?, gateway);
    account.or_else(label).unwrap_or_else(|| ban.client())
}

pub fn describe(ban: &Ban, gateway: &Gateway, live: &Live) -> Value {
    let rule = live.rules.named(ban.limiter());
    let ttl = Some(ban.ttl()).filter(|_| !ban.is_permanent());
    json!({
        "rule": ban.limiter(),
        "id": id(&ban.key()),
        "client": client_of(ban, gateway, live),
        "offences": ban.offences(),
        "shadow": ban.is_shadow() || rule.is_some_and(|rule| rule.limit.shadow),
        "dormant": rule.is_none(),
        "ttl_ms": ttl.map(millis),
        "expires_at": ttl.and_then(expires_at),
    })
}

pub async fn set(gateway: &Gateway, live: &Live, new: New) -> Result<Value, Problem> {
    let rule = client::rule(&new.rule, live)?;
    let client = Client::new(new.key.as_ref(), new.id.as_deref())?.checked([&**rule], live)?;
    let key = known::key_in(client, rule, gateway, live)?;
    let ttl = new.ttl.as_deref().map(read_ttl).transpose()?;
    rule.limiter.ban(key, ttl).await.map_err(not_stored)?;
    if let Client::Values(_) = client {
        known::note_value(&client.under(rule, None, live)?, gateway);
    }
    let client = rule.limit.show(&key);
    tracing::info!(
        rule = rule.limiter.name(),
        client,
        "banned by hand for {}",
        ttl.map_or("good".into(), duration)
    );
    Ok(json!({"stored": 1, "id": id(&key)}))
}

pub async fn remove(gateway: &Gateway, live: &Live, lift: Lift) -> Result<Value, Problem> {
    let client = Client::new(lift.key.as_ref(), lift.id.as_deref())?;
    let rule = match (client::rule(&lift.rule, live), client) {
        (Err(_), Client::Id(key))
            if gateway.engine.store.registry.find_ban(&lift.rule, &key).is_some() =>
        {
            return remove_dormant(&lift.rule, key, gateway).await;
        }
        (rule, _) => rule?,
    };
    let mut found = client.under(rule, None, live)?;
    gateway.engine.apply_overrides(std::slice::from_mut(&mut found), &live.rules);
    let removed = found.own_counters().remove_ban().await?;
    if removed {
        tracing::info!(
            rule = rule.limiter.name(),
            client = rule.limit.show(&found.key),
            "ban lifted"
        );
    }
    Ok(json!({"removed": removed}))
}

/// Lifts a ban whose rule is gone. The ban would apply again if a rule of that name came back.
async fn remove_dormant(rule: &str, key: Key, gateway: &Gateway) -> Result<Value, Problem> {
    let any_quota = Quota::per_second(1);
    let removed =
        gateway.engine.store.attach(Limiter::new(rule, any_quota), true).remove_ban(key).await?;
    tracing::info!(rule, client = %key, "ban lifted");
    Ok(json!({"removed": removed}))
}
