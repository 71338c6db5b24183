//! The metrics of the usage record, accounts and webhooks.

use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use weirgate_rules::engine::Engine;

use super::prometheus::labelled;

pub(super) fn register(engine: &Engine, registry: &mut Registry) {
    let records = engine.store.lasting_registry();
    let (usage, webhooks) = (records.usage(), &engine.notifier.0);
    let gauges = [
        ("usage_up", "0 while the usage record cannot be written", usage.health().is_ok().into()),
        ("usage_unwritten", "Clients whose usage waits to be written", usage.unwritten()),
        (
            "account_records",
            "Records of accounts, their keys and credits",
            records.account_record_count(),
        ),
        (
            "webhooks_waiting",
            "Events in the store that have not been delivered",
            webhooks.waiting.load(Relaxed),
        ),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let attempts =
        [(["ok"], webhooks.delivered.load(Relaxed)), (["failed"], webhooks.failed.load(Relaxed))];
    registry.register(
        "webhook_attempts",
        "Attempts to deliver an event",
        labelled(["result"], attempts),
    );
    registry.register(
        "webhooks_dropped",
        "Times that an event was not raised, since too many were waiting",
        ConstCounter::new(webhooks.dropped.load(Relaxed)),
    );
}
