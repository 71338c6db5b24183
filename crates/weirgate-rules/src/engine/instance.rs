//! What all requests of a process share: the rules in force, and their store.

use std::sync::Arc;

use parking_lot::Mutex;
use weirgate::store::StoreError;
use weirgate::{Override, Quota};

use super::accounts::Joining;
use super::live::Live;
use super::monitor::Monitor;
use super::notifier::Notifier;
use super::replicas::{Replica, Replicas};
use super::store::Store;
use crate::config::{Config, Purpose, Settings};
use crate::log_throttle::LogThrottle;
use crate::rules::{LimitingRule, Match, Rules};
use crate::web::budget::Budget;

pub struct Engine {
    /// Some settings apply only at the start, so a reload leaves these as they are.
    pub started_with: Settings,
    pub store: Store,
    pub budgets: Budgets,
    /// The error in the rules file, while older rules stay in force because of it.
    pub reload_error: Mutex<Option<String>>,
    /// The settings that the file has changed, and that only a restart applies.
    pub restart_needed: Mutex<Vec<&'static str>>,
    pub notifier: Notifier,
    pub(super) joining: Arc<Joining>,
    pub(super) monitor: Arc<dyn Monitor>,
    pub(super) cost_log: Arc<LogThrottle>,
    pub(super) field_log: LogThrottle,
    dormant_log: LogThrottle,
    live: Replicas<Live>,
}

pub struct Budgets {
    /// In bytes, for the bodies that rules read.
    pub bodies: Arc<Budget>,
    /// In requests, for those that are delayed.
    pub waiting: Arc<Budget>,
}

/// Blocks until `work` has ended. The rules apply also if it fails.
fn finish(purpose: &str, work: impl Future<Output = Result<(), StoreError>>) {
    if let Err(cause) = pollster::block_on(tokio::task::unconstrained(work)) {
        tracing::warn!(%cause, "cannot {purpose} now");
    }
}

impl Engine {
    /// A key set is fetched on the tokio runtime that this is called in.
    pub fn new(
        config: Config,
        monitor: Arc<dyn Monitor>,
        max_waiting: usize,
    ) -> anyhow::Result<Self> {
        let store = Store::open(&config, &*monitor)?;
        store.tend_spool();
        let started_with = config.settings.clone();
        let live = Live::new(config, &started_with, &store, &monitor, max_waiting, None);
        // A command that only reads a shared store must not change it by rules that may be out of date.
        if started_with.purpose != Purpose::Data || !store.is_shared() {
            finish("line the counters up with the usage record", live.reconcile());
        }
        let bodies = Budget::new(started_with.limits.max_body_memory);
        Ok(Self {
            budgets: Budgets { bodies, waiting: Budget::new(max_waiting) },
            started_with,
            store,
            reload_error: Mutex::default(),
            restart_needed: Mutex::default(),
            monitor,
            notifier: Notifier::default(),
            joining: Arc::default(),
            cost_log: LogThrottle::once_a_minute().into(),
            field_log: LogThrottle::once_a_minute(),
            dormant_log: LogThrottle::once_a_minute(),
            live: Replicas::new(live),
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
        let new = Live::new(
            config,
            &self.started_with,
            &self.store,
            &self.monitor,
            self.budgets.waiting.size(),
            Some(&self.live()),
        );
        if self.store.registry.override_count() > 0
            && self.live().rules.has_names_beyond(&new.rules)
        {
            tracing::warn!("rules or tiers are gone, so any overrides that name them are dormant");
        }
        finish("line the counters up with the usage record", new.reconcile());
        let (former, live) = (self.live.replace(new), self.live());
        finish("carry the use so far into new counters", live.take_over_from(&former));
        Ok(former)
    }

    /// Tells each match of its key's override. One that names a tier moves the match there. The quotas of
    /// any other are enforced by the rule's limiter.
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
            found.is_known = true;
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
            found.apply_override(stored);
        }
    }

    /// Why an override does not apply. An override that names no rule is dormant only if no rule has its
    /// tier.
    pub fn why_dormant(
        &self,
        stored: &Override,
        rule: &LimitingRule,
        rules: &Rules,
    ) -> Option<&'static str> {
        let Some(tier) = stored.tier() else {
            if stored.quotas().iter().any(Quota::is_money) && !rule.limit.has_prices() {
                return Some("it counts money, and the rule has no prices");
            }
            let is_useless = |quota: &Quota| quota.is_concurrency() && !self.sees_ends(rule);
            return stored.quotas().iter().any(is_useless).then_some(
                "it has a concurrency limit, and forward auth never sees a request end",
            );
        };
        let is_gone = rule.limit.tiers.named(tier.as_bytes()).is_none()
            && (stored.limiter().is_some() || rules.with_tier(tier).next().is_none());
        is_gone.then_some("it names a tier that the rule does not have")
    }

    /// Whether this instance learns when a request under `rule` has ended.
    pub fn sees_ends(&self, rule: &LimitingRule) -> bool {
        self.started_with.sees_responses() || rule.limit.is_custom()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;
    use crate::config::{Flags, Purpose, RuleFlags, RulesFile};
    use crate::engine::Unmonitored;

    fn config(rules: &str) -> Config {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, rules).unwrap();
        let file = RulesFile::read(file.path()).unwrap();
        Config::load(&Flags::new(Purpose::Serve), &RuleFlags::default(), Some(&file)).unwrap()
    }

    #[test]
    fn a_check_that_waits_through_reloads_gets_the_new_quota() {
        let rule = |limit| format!("[[rule]]\nname = 'api'\nlimit = '{limit}'\n");
        let engine = Engine::new(config(&rule("1/1h")), Arc::new(Unmonitored), 1).unwrap();
        let limiter = engine.live().rules.named("api").unwrap().limiter.clone();
        assert!(limiter.check("a").wait().is_allowed());
        let mut waiting = limiter.charge("a").pace(Duration::from_secs(7200)).check();

        engine.replace(config(&(rule("1/1h") + "path = '/api'"))).unwrap();
        assert_eq!((&mut waiting).now_or_never(), None);
        engine.replace(config(&rule("5/1h"))).unwrap();
        assert_eq!(waiting.now_or_never().unwrap().remaining(), 3);
    }
}
