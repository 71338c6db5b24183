//! Keeps a new plan from emptying a client's token buckets.
//!
//! A bucket stores the time until it is full. At a higher rate, that time stands for more tokens, so an upgrade would
//! refuse a client that had room.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use weirgate::store::StoreError;
use weirgate::{Algorithm, Key, Quota, QuotaStatus};
use weirgate_rules::engine::Live;
use weirgate_rules::rules::{LimitingRule, Match};

use super::known::find_tier;
use crate::gateway::Gateway;

/// The buckets of some keys, as they were before a change.
pub struct Buckets<'a>(Vec<(&'a Arc<LimitingRule>, Key, Vec<QuotaStatus>)>);

fn is_bucket(quota: &Quota) -> bool {
    quota.algorithm() == Some(Algorithm::TokenBucket)
}

fn match_of<'a>(
    rule: &'a Arc<LimitingRule>,
    key: Key,
    gateway: &Gateway,
    live: &Live,
) -> Match<'a> {
    let mut found = Match::new(rule, key, None).with_account_of_key();
    find_tier(&mut found, false, None, gateway, live);
    found
}

impl<'a> Buckets<'a> {
    /// Each key comes with the name of its rule, or `None` for all rules.
    pub async fn read(keys: &[(Option<&str>, Key)], gateway: &Gateway, live: &'a Live) -> Self {
        let mut reads = Vec::new();
        for &(name, key) in keys {
            let rules = name.map_or(&live.rules.limiting[..], |name| {
                live.rules.named(name).map_or(&[], std::slice::from_ref)
            });
            let matches = rules.iter().map(|rule| match_of(rule, key, gateway, live));
            for found in matches.filter(|found| found.quotas().any(|quota| is_bucket(&quota))) {
                let (rule, peek) = (found.rule, found.under_plan(key).peek());
                reads.push(async move { (rule, key, peek.await.quotas().to_vec()) });
            }
        }
        Self(join_all(reads).await)
    }

    /// Fills each bucket from which the change has taken tokens.
    pub async fn restore(self, gateway: &Gateway, live: &Live) -> Result<(), StoreError> {
        let restore = async |(rule, key, before): (_, Key, Vec<QuotaStatus>)| {
            let charge = match_of(rule, key, gateway, live).under_plan(key);
            let after = charge.clone().peek().await;
            let has_lost = |quota: &Quota| {
                let of = |all: &[QuotaStatus]| {
                    all.iter().find(|it| it.quota().shares_counter(quota)).cloned()
                };
                let both = of(&before).zip(of(after.quotas())).filter(|_| is_bucket(quota));
                both.is_some_and(|(old, new)| new.limit() > old.limit() && new.used() > old.used())
            };
            charge.reset_only(has_lost).await
        };
        try_join_all(Vec::from_iter(self.0.into_iter().map(restore))).await.map(drop)
    }
}
