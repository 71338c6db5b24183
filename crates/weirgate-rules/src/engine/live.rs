//! The rules in force, which a reload replaces.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weirgate::store::StoreError;
use weirgate::{Limiter, OnStoreFailure, Quota};

use super::issuer::Issuer;
use super::monitor::Monitor;
use super::store::Store;
use crate::config::{Config, Settings};
use crate::descriptors::Domains;
use crate::rules::{Action, Limit, Rules};
use crate::text::count;

/// What a reload replaces. Counters are in the store, so they stay.
pub struct Live {
    pub rules: Rules,
    pub rules_hash: String,
    pub domains: Option<Domains>,
    pub settings: Settings,
    pub issuer: Option<Issuer>,
}

impl Live {
    pub(super) fn new(
        config: Config,
        started_with: &Settings,
        store: &Store,
        monitor: &Arc<dyn Monitor>,
        max_waiting: usize,
        before: Option<&Self>,
    ) -> Self {
        let Config { settings, mut rules, domains, jwt, warnings, rules_hash } = config;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let registry = store.lasting_registry();
        for rule in &mut rules {
            if let Action::Limit(limit) = &mut rule.action {
                limit.registry = Some(registry.clone());
            }
        }
        let usage = registry.usage();
        usage.set_retention(settings.usage_retention);
        usage.set_max_clients(settings.usage_max_clients);
        usage.watch_from(settings.notify.as_ref().map(|notify| notify.percents[0]));
        let rules = Rules::new(rules, |name, limit| {
            let policy = limit.on_store_failure.unwrap_or(settings.on_store_failure);
            before.and_then(|before| before.hand_over(name, limit, policy, store)).unwrap_or_else(
                || {
                    let limiter = store.attach(limit.limiter(name), limit.has_state_to_keep());
                    let former = before.and_then(|before| before.rules.named(name));
                    let limiter =
                        limit.add_capacity(limiter, former.map(|it| &it.limiter), max_waiting);
                    let limiter = limit.add_usage_record(limiter);
                    let limiter = limit.adapt_overrides(limiter, started_with.sees_responses());
                    monitor.instrument_limiter(limiter.on_store_failure(policy), limit.ban_policy())
                },
            )
        });
        monitor.rules_loaded(&rules);
        let former = before.and_then(|before| before.issuer.as_ref());
        let issuer = jwt.map(|policy| Issuer::new(policy, &rules, monitor, former));
        Self { rules, rules_hash, domains, settings, issuer }
    }

    /// The limiter of the rule `name`, if it can go on under the new `limit`. Checks that wait in it
    /// then keep their order, and get the new quotas.
    fn hand_over(
        &self,
        name: &str,
        limit: &Limit,
        policy: OnStoreFailure,
        store: &Store,
    ) -> Option<Limiter> {
        let rule = self.rules.named(name)?;
        let store_of = |limit: &Limit| store.memory.store(limit.has_state_to_keep());
        let moves = !std::ptr::eq(store_of(limit), store_of(&rule.limit));
        if moves || self.failure_policy(&rule.limit) != policy || !limit.counts_like(&rule.limit) {
            return None;
        }
        if limit.quotas != rule.limit.quotas {
            rule.limiter.set_quotas(limit.quotas.iter().copied());
        }
        Some(rule.limiter.clone())
    }

    /// Lines each rule's counters up with its usage record.
    pub async fn reconcile(&self) -> Result<(), StoreError> {
        let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        let ends = |quota: &Quota| quota.window_at(now).map(|window| window.end);
        let mut counters: HashMap<u64, HashSet<_>> = HashMap::new();
        for rule in &self.rules.limiting {
            for (end, quota) in rule.limit.all_quotas().filter_map(|it| Some((ends(it)?, it))) {
                counters.entry(end).or_default().insert((rule.at, quota.with_limit(0).ok()));
            }
        }
        for rule in self.rules.recording() {
            let limit = &rule.limit;
            let longest =
                limit.all_quotas().filter(|it| it.is_calendar()).max_by_key(|it| it.period());
            let is_alone = longest.and_then(ends).is_some_and(|end| counters[&end].len() == 1);
            rule.limiter
                .reconcile(limit.cost_source.is_none().then_some(limit.cost), is_alone)
                .await?;
        }
        Ok(())
    }

    /// Gives the new counters what `former` has admitted until its end.
    pub(super) async fn take_over_from(&self, former: &Self) -> Result<(), StoreError> {
        for rule in self.rules.recording() {
            if let Some(old) = former.rules.named(rule.limiter.name()) {
                rule.limiter.take_over_from(&old.limiter).await?;
            }
        }
        Ok(())
    }

    pub fn failure_policy(&self, limit: &Limit) -> OnStoreFailure {
        limit.on_store_failure.unwrap_or(self.settings.on_store_failure)
    }

    pub fn summary(&self) -> String {
        match (&self.rules.limiting[..], self.rules.count()) {
            ([rule], 1) if rule.conditions.is_empty() => rule.limit.to_string(),
            (_, rules) if self.settings.envoy.shadow_mode => {
                format!("nothing, with {} in shadow mode", count(rules as u64, "rule"))
            }
            (_, rules) => count(rules as u64, "rule"),
        }
    }
}
