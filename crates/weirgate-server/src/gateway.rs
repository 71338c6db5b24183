//! What the public and the admin listener share: the rules in force, the store and the metrics.

use std::sync::Arc;

use tokio::sync::SetOnce;
use weirgate::{Limiter, OnStoreFailure, Override, Quota};
use weirgate_rules::config::{Config, Settings};
use weirgate_rules::descriptors::Domains;
use weirgate_rules::rules::{Limit, LimitingRule, Match, Rules};
use weirgate_rules::text::count;

use super::access_log::AccessLog;
use super::budget::Budget;
use super::issuer::Issuer;
use super::log_throttle::LogThrottle;
use super::metrics::{Metrics, Tallies};
use super::replicas::{Replica, Replicas};
use super::store::Store;

pub struct Gateway {
    pub started_with: Settings,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub access_log: Option<Arc<AccessLog>>,
    pub budgets: Budgets,
    live: Replicas<Live>,
    draining: SetOnce<()>,
    dormant_log: LogThrottle,
}

pub struct Budgets {
    /// In bytes, for the bodies that rules read.
    pub bodies: Arc<Budget>,
    /// For the requests that are delayed.
    pub waiting: Arc<Budget>,
}

/// What a reload replaces. Counters are in the store, so they stay.
pub struct Live {
    pub rules: Rules,
    pub domains: Option<Domains>,
    pub settings: Settings,
    pub issuer: Option<Issuer>,
    /// Whether the rules' decisions are counted.
    is_observed: bool,
}

impl Gateway {
    pub fn new(config: Config, metrics: Metrics, most_waiting: usize) -> anyhow::Result<Self> {
        let metrics = Arc::new(metrics);
        let store = Store::open(&config, &metrics)?;
        let started_with = config.settings.clone();
        let start_log = |target| AccessLog::start(target, metrics.dropped_access_lines.clone());
        let access_log = started_with.access_log.clone().map(start_log).transpose()?;
        let live = Live::new(config, &store, &metrics, None);
        let bodies = Budget::new(started_with.limits.max_body_memory);
        Ok(Self {
            budgets: Budgets { bodies, waiting: Budget::new(most_waiting) },
            started_with,
            store,
            metrics,
            access_log,
            live: Replicas::new(live),
            draining: SetOnce::new(),
            dormant_log: LogThrottle::once_a_minute(),
        })
    }

    pub fn live(&self) -> Arc<Live> {
        self.live.get()
    }

    /// The same for one worker, which asks at each request.
    pub fn add_replica(&self) -> Replica<Live> {
        self.live.add()
    }

    /// Returns what was in force, which requests in flight may still be using.
    pub fn replace(&self, config: Config) -> anyhow::Result<Arc<Live>> {
        self.store.memory.prepare_reload(&config, &self.started_with)?;
        let new = Live::new(config, &self.store, &self.metrics, Some(&self.live()));
        if self.store.registry.override_count() > 0
            && self.live().rules.has_names_beyond(&new.rules)
        {
            tracing::warn!("rules or tiers are gone, so any overrides that name them are dormant");
        }
        Ok(self.live.replace(new))
    }

    /// Gives each match its key's override, if it has one.
    #[inline]
    pub fn apply_overrides(&self, matches: &mut [Match<'_>], rules: &Rules) {
        if self.store.registry.override_count() == 0 {
            return;
        }
        for found in matches {
            let name = found.rule.limiter.name();
            let Some(stored) = self.store.registry.find_override(name, &found.key) else {
                continue;
            };
            if let Some(cause) = self.why_dormant(&stored, found.rule, rules) {
                if let Some(unlogged) = self.dormant_log.admit() {
                    tracing::warn!(
                        rule = name,
                        client = stored.client(),
                        tier = stored.tier(),
                        unlogged,
                        "an override does not apply: {cause}"
                    );
                }
                if stored.tier().is_none() {
                    continue;
                }
            }
            found.obey(stored);
        }
    }

    /// One that names no rule is dormant only if no rule has its tier.
    pub fn why_dormant(
        &self,
        stored: &Override,
        rule: &LimitingRule,
        rules: &Rules,
    ) -> Option<&'static str> {
        let Some(tier) = stored.tier() else {
            let is_useless = |quota: &Quota| quota.is_concurrency() && !self.sees_ends(rule);
            return stored
                .quotas()
                .iter()
                .any(is_useless)
                .then_some("it has a quota in flight, and forward auth never sees a request end");
        };
        let is_gone = rule.limit.tiers.named(tier.as_bytes()).is_none()
            && (stored.limiter().is_some() || rules.with_tier(tier).next().is_none());
        is_gone.then_some("it names a tier that the rule does not have")
    }

