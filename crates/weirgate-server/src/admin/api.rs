//! Check, peek and reset, for programs in any language.

use serde::Deserialize;
use serde_json::Value;
use weirgate::http::Settlement;
use weirgate::{Charge, Decision, Key, Permit, Quota, QuotaStatus, Reason, Refusal};
use weirgate_rules::engine::Live;
use weirgate_rules::engine::{decision_json, unknown_key};
use weirgate_rules::rules::{Match, Matches, WrittenQuota, rate_text};
use weirgate_rules::web::problem::Problem;

use super::client::{self, Client};
use super::credits::{Amount, Price, cost_and_price};
use super::descriptor::SentLimit;
use super::receipts;
use crate::gateway::Gateway;

const MAX_CHECKS: usize = 64;
const NOTHING_TO_RESET: &str = "there was nothing to reset: this key has used nothing of this rule; \
    give as key the value as the client sends it, or else its id";
const NEEDS_RECEIPT: &str = "this check takes a concurrency slot, which a receipt must hold; send \
    \"reserve\": true, and settle the receipt when the work is done";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct One {
    rule: String,
    key: Option<Value>,
    id: Option<String>,
    cost: Option<Amount>,
    dollars: Option<Price>,
    model: Option<String>,
    tier: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OneOrMany {
    rule: Option<String>,
    key: Option<Value>,
    id: Option<String>,
    cost: Option<Amount>,
    dollars: Option<Price>,
    model: Option<String>,
    tier: Option<String>,
    checks: Option<Vec<One>>,
    #[serde(default)]
    reserve: bool,
}

pub async fn check(gateway: &Gateway, live: &Live, body: OneOrMany) -> Result<Value, Problem> {
    let reserve = body.reserve;
    let checks = match body {
        OneOrMany {
            rule: Some(rule), key, id, cost, dollars, model, tier, checks: None, ..
        } => {
            vec![One { rule, key, id, cost, dollars, model, tier }]
        }
        OneOrMany {
            rule: None,
            key: None,
            id: None,
            cost: None,
            dollars: None,
            model: None,
            tier: None,
            checks: Some(checks),
            ..
        } => checks,
        _ => return Err(Problem::bad_request("give either a rule and a key, or a list of checks")),
    };
    let wrong_length = || Problem::bad_request(format!("checks must have 1 to {MAX_CHECKS} items"));
    if checks.len() > MAX_CHECKS {
        return Err(wrong_length());
    }
    let mut matches =
        checks.iter().map(|one| one.find(gateway, live)).collect::<Result<Vec<_>, _>>()?;
    for (one, found) in checks.iter().zip(&mut matches) {
        one.screen(found, gateway, live).await?;
    }
    // A client that is named both by key and by id must be charged as one.
    if checks.iter().any(|one| one.id.is_some()) {
        matches.iter_mut().for_each(|found| found.key = Key::from_digest(found.key.digest()));
    }
    for (_, found) in checks.iter().zip(&matches).filter(|(one, _)| one.id.is_none()) {
        gateway.metrics.note_clients(std::slice::from_ref(found));
    }
    let matches = Matches(matches.into());
    if let Some(found) =
        matches.0.iter().find(|it| it.rule.limit.capacity.is_some_and(|it| it.quota().is_none()))
    {
        let rule = found.rule.limiter.name();
        return Err(Problem::bad_request(format!(
            "the rule {rule} finds its capacity from the upstream's responses, so it cannot be checked here"
        )));
    }
    let conclude = |decision: &Decision| {
        for (found, quota_status) in matches.over_limit(decision) {
            gateway.metrics.log_refusal(found, quota_status, || None);
        }
        if !decision.is_allowed()
            && !matches!(decision.reason(), Reason::StoreFailed | Reason::Overloaded)
        {
            gateway.metrics.refused_checks.inc();
        }
        decision_json::of_check(decision, &matches.0)
    };
    let charges = checks.iter().zip(&matches.0).map(|(one, found)| one.charge(found));
    let charge = Charge::all(charges).ok_or_else(wrong_length)?;
    if !reserve {
        if matches.0.iter().any(|found| found.takes_slot() && !found.rule.limit.shadow) {
            return Err(Problem::bad_request(NEEDS_RECEIPT));
        }
        let acquired = charge.acquire().await;
        return Ok(conclude(acquired.as_ref().map_or_else(Refusal::decision, Permit::decision)));
    }
    let acquired = charge.acquire().await;
    let mut response = conclude(acquired.as_ref().map_or_else(Refusal::decision, Permit::decision));
    // If some checks name a cost, only those are estimates.
    let with_cost = checks
        .iter()
        .zip(&matches.0)
        .filter(|(one, _)| one.cost.is_some() || one.dollars.is_some());
    let estimates: Vec<&str> = with_cost.map(|(_, found)| found.rule.limiter.name()).collect();
    let is_fixed = |rule: &str| !estimates.is_empty() && !estimates.contains(&rule);
    let receipt = acquired.ok().map(|permit| {
        permit.settle_each(|rule| is_fixed(rule).then_some(Settlement::Keep));
        receipts::write(permit)
    });
    response["receipt"] = receipt.into();
    Ok(response)
}

pub async fn peek(
    gateway: &Gateway,
    live: &Live,
    one: One,
    sent: Option<SentLimit<'_>>,
) -> Result<Value, Problem> {
    let found = one.find(gateway, live)?;
    let quota = sent.as_ref().and_then(|sent| sent.quota).filter(|_| found.overridden.is_none());
    let charge = match quota {
        Some(quota) => one.charge(&found).plan(quota),
        None => one.charge(&found),
    };
    let mut response = decision_json::of_check(&charge.peek().await, &[found]);
    if let Some(apart) = sent.and_then(|sent| sent.apart)
        && apart.charge().cost(0).peek().await.quotas().iter().any(is_used)
    {
        let rule = apart.rule.limiter.name();
        response["detail"] = format!(
            "it also has use under {rule}; to see that, give the limit that Envoy sends with it"
        )
        .into();
    }
    Ok(response)
}

pub async fn reset(
    gateway: &Gateway,
    live: &Live,
    one: One,
    quota: Option<Value>,
    sent: Option<SentLimit<'_>>,
) -> Result<Value, Problem> {
    let found = one.find(gateway, live)?;
    let Match { rule, key, .. } = found;
    // The client's current counter may be one that its tier shares.
    let everything = found.own_counters().and(found.charge());
    let apart = sent.iter().flat_map(|sent| &sent.apart).map(Match::charge);
    let everything = apart.fold(everything, |all, next| all.and(next));

    let before = everything.clone().cost(0).peek().await;
    let only = quota.filter(|quota| !quota.is_null()).map(|quota| named(&quota, &before));
    let only = only.transpose()?;
    let is_wanted = |quota: &Quota| {
        only.as_ref().is_none_or(|only| only.iter().any(|one| is_alike(one, quota)))
    };
    everything.reset_only(is_wanted).await?;
    gateway.engine.store.memory.save().await?;
    let mut were_reset =
        before.quotas().iter().filter(|quota_status| is_wanted(&quota_status.quota()));
    let had_use = before.is_degraded() || were_reset.any(is_used);

    let mut response = peek(gateway, live, one, sent).await?;
    response["reset"] = had_use.into();
    if had_use {
        tracing::info!(rule = rule.limiter.name(), client = rule.limit.show(&key), "reset");
    } else {
        response["detail"] = NOTHING_TO_RESET.into();
    }
    Ok(response)
}

/// Whether the quotas differ at most in their limits.
fn is_alike(one: &Quota, other: &Quota) -> bool {
    one.with_limit(0).ok() == other.with_limit(0).ok()
}

/// The quotas of `decision` that `text` names. The limit does not matter, since tiers share a counter.
fn named(text: &Value, decision: &Decision) -> Result<Vec<Quota>, Problem> {
    let text = text.as_str().unwrap_or_default();
    let written = text
        .parse::<WrittenQuota>()
        .or_else(|_| format!("1/{text}").parse())
        .or_else(|_| format!("1 {text}").parse());
    let period =
        |quota: Quota| quota.with_limit(0).ok().map(rate_text).map(|it| it.replace('$', ""));
    let is_named = |quota: &Quota| {
        written.as_ref().is_ok_and(|written| {
            period(written.quota) == period(*quota)
                && (written.quota.is_money() == quota.is_money()
                    || !text.starts_with(|c: char| c == '$' || c.is_ascii_digit())
                    || !text.contains(['/', ' ']))
                && (!written.names_algorithm || written.quota.algorithm() == quota.algorithm())
        })
    };
    let known = decision
        .quotas()
        .iter()
        .map(QuotaStatus::quota)
        .filter(|quota| !quota.is_concurrency() && !quota.is_unlimited());
    let found = Vec::from_iter(known.clone().filter(is_named));
    if found.is_empty() {
        let known = Vec::from_iter(known.map(rate_text)).join(", ");
        return Err(Problem::bad_request(format!("quota must be one of this rule's: {known}")));
    }
    Ok(found)
}

pub fn is_used(quota_status: &QuotaStatus) -> bool {
    !quota_status.reset_after().is_zero() && !quota_status.quota().is_concurrency()
}

impl One {
    fn charge<'a>(&self, found: &Match<'a>) -> Charge<'a> {
        let (cost, price) = cost_and_price(self.cost, self.dollars).unwrap_or_default();
        let charge = cost.into_iter().fold(found.charge(), Charge::cost);
        let charge = price.into_iter().fold(charge, Charge::price);
        self.model.as_deref().into_iter().fold(charge, Charge::model)
    }

    /// Does for a check what the gateway does before it charges a request.
    async fn screen(
        &self,
        found: &mut Match<'_>,
        gateway: &Gateway,
        live: &Live,
    ) -> Result<(), Problem> {
        if found.is_stranger() {
            return Err(unknown_key());
        }
        if let Some(newcomer) = found.newcomer() {
            gateway.engine.admit_for_request(newcomer, &live.rules).await;
            gateway.engine.apply_overrides(std::slice::from_mut(found), &live.rules);
        }
        let (cost, price) = cost_and_price(self.cost, self.dollars)?;
        let may_count_money =
            found.overridden.is_some() || found.rule.limit.all_quotas().any(Quota::is_money);
        if price.or(found.price()).is_none()
            && cost != Some(0)
            && may_count_money
            && found.charge().quotas().iter().any(Quota::is_money)
        {
            return Err(Problem::bad_request(
                "cost: this client's quota counts money; give dollars, such as \"$0.0042\"",
            ));
        }
        Ok(())
    }

    fn find<'a>(&self, gateway: &Gateway, live: &'a Live) -> Result<Match<'a>, Problem> {
        cost_and_price(self.cost, self.dollars)?;
        let rule = client::rule(&self.rule, live)?;
        let client = Client::new(self.key.as_ref(), self.id.as_deref())?;
        let tier = self.tier.as_deref().filter(|tier| !tier.is_empty());
        if let Some(tier) = tier.filter(|tier| rule.limit.tiers.named(tier.as_bytes()).is_none()) {
            // A caller may send its customer's tier with every rule, though only some have it.
            client::check_tier(tier, live.rules.limiting.iter().map(|rule| &**rule))?;
        }
        let mut found = client.under(rule, tier, live)?;
        gateway.engine.apply_overrides(std::slice::from_mut(&mut found), &live.rules);
        Ok(found)
    }
}
