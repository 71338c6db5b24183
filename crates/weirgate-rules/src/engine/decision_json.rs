//! Decisions as JSON, for the JSON API and for `usage_path`.

use std::time::Duration;

use crate::rules::{Match, rate_text};
use serde_json::{Value, json};
use weirgate::{Decision, Dollars, Key, Quota, QuotaStatus};

/// Rounded up.
pub fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000) as u64
}

/// A key's id, which every route of the JSON API accepts instead of the key.
pub fn id(key: &Key) -> String {
    hex::encode(key.digest())
}

/// Units as a number, and dollars as a decimal text, which no parser rounds.
pub fn amount(quota: Quota, units: u64) -> Value {
    if quota.is_money() { Dollars::from_nanos(units).decimal().into() } else { units.into() }
}

pub fn of_check(decision: &Decision, checks: &[Match<'_>]) -> Value {
    let headline = checks.iter().find(|found| found.rule.limiter.name() == decision.name());
    let is_deciding = |it: &&QuotaStatus| {
        (it.name(), it.limit(), it.remaining())
            == (decision.name(), decision.limit(), decision.remaining())
    };
    let quota = decision
        .quotas()
        .iter()
        .find(is_deciding)
        .map(QuotaStatus::quota)
        .filter(|it| !it.is_unlimited());
    json!({
        "allowed": decision.is_allowed(),
        "reason": decision.reason().as_str(),
        "rule": decision.name(),
        "tier": headline.and_then(tier),
        "tiers": checks.iter().map(tier).collect::<Vec<_>>(),
        "overridden": headline.is_some_and(|found| found.overridden.is_some()),
        "limit": quota.map(|it| amount(it, decision.limit())),
        "remaining": quota.map(|it| amount(it, decision.remaining())),
        "retry_after_ms": decision.retry_after().map(millis),
        "reset_ms": quota.is_none_or(|it| !it.is_total()).then(|| millis(decision.reset_after())),
        "degraded": decision.is_degraded(),
        "quotas": of_quotas(decision.quotas()),
    })
}

pub fn of_usage(decision: &Decision, rules: &[Match<'_>]) -> Value {
    json!({
        "tier": rules.iter().find_map(tier),
        "quotas": of_quotas(decision.quotas()),
    })
}

fn tier<'a>(found: &Match<'a>) -> Option<&'a str> {
    found.tier.map(|tier| tier.name.as_str())
}

pub fn of_quotas<'a>(all: impl IntoIterator<Item = &'a QuotaStatus>) -> Vec<Value> {
    all.into_iter().filter(|status| !status.quota().is_unlimited()).map(of_quota).collect()
}

/// Like an item of [`of_quotas`], with what it takes to say how full the quota is.
pub fn of_quota_in_full(quota_status: &QuotaStatus) -> Value {
    let (mut item, quota) = (of_quota(quota_status), quota_status.quota());
    item["soft"] = quota.is_soft().into();
    let burst = if quota.is_soft() { quota.cap() } else { Some(quota.burst()) };
    item["burst"] = burst.map(|burst| amount(quota, burst)).into();
    item
}

fn of_quota(quota_status: &QuotaStatus) -> Value {
    let quota = quota_status.quota();
    json!({
        "rule": quota_status.name(),
        "quota": rate_text(quota),
        "limit": amount(quota, quota_status.limit()),
        "used": amount(quota, quota_status.used()),
        "remaining": amount(quota, quota_status.remaining()),
        "retry_after_ms": quota_status.retry_after().map(millis),
        "reset_ms": (!quota.is_total()).then(|| millis(quota_status.reset_after())),
        "shadow": quota_status.is_shadow(),
    })
}
