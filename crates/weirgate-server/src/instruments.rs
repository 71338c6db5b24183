//! The engine's hooks, which feed the metrics and tell systemd of reloads.

use std::sync::Arc;

use parking_lot::Mutex;
use weirgate::store::Store;
use weirgate::{Bans, Limiter, RedisStore};
use weirgate_rules::config::Settings;
use weirgate_rules::engine::Monitor;
use weirgate_rules::rules::Rules;

use super::measured_store::Measured;
use super::metrics::{Metrics, Tallies};
use super::systemd::{self, State};

pub struct Instruments {
    metrics: Arc<Metrics>,
    /// Only the admin listener shows the decisions of each rule, so without it they are not counted.
    counts_decisions: bool,
    /// The tallies of the limiters that are being built.
    new_tallies: Mutex<Tallies>,
}

impl Instruments {
    pub fn new(metrics: Arc<Metrics>, settings: &Settings) -> Self {
        Self { metrics, counts_decisions: settings.admin.is_some(), new_tallies: Mutex::default() }
    }
}

impl Monitor for Instruments {
    fn instrument_store(&self, redis: RedisStore) -> Arc<dyn Store> {
        Arc::new(Measured(redis, self.metrics.clone()))
    }

    fn instrument_limiter(&self, limiter: Limiter, bans: Bans) -> Limiter {
        let tally = self.metrics.tally(limiter.name());
        self.new_tallies.lock().insert(limiter.name().into(), tally.clone());
        let limiter = limiter.with_bans(bans.on_ban(self.metrics.ban_observer(tally.clone())));
        match self.counts_decisions {
            true => limiter.with_observer(move |event| tally.count(event)),
            false => limiter,
        }
    }

    fn rules_loaded(&self, rules: &Rules) {
        let mut tallies = std::mem::take(&mut *self.new_tallies.lock());
        for name in rules.limiting.iter().map(|rule| rule.limiter.name()) {
            tallies.entry(name.into()).or_insert_with(|| self.metrics.tally(name));
        }
        self.metrics.follow(rules, tallies);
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
        self.metrics.tally(rule).missing_fields.inc();
    }

    fn cost_unread(&self, rule: &str) {
        if let Some(tally) = self.metrics.rules.load().get(rule) {
            tally.unread_costs.inc();
        }
    }

    fn delayed(&self) {
        self.metrics.delayed.inc();
    }
}
