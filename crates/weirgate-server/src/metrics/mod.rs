//! What this instance has decided: for Prometheus, for the status page and for the log.

pub mod activity;
mod billing;
mod capacity;
mod envoy;
mod prometheus;
mod rule;
mod sightings;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use weirgate::store::StoreError;
use weirgate::{Ban, Key, Outcome, QuotaStatus};
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::rules::{Match, Rules};
use weirgate_rules::text::{duration, printable};

use self::envoy::UnlimitedCalls;
pub use self::envoy::Unmatched;
pub use self::prometheus::Gauges;
pub use self::rule::{OUTCOMES, RuleMetrics};
use self::sightings::Sightings;
use self::traffic::AllTraffic;
pub use self::traffic::{CallResult, Traffic};
use super::access_line::Summary;

/// By the rules' names.
pub type MetricsByRule = BTreeMap<String, Arc<RuleMetrics>>;

pub struct Metrics {
    pub rules: ArcSwap<MetricsByRule>,
    /// The requests that each rule has denied.
    pub denials: ArcSwap<BTreeMap<String, Counter>>,
    /// Only an instance with an admin listener keeps them.
    pub sightings: Option<Sightings>,
    pub delayed: Counter,
    pub delays: Histogram,
    /// One for each worker.
    traffic: Mutex<Vec<Arc<Traffic>>>,
    /// Each listener's name, and a function that counts its open connections.
    listeners: Mutex<Vec<(&'static str, OpenConnections)>>,
    pub unlimited_calls: UnlimitedCalls,
    /// The number of token checks with each result.
    token_checks: Mutex<BTreeMap<&'static str, u64>>,
    key_fetches: Counter,
    failed_key_fetches: Counter,
    store_latency: Histogram,
    store_calls: Counter,
    store_micros: Counter,
    pub store_failures: Counter,
    pub store_overloads: Counter,
    /// Replies from the store that came after the deadline of a call from Envoy.
    pub store_late: Counter,
    /// The failures in which the store was full.
    store_unrecorded: Counter,
    pub upstream_failures: Counter,
    /// The requests that hold a concurrency slot.
    pub in_flight: Gauge,
    dropped_log_lines: Counter,
    pub dropped_access_lines: Counter,
    reloads: Counter,
    failed_reloads: Counter,
    /// Checks of the JSON API that a limit or a ban refused.
    pub refused_checks: Counter,
    /// [`Self::refused`] at each second of the last minute.
    refused_history: Mutex<VecDeque<u64>>,
    refusal_log: LogThrottle,
    ban_log: LogThrottle,
    late_log: LogThrottle,
}

type OpenConnections = Box<dyn Fn() -> usize + Send>;

impl Metrics {
    pub fn new(dropped_log_lines: Counter, has_admin: bool) -> Self {
        Self {
            rules: ArcSwap::default(),
            denials: ArcSwap::default(),
            sightings: has_admin.then(Sightings::new),
            delayed: Counter::default(),
            delays: Histogram::new(exponential_buckets(0.01, 2.0, 14)),
            traffic: Mutex::default(),
            listeners: Mutex::default(),
            unlimited_calls: UnlimitedCalls::new(),
            token_checks: Mutex::default(),
            key_fetches: Counter::default(),
            failed_key_fetches: Counter::default(),
            store_latency: Histogram::new(exponential_buckets(0.000_125, 2.0, 14)),
            store_calls: Counter::default(),
            store_micros: Counter::default(),
            store_failures: Counter::default(),
            store_overloads: Counter::default(),
            store_late: Counter::default(),
            store_unrecorded: Counter::default(),
            upstream_failures: Counter::default(),
            in_flight: Gauge::default(),
            dropped_log_lines,
            dropped_access_lines: Counter::default(),
            reloads: Counter::default(),
            failed_reloads: Counter::default(),
            refused_checks: Counter::default(),
            refused_history: Mutex::default(),
            refusal_log: LogThrottle::per_second(10),
            ban_log: LogThrottle::per_second(10),
            late_log: LogThrottle::once_a_minute(),
        }
    }

    pub fn add_traffic(&self) -> Arc<Traffic> {
        self.traffic.lock().push_mut(Arc::default()).clone()
    }

    pub fn add_listener(&self, name: &'static str, open: impl Fn() -> usize + Send + 'static) {
        self.listeners.lock().push((name, Box::new(open)));
    }

