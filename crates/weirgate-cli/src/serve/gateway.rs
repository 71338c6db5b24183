//! What the public and the admin listener share: the rules in force, the store and the metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use super::metrics::Metrics;
use super::store::Store;
use crate::config::{Config, Settings};
use crate::rules::Rules;
use crate::text::count;

pub struct Gateway {
    pub started_with: Settings,
    pub store: Store,
    pub metrics: Arc<Metrics>,
    live: ArcSwap<Live>,
    draining: AtomicBool,
}

/// What a reload replaces. Counters are in the store, so they stay.
pub struct Live {
    pub rules: Rules,
    pub settings: Settings,
}

impl Gateway {
    pub fn new(config: Config, metrics: Metrics) -> Result<Self, weirgate::Error> {
        let metrics = Arc::new(metrics);
        let store = Store::open(&config.settings, &metrics)?;
        let (started_with, live) = (config.settings.clone(), Live::new(config, &store, &metrics));
        Ok(Self {
            started_with,
            store,
            metrics,
            live: ArcSwap::from_pointee(live),
            draining: false.into(),
        })
    }

    pub fn live(&self) -> Arc<Live> {
        self.live.load_full()
    }

    /// Returns what was in force, which requests in flight may still be using.
    pub fn replace(&self, config: Config) -> Arc<Live> {
        self.live.swap(Arc::new(Live::new(config, &self.store, &self.metrics)))
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }
}

impl Live {
    fn new(Config { settings, rules }: Config, store: &Store, metrics: &Arc<Metrics>) -> Self {
        let rules = Rules::new(rules, |limiter, limit| {
            let observer = metrics.observer(limiter.name(), limit);
            let policy = limit.on_store_failure.unwrap_or(settings.on_store_failure);
            store.attach(limiter).on_store_failure(policy).with_observer(observer)
        });
        metrics.keep_only(&rules);
        Self { rules, settings }
    }

    pub fn summary(&self) -> String {
        match (&self.rules.counted[..], self.rules.exemptions.len()) {
            ([rule], 0) if rule.conditions.is_empty() => rule.limit.to_string(),
            (counted, exemptions) => count((counted.len() + exemptions) as u64, "rule"),
        }
    }
}
