//! Credits, and amounts of units or dollars in a call.

use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::Dollars;
use weirgate_rules::engine::Live;
use weirgate_rules::engine::decision_json::of_quotas;
use weirgate_rules::web::problem::Problem;

use super::client::{self, Client};
use super::lists::not_stored;
use crate::gateway::Gateway;

/// A whole number of units, or a text such as `"$20"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub enum Amount {
    Units(u64),
    Money(Dollars),
}

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match (value.as_u64(), value.as_str()) {
            (Some(units), _) => Ok(Self::Units(units)),
            (_, Some(text)) if text.starts_with('$') => {
                text.parse().map(Self::Money).map_err(|it| it.to_string())
            }
            _ => {
                Err("this must be a whole number that is not negative, or dollars such as \"$20\""
                    .into())
            }
        }
    }
}

/// A decimal text, with or without `$`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Price(Dollars);

impl TryFrom<String> for Price {
    type Error = weirgate::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// The units and the money that the members `cost` and `dollars` give.
pub fn cost_and_price(
    cost: Option<Amount>,
    dollars: Option<Price>,
) -> Result<(Option<u64>, Option<Dollars>), Problem> {
    match (cost, dollars.map(|price| price.0)) {
        (Some(Amount::Money(_)), Some(_)) => {
            Err(Problem::bad_request("cost: with dollars, it must be a whole number"))
        }
        (Some(Amount::Money(price)), None) => Ok((None, Some(price))),
        (Some(Amount::Units(units)), price) => Ok((Some(units), price)),
        (None, price) => Ok((None, price)),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credit {
    rule: String,
    key: Option<Value>,
    /// The client's id, which is `id` in other routes.
    client_id: Option<String>,
    /// The tier that the client's requests name.
    tier: Option<String>,
    amount: Amount,
    /// Names the purchase.
    id: Option<String>,
}

pub async fn add(gateway: &Gateway, live: &Live, credit: Credit) -> Result<Value, Problem> {
    let rule = client::rule(&credit.rule, live)?;
    credit.tier.iter().try_for_each(|tier| client::check_tier(tier, [&**rule].into_iter()))?;
    gateway.engine.store.registry.sync().await.map_err(not_stored)?;
    let client =
        Client::new(credit.key.as_ref(), credit.client_id.as_deref())?.checked([&**rule], live)?;
    let mut found = client.under(rule, credit.tier.as_deref(), live)?;
    gateway.engine.apply_overrides(std::slice::from_mut(&mut found), &live.rules);
    let charge = match (found.under_plan(found.counter()), credit.amount) {
        (charge, Amount::Units(units)) => charge.cost(units),
        (charge, Amount::Money(price)) => charge.price(price),
    };
    let id = credit.id.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
    let applied = charge.credit(&id).await.map_err(not_stored)?;
    if applied {
        tracing::info!(rule = rule.limiter.name(), client = found.client(), id, "credit applied");
    }
    let decision = found.charge().peek().await;
    Ok(json!({"applied": applied, "id": id, "quotas": of_quotas(decision.quotas())}))
}