    /// Remembers the tier and the name of each match's client.
    #[inline]
    pub fn note_clients(&self, matches: &[Match<'_>]) {
        if let Some(sightings) = &self.sightings {
            matches.iter().for_each(|found| sightings.note(found));
        }
    }

    /// Logs that `quota_status` refused the request, or would have in a shadow rule.
    pub fn log_refusal(
        &self,
        found: &Match<'_>,
        quota_status: &QuotaStatus,
        request: impl FnOnce() -> Option<Summary>,
    ) {
        let Some(unlogged) = self.refusal_log.admit() else { return };
        let outcome =
            if quota_status.is_shadow() { Outcome::ShadowRefused } else { Outcome::Refused };
        let client = found.rule.limit.show(&found.counter());
        let is_shed = quota_status.quota().is_unlimited() && !quota_status.is_shadow();
        let outcome = if is_shed { "shed" } else { outcome.as_str() };
        log_rejection(outcome, quota_status.name(), &client, request().as_ref(), unlogged);
    }

    /// Returns an observer that counts and logs the bans that keys earn under one rule.
    pub fn ban_observer(self: &Arc<Self>, rule_metrics: Arc<RuleMetrics>) -> impl Fn(&Ban) + use<> {
        let metrics = self.clone();
        move |ban| {
            rule_metrics.bans_started.inc();
            if let Some(unlogged) = metrics.ban_log.admit() {
                let time =
                    duration(Duration::from_secs(ban.ttl().as_millis().div_ceil(1000) as u64));
                let verb = if ban.is_shadow() { "would be banned" } else { "banned" };
                tracing::info!(
                    rule = ban.limiter(),
                    client = ban.client(),
                    offences = ban.offences(),
                    unlogged,
                    "{verb} for {time}"
                );
            }
        }
    }

    pub fn denied(&self, rule: &str, client: &Key, request: impl FnOnce() -> Summary) {
        if let Some(count) = self.denials.load().get(rule) {
            count.inc();
        }
        if let Some(unlogged) = self.refusal_log.admit() {
            log_rejection("denied", rule, &client.to_string(), Some(&request()), unlogged);
        }
    }

    pub fn token_checked(&self, result: &'static str) {
        *self.token_checks.lock().entry(result).or_default() += 1;
    }

    pub fn keys_fetched(&self, succeeded: bool) {
        if succeeded { &self.key_fetches } else { &self.failed_key_fetches }.inc();
    }

    /// The metrics of the rule `name`. They are new unless such a rule is in force.
    pub fn of_rule(&self, name: &str) -> Arc<RuleMetrics> {
        self.rules.load().get(name).cloned().unwrap_or_default()
    }

    /// Switches to newly loaded rules, and forgets the metrics of removed ones.
    pub fn follow(&self, rules: &Rules, by_rule: MetricsByRule) {
        self.rules.store(Arc::new(by_rule));
        let before = self.denials.load();
        let counter = |name: &String| (name.clone(), before.get(name).cloned().unwrap_or_default());
        let denials = rules.denials.rules.iter().map(|rule| counter(&rule.name));
        self.denials.store(Arc::new(denials.collect()));
    }

    /// To be called once a second, with the number of that second.
    pub fn sample(&self, second: u64) {
        for rule_metrics in self.rules.load().values() {
            rule_metrics.sample();
            if second.is_multiple_of(60) {
                rule_metrics.activity.end_minute();
            }
        }
        let refused = self.refused();
        let mut history = self.refused_history.lock();
        history.push_front(refused);
        history.truncate(60);
    }

    /// The requests, checks and calls that were refused, each once however many rules refused it.
    pub fn refused(&self) -> u64 {
        AllTraffic(self.traffic.lock().clone()).refused() + self.refused_checks.get()
    }

    pub fn refused_in_last_minute(&self) -> u64 {
        let before = self.refused_history.lock().back().copied();
        self.refused() - before.unwrap_or(0)
    }

    pub fn reloaded(&self, succeeded: bool) {
        if succeeded { &self.reloads } else { &self.failed_reloads }.inc();
    }

    pub fn mean_store_millis(&self) -> Option<f64> {
        Some(self.store_micros.get().checked_div(self.store_calls.get())? as f64 / 1000.0)
    }

    pub fn store_was_late(&self) {
        self.store_late.inc();
        if let Some(unlogged) = self.late_log.admit() {
            tracing::warn!(
                unlogged,
                "the store has not replied within a call's grpc-timeout, so the failure policy applied; \
                 if it is far away, raise the timeout of Envoy's filter"
            );
        }
    }

    pub fn store_answered(&self, asked: Instant, error: Option<&StoreError>) {
        let latency = asked.elapsed();
        self.store_latency.observe(latency.as_secs_f64());
        self.store_calls.inc();
        self.store_micros.inc_by(latency.as_micros() as u64);
        if error.is_some_and(StoreError::is_full) {
            self.store_unrecorded.inc();
        }
        match error {
            Some(error) if error.is_overloaded() => _ = self.store_overloads.inc(),
            Some(error) if error.is_full() || error.is_outage() => _ = self.store_failures.inc(),
            _ => {}
        }
    }
}

fn log_rejection(
    outcome: &str,
    rule: &str,
    client: &str,
    request: Option<&Summary>,
    unlogged: Option<u64>,
) {
    tracing::info!(
        rule,
        client,
        method = request.map(|request| printable(request.method.as_bytes())),
        path = request.map(|request| printable(request.path.as_bytes())),
        request_id = request.and_then(|request| request.request_id.as_deref()),
        unlogged,
        "{outcome}"
    );
}
