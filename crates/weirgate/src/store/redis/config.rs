//! The settings that all parts of one store share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::connector::Connector;
use super::url::Topology;
use crate::Clock;
use crate::store::remote::DenyCache;

pub(super) const THREAD_NAME: &str = "weirgate-redis";

pub(super) struct Config {
    pub connector: Connector,
    /// The start of each key's name.
    pub prefix: String,
    pub clock: Clock,
    pub deny_cache: Option<Arc<DenyCache>>,
    /// Whether a call to a Cluster node may take keys of several slots.
    pub across_slots: bool,
    /// Whether the single endpoint routes by key, as a sharding proxy does.
    pub has_hidden_shards: AtomicBool,
}

impl Config {
    pub fn is_cluster(&self) -> bool {
        self.connector.url.topology == Topology::Cluster
    }

    /// Whether only the counters of one client are sure to be on one server.
    pub fn is_sharded(&self) -> bool {
        self.is_cluster() || self.has_hidden_shards.load(Relaxed)
    }

    /// Notes that the URL's single endpoint is a proxy for several servers.
    pub fn found_hidden_shards(&self) {
        if !self.is_cluster() && !self.has_hidden_shards.swap(true, Relaxed) {
            tracing::info!(
                store = %self.connector.url,
                "Redis routes by key, so each call will have the counters of one client"
            );
        }
    }

    /// The time for the script, if it is not to read Redis's own.
    pub fn injected_time(&self) -> Option<u64> {
        self.clock.is_manual().then(|| self.clock.micros())
    }
}