    /// Whether this instance learns when a request under `rule` has ended.
    pub fn sees_ends(&self, rule: &LimitingRule) -> bool {
        self.started_with.upstream.is_some() || rule.limit.is_custom()
    }

    pub fn begin_draining(&self) {
        _ = self.draining.set(());
    }

    pub fn is_draining(&self) -> bool {
        self.draining.initialized()
    }

    pub async fn draining(&self) {
        self.draining.wait().await;
    }
}

impl Live {
    fn new(config: Config, store: &Store, metrics: &Arc<Metrics>, before: Option<&Self>) -> Self {
        let Config { settings, rules, domains, jwt, warnings } = config;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // Only the admin listener shows what is counted, and that stays as it was at the start.
        let is_observed = before.map_or(settings.admin.is_some(), |before| before.is_observed);
        let mut tallies = Tallies::new();
        let rules = Rules::new(rules, |name, limit| {
            let tally = metrics.tally(name);
            tallies.insert(name.into(), tally.clone());
            let policy = limit.on_store_failure.unwrap_or(settings.on_store_failure);
            before.and_then(|before| before.hand_over(name, limit, policy, store)).unwrap_or_else(
                || {
                    let limiter = store
                        .attach(limit.limiter(name), limit.has_state_to_keep())
                        .with_bans(limit.ban_policy().on_ban(metrics.ban_observer(tally.clone())))
                        .on_store_failure(policy);
                    if is_observed {
                        limiter.with_observer(move |event| tally.count(event))
                    } else {
                        limiter
                    }
                },
            )
        });
        metrics.follow(&rules, tallies);
        let former = before.and_then(|before| before.issuer.as_ref());
        let issuer = jwt.map(|policy| Issuer::new(policy, &rules, metrics, former));
        Self { rules, domains, settings, issuer, is_observed }
    }

    /// The limiter of the rule `name`, if it can go on under the new `limit`. Checks that wait in it
    /// then keep their turn, and are judged by the new quotas.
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

    pub fn failure_policy(&self, limit: &Limit) -> OnStoreFailure {
        limit.on_store_failure.unwrap_or(self.settings.on_store_failure)
    }

    pub fn summary(&self) -> String {
        match (&self.rules.limiting[..], self.rules.len()) {
            ([rule], 1) if rule.conditions.is_empty() => rule.limit.to_string(),
            (_, rules) if self.settings.envoy.shadow_mode => {
                format!("nothing, with {} in shadow mode", count(rules as u64, "rule"))
            }
            (_, rules) => count(rules as u64, "rule"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;
    use weirgate_rules::config::{Flags, Purpose, RuleFlags, RulesFile};

    fn config(rules: &str) -> Config {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, rules).unwrap();
        let file = RulesFile::read(file.path()).unwrap();
        Config::load(&Flags::new(Purpose::Serve), &RuleFlags::default(), Some(&file)).unwrap()
    }

    #[test]
    fn a_check_that_waits_through_reloads_gets_the_new_quota() {
        let rule = |limit| format!("[[rule]]\nname = 'api'\nlimit = '{limit}'\n");
        let gateway =
            Gateway::new(config(&rule("1/1h")), Metrics::new(Default::default()), 1).unwrap();
        let limiter = gateway.live().rules.named("api").unwrap().limiter.clone();
        assert!(limiter.check("a").wait().is_allowed());
        let mut waiting = limiter.charge("a").pace(Duration::from_secs(7200)).check();

        gateway.replace(config(&(rule("1/1h") + "path = '/api'"))).unwrap();
        assert_eq!((&mut waiting).now_or_never(), None);
        gateway.replace(config(&rule("5/1h"))).unwrap();
        assert_eq!(waiting.now_or_never().unwrap().remaining(), 3);
    }
}
