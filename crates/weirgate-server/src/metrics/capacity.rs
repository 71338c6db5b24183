//! The metrics of the rules that have a capacity.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use weirgate::{CapacityStatus, Reason};
use weirgate_rules::rules::Rules;

use super::prometheus::labelled;

pub fn register(rules: &Rules, registry: &mut Registry) {
    let limiters = rules.limiting.iter().map(|rule| &rule.limiter);
    let all = Vec::from_iter(limiters.filter_map(|it| Some((it.name(), it.capacity_status(0)?))));
    let gauge = |value: fn(&CapacityStatus) -> Option<u64>| {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        for (rule, status) in &all {
            if let Some(value) = value(status) {
                family.get_or_create(&[("rule", (*rule).to_owned())]).set(value as i64);
            }
        }
        family
    };
    let shed = all.iter().flat_map(|(rule, status)| {
        [
            ([*rule, Reason::OverShare.as_str()], status.shed_over_share),
            ([*rule, Reason::NoCapacity.as_str()], status.shed_no_capacity),
        ]
    });
    registry.register(
        "capacity",
        "A rule's capacity, or the concurrency that auto has found",
        gauge(|status| status.limit),
    );
    registry.register(
        "capacity_in_flight",
        "Requests that have started under a capacity",
        gauge(|status| Some(status.in_flight as u64)),
    );
    registry.register(
        "capacity_waiting",
        "Requests in a capacity's queue",
        gauge(|status| Some(status.waiting as u64)),
    );
    registry.register(
        "capacity_delayed",
        "Requests that have had to wait for a capacity",
        labelled(["rule"], all.iter().map(|(rule, status)| ([*rule], status.delayed))),
    );
    registry.register(
        "capacity_shed",
        "Requests that a capacity has shed",
        labelled(["rule", "reason"], shed),
    );
}
