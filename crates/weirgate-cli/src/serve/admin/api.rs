//! Check, peek and reset, for programs in any language.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::store::StoreError;
use weirgate::{Charge, Decision, Key};

use super::receipts;
use crate::rules::{Match, Part, Target};
use crate::serve::body::Problem;
use crate::serve::gateway::Live;
use crate::text::nearest;

const MOST_CHECKS: usize = 64;
const NOTHING_TO_RESET: &str = "there was nothing to reset: this key has used nothing of this rule; \
    give the value as the client sends it, and not its digest";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct One {
    rule: String,
    key: Option<Value>,
    cost: Option<u64>,
    tier: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OneOrMany {
    rule: Option<String>,
    key: Option<Value>,
    cost: Option<u64>,
    tier: Option<String>,
    checks: Option<Vec<One>>,
    #[serde(default)]
    reserve: bool,
}

pub async fn check(live: &Live, body: OneOrMany) -> Result<Value, Problem> {
    let reserve = body.reserve;
    let checks = match body {
        OneOrMany { rule: Some(rule), key, cost, tier, checks: None, .. } => {
            vec![One { rule, key, cost, tier }]
        }
        OneOrMany {
            rule: None, key: None, cost: None, tier: None, checks: Some(checks), ..
        } => checks,
        _ => return Err(Problem::bad_request("give either a rule and a key, or a list of checks")),
    };
    let wrong_length =
        || Problem::bad_request(format!("checks must have 1 to {MOST_CHECKS} items"));
    if checks.len() > MOST_CHECKS {
        return Err(wrong_length());
    }
    let matches = checks.iter().map(|one| one.find_rule(live)).collect::<Result<Vec<_>, _>>()?;
    let charges = checks.iter().zip(&matches).map(|(one, found)| one.charge(found));
    let charge = charges.reduce(Charge::and).ok_or_else(wrong_length)?;
    if !reserve {
        return Ok(figures(&charge.check().await, &matches));
    }
    let (decision, receipt) = charge.reserve().await;
    // If some checks name a cost, only those are estimates.
    let with_cost = checks.iter().zip(&matches).filter(|(one, _)| one.cost.is_some());
    let estimates: Vec<&str> = with_cost.map(|(_, found)| found.rule.limiter.name()).collect();
    let receipt = receipt.only(|rule| estimates.is_empty() || estimates.contains(&rule));
    let mut answer = figures(&decision, &matches);
    answer["receipt"] = decision.is_allowed().then(|| receipts::write(receipt)).into();
    Ok(answer)
}

pub async fn peek(live: &Live, one: One) -> Result<Value, Problem> {
    let found = one.find_rule(live)?;
    Ok(figures(&one.charge(&found).peek().await, &[found]))
}

pub async fn reset(live: &Live, one: One) -> Result<Value, Problem> {
    let Match { rule, key, .. } = one.find_rule(live)?;
    let tiers =
        rule.limit.tiers.plans.iter().map(|plan| Match { rule, key, tier: Some(plan) }.charge());
    let everything = tiers.fold(rule.limiter.charge(key), Charge::and);

    let before = everything.clone().cost(0).peek().await;
    everything.reset().await.map_err(unavailable)?;
    let had_use = before.is_degraded()
        || before.quotas().iter().any(|standing| !standing.reset_after().is_zero());

    let mut answer = peek(live, one).await?;
    answer["reset"] = had_use.into();
    if had_use {
        tracing::info!(rule = rule.limiter.name(), client = rule.limit.show(&key), "reset");
    } else {
        answer["detail"] = NOTHING_TO_RESET.into();
    }
    Ok(answer)
}

pub fn unavailable(error: StoreError) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "limiter_unavailable", error)
}

impl One {
    fn charge(&self, found: &Match<'_>) -> Charge {
        match self.cost {
            Some(cost) => found.charge().cost(cost),
            None => found.charge(),
        }
    }

    fn find_rule<'a>(&self, live: &'a Live) -> Result<Match<'a>, Problem> {
        let rule = live.rules.named(&self.rule).ok_or_else(|| {
            let hint =
                nearest(&self.rule, live.rules.limiting.iter().map(|rule| rule.limiter.name()));
            let hint = hint.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
            Problem::new(
                StatusCode::NOT_FOUND,
                "unknown_rule",
                format!("no rule that limits is named {:?}{hint}", self.rule),
            )
        })?;
        let values = match &self.key {
            Some(Value::Array(values)) => values,
            None if rule.limit.key == [Part::Global] => &[Value::Null][..],
            key => key.as_slice(),
        };
        let parts = if rule.limit.is_custom() {
            &vec![Part::Custom; values.len()]
        } else {
            &rule.limit.key
        };
        let keys: Option<Vec<Key>> =
            parts.iter().zip(values).map(|(part, value)| key_of(part, value, live)).collect();
        let key = keys
            .filter(|_| parts.len() == values.len())
            .and_then(|keys| keys.into_iter().reduce(Key::join));
        let key = key.ok_or_else(|| {
            Problem::bad_request(format!(
                "key must be a value for each of: {}",
                rule.limit.key_text()
            ))
        })?;

        let named = self.tier.as_ref().and_then(|name| rule.limit.tiers.named(name.as_bytes()));
        let tier = named.or_else(|| rule.limit.tiers.of(text_of(&values[0])?.as_bytes()));
        Ok(Match { rule, key, tier })
    }
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The key that `part` takes from a request that has `value`.
fn key_of(part: &Part, value: &Value, live: &Live) -> Option<Key> {
    // The status page and the log show an IPv6 client with its prefix length.
    let address = |value: &Value| {
        Some(live.settings.clients.key(value.as_str()?.split('/').next()?.parse::<IpAddr>().ok()?))
    };
    match (part, value.get("ip")) {
        (Part::Global, _) => Some(Key::from("")),
        (_, Some(ip)) => address(ip),
        (Part::Ip, _) => address(value),
        (Part::Path, _) => {
            Target::parse(value.as_str()?.as_bytes()).canonical(|_| true).map(Key::from)
        }
        _ => text_of(value).map(Key::from),
    }
}

fn figures(decision: &Decision, checks: &[Match<'_>]) -> Value {
    let tier = |found: &Match<'_>| found.tier.map(|(name, _)| name.clone());
    let headline = checks.iter().find(|found| found.rule.limiter.name() == decision.name());
    let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
    let quotas = decision.quotas().iter().map(|standing| {
        json!({
            "rule": standing.name(),
            "quota": standing.quota().to_string(),
            "limit": standing.limit(),
            "remaining": standing.remaining(),
            "retry_after_ms": standing.retry_after().map(millis),
            "reset_ms": millis(standing.reset_after()),
            "shadow": standing.is_shadow(),
        })
    });
    json!({
        "allowed": decision.is_allowed(),
        "reason": decision.reason().as_str(),
        "rule": decision.name(),
        "tier": headline.and_then(tier),
        "tiers": checks.iter().map(tier).collect::<Vec<_>>(),
        "limit": decision.limit(),
        "remaining": decision.remaining(),
        "retry_after_ms": decision.retry_after().map(millis),
        "reset_ms": millis(decision.reset_after()),
        "degraded": decision.is_degraded(),
        "quotas": quotas.collect::<Vec<_>>(),
    })
}
