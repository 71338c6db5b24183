//! The engine's hooks, which feed the metrics and tell systemd of reloads.

use std::sync::Arc;

use parking_lot::Mutex;
use weirgate::store::Store;
use weirgate::{Bans, Limiter};
use weirgate_rules::config::Settings;
use weirgate_rules::engine::Monitor;
use weirgate_rules::rules::Rules;

use super::measured_store::Measured;
use super::metrics::{Metrics, MetricsByRule};
use super::systemd::{self, State};

pub struct Instruments {
    metrics: Arc<Metrics>,
    /// Only the admin listener shows the decisions of each rule, so without it they are not counted.
    counts_decisions: bool,
    /// The tallies of the limiters that are being built.
    new_by_rule: Mutex<MetricsByRule>,
}

impl Instruments {
    pub fn new(metrics: Arc<Metrics>, settings: &Settings) -> Self {
        Self { metrics, counts_decisions: settings.admin.is_some(), new_by_rule: Mutex::default() }
    }
}

impl Monitor for Instruments {
    fn instrument_store(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::new(Measured(store, self.metrics.clone()))
    }

    fn instrument_limiter(&self, limiter: Limiter, bans: Bans) -> Limiter {
        let rule_metrics = self.metrics.of_rule(limiter.name());
        self.new_by_rule.lock().insert(limiter.name().into(), rule_metrics.clone());
        let limiter =
            limiter.with_bans(bans.on_ban(self.metrics.ban_observer(rule_metrics.clone())));
        match self.counts_decisions {
            true => limiter.with_observer(move |event| rule_metrics.count(event)),
            false => limiter,
        }
    }

    fn rules_loaded(&self, rules: &Rules) {
        let mut by_rule = std::mem::take(&mut *self.new_by_rule.lock());
        for name in rules.limiting.iter().map(|rule| rule.limiter.name()) {
            by_rule.entry(name.into()).or_insert_with(|| self.metrics.of_rule(name));
        }
        self.metrics.follow(rules, by_rule);
    }

    fn reloading_on_request(&self, has_begun: bool) {
        systemd::notify(if has_begun { State::Reloading } else { State::Ready });
    }

    fn reloaded(&self, succeeded: bool) {
        self.metrics.reloaded(succeeded);
    }

    fn token_checked(&self, result: &'static str) {
        self.metrics.token_checked(result);
    }

    fn keys_fetched(&self, succeeded: bool) {
        self.metrics.keys_fetched(succeeded);
    }

    fn field_missing(&self, rule: &str) {
        self.metrics.of_rule(rule).missing_fields.inc();
    }

    fn cost_unread(&self, rule: &str) {
        if let Some(rule_metrics) = self.metrics.rules.load().get(rule) {
            rule_metrics.unread_costs.inc();
        }
    }

    fn delayed(&self) {
        self.metrics.delayed.inc();
    }
}
