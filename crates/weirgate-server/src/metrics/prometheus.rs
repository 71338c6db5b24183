//! The metrics' names and labels.

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use weirgate::store::StoreError;
use weirgate_rules::engine::Engine;
use weirgate_rules::rules::Rules;

use super::envoy::CAUSES;
use super::traffic::{AllTraffic, CALL_RESULTS, CLASSES};
use super::{Metrics, OUTCOMES, RuleMetrics, billing, capacity};

type Labelled = Family<Vec<(&'static str, String)>, Counter>;

pub(super) fn labelled<'a, const N: usize>(
    names: [&'static str; N],
    rows: impl IntoIterator<Item = ([&'a str; N], u64)>,
) -> Labelled {
    let family = Labelled::default();
    for (values, count) in rows {
        family
            .get_or_create(&names.into_iter().zip(values.map(str::to_owned)).collect())
            .inc_by(count);
    }
    family
}

/// The current values that the engine keeps, and `Metrics` does not.
pub struct Gauges {
    pub waiting: usize,
    pub body_bytes: usize,
    pub jwt_keys: usize,
    pub has_reload_failed: bool,
    pub is_jwks_failing: bool,
}

impl Metrics {
    /// In the OpenMetrics text format. Rules' names have no character that needs an escape there.
    pub fn encode(
        &self,
        engine: &Engine,
        store_error: Option<&StoreError>,
        gauges: Gauges,
        in_force: &Rules,
    ) -> String {
        let (memory, records) = (engine.store.memory.store(true), &engine.store.registry);
        let mut registry = Registry::with_prefix("weirgate");
        let rules = self.rules.load();
        let decisions = rules.iter().flat_map(|(rule, rule_metrics)| {
            OUTCOMES.map(|outcome| [rule, outcome.as_str()]).into_iter().zip(rule_metrics.counts())
        });
        let by_rule = |counter: fn(&RuleMetrics) -> &Counter| {
            labelled(
                ["rule"],
                rules
                    .iter()
                    .map(|(rule, rule_metrics)| ([rule.as_str()], counter(rule_metrics).get())),
            )
        };
        let failures = [
            (["failed"], self.store_failures.get()),
            (["overloaded"], self.store_overloads.get()),
            (["late"], self.store_late.get()),
        ];
        let fetches =
            [(["ok"], self.key_fetches.get()), (["failed"], self.failed_key_fetches.get())];
        let reloads = [(["ok"], self.reloads.get()), (["failed"], self.failed_reloads.get())];

        registry.register(
            "decisions",
            "Decisions by rule and outcome",
            labelled(["rule", "outcome"], decisions),
        );
        registry.register(
            "degraded_decisions",
            "Decisions made without the store",
            by_rule(|rule_metrics| &rule_metrics.degraded),
        );
        registry.register(
            "bans_started",
            "Bans that keys have earned on this instance",
            by_rule(|rule_metrics| &rule_metrics.bans_started),
        );
        registry.register(
            "banned_requests",
            "Refusals of keys that are banned",
            by_rule(|rule_metrics| &rule_metrics.banned),
        );
        registry.register(
            "denied_requests",
            "Requests that a rule has denied",
            labelled(
                ["rule"],
                self.denials.load().iter().map(|(rule, count)| ([rule.as_str()], count.get())),
            ),
        );
        registry.register(
            "delayed_requests",
            "Requests that have had to wait",
            self.delayed.clone(),
        );
        registry.register(
            "requests_waiting",
            "Requests that are being delayed",
            ConstGauge::new(gauges.waiting as i64),
        );
        registry.register(
            "body_bytes",
            "Memory of the large bodies that are read for rules",
            ConstGauge::new(gauges.body_bytes as i64),
        );
        registry.register(
            "unread_costs",
            "Responses that did not show their cost",
            by_rule(|rule_metrics| &rule_metrics.unread_costs),
        );
        registry.register(
            "missing_fields",
            "Bodies that lacked a field of the key",
            by_rule(|rule_metrics| &rule_metrics.missing_fields),
        );
        registry.register(
            "jwt_checks",
            "Tokens that were checked, and not found in the cache",
            labelled(
                ["result"],
                self.token_checks.lock().iter().map(|(&result, &count)| ([result], count)),
            ),
        );
        registry.register(
            "jwt_keys",
            "Keys that tokens are verified with",
            ConstGauge::new(gauges.jwt_keys as i64),
        );
        registry.register(
            "jwks_up",
            "0 while the last fetch of the key set has failed",
            ConstGauge::new(i64::from(!gauges.is_jwks_failing)),
        );
        registry.register("jwks_fetches", "Fetches of the key set", labelled(["result"], fetches));
        registry.register(
            "bans",
            "Bans in force or remembered",
            ConstGauge::new(records.ban_count() as i64),
        );
        registry.register(
            "overrides",
            "Overrides in the store",
            ConstGauge::new(records.override_count() as i64),
        );
        registry.register(
            "registry_up",
            "Whether changes of bans and overrides reach this instance",
            ConstGauge::new(i64::from(records.health().is_ok())),
        );
        registry.register(
            "requests_in_flight",
            "Proxied requests that hold a concurrency slot",
            self.in_flight.clone(),
        );
        registry.register(
            "state_file_up",
            "0 while the state file cannot be written",
            ConstGauge::new(i64::from(memory.health().is_ok())),
        );
        registry.register(
            "store_up",
            "Whether the store is responding",
            ConstGauge::new(i64::from(store_error.is_none())),
        );
        registry.register(
            "store_full",
            "Whether the store is too full to record checks",
            ConstGauge::new(i64::from(store_error.is_some_and(StoreError::is_full))),
        );
        registry.register(
            "store_data_lost",
            "1 from when Redis has lost data until that is dismissed",
            ConstGauge::new(i64::from(records.loss().is_some())),
        );
        registry.register(
            "store_unrecorded",
            "Calls that a full store could not record",
            self.store_unrecorded.clone(),
        );
        registry.register(
            "store_latency_seconds",
            "The time that a shared store takes to reply",
            self.store_latency.clone(),
        );
        registry.register(
            "store_failures",
            "Calls that got no reply from the store",
            labelled(["cause"], failures),
        );
        registry.register("keys", "Keys held in memory", ConstGauge::new(memory.keys() as i64));
        registry.register(
            "evictions",
            "Keys dropped at max_keys or max_bytes while they mattered",
            ConstCounter::new(memory.evictions()),
        );
        registry.register(
            "upstream_failures",
            "Requests that got 502 or 504",
            self.upstream_failures.clone(),
        );
        registry.register("reloads", "Reloads of the rules file", labelled(["result"], reloads));
        let hash = [("hash", engine.live().rules_hash.clone())];
        registry.register("rules", "The hash of the rules in force", Info::new(hash));
        registry.register(
            "reload_failed",
            "Whether the last reload failed",
            ConstGauge::new(i64::from(gauges.has_reload_failed)),
        );
        registry.register(
            "log_lines_dropped",
            "Lines of the log that standard error did not take",
            self.dropped_log_lines.clone(),
        );
        billing::register(engine, &mut registry);
        capacity::register(in_force, &mut registry);
        self.register_traffic(&mut registry);

        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    fn register_traffic(&self, registry: &mut Registry) {
        fn by<const N: usize>(
            label: &'static str,
            values: [&str; N],
            counts: [u64; N],
        ) -> Labelled {
            labelled([label], values.map(|value| [value]).into_iter().zip(counts))
        }
        let traffic = AllTraffic(self.traffic.lock().clone());
        let connections = Family::<[(&str, &str); 1], Gauge>::default();
        for (name, open) in &*self.listeners.lock() {
            connections.get_or_create(&[("listener", *name)]).set(open() as i64);
        }
        registry.register(
            "requests",
            "Requests by the class of their status",
            by("class", CLASSES, traffic.sum(|traffic| &traffic.classes)),
        );
        registry.register(
            "envoy_calls",
            "Calls of Envoy's service",
            by("result", CALL_RESULTS, traffic.sum(|traffic| &traffic.calls)),
        );
        registry.register(
            "envoy_unmatched_calls",
            "Calls that match nothing in the files",
            by("cause", CAUSES, self.unlimited_calls.counts.each_ref().map(Counter::get)),
        );
        registry.register("request_duration_seconds", "The time until a response begins", traffic);
        registry.register(
            "delay_seconds",
            "The time that requests were delayed",
            self.delays.clone(),
        );
        registry.register("connections", "Open connections", connections);
        registry.register(
            "access_log_lines_dropped",
            "Lines of the access log that could not be written in time",
            self.dropped_access_lines.clone(),
        );
    }
}
