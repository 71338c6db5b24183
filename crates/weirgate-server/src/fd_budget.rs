//! Divides the file descriptor limit among its uses, so that clients cannot exhaust it.

use weirgate_rules::config::Settings;
use weirgate_rules::text::{count, number};

/// Reserved for standard streams, listeners, files, DNS, and the main and store runtimes.
const PROCESS_FDS: usize = 24;
const FDS_PER_WORKER: usize = 4;
/// Enough for a large Cluster while it reconnects.
const MAX_STORE_FDS: usize = 256;
const MAX_CLOSING: usize = 256;
const MAX_IDLE_PER_WORKER: usize = 1024;

// When descriptors are scarce, each use gets this fraction of them: 16 means a sixteenth.
const STORE_SHARE: usize = 16;
const IDLE_SHARE: usize = 16;
const CLOSING_SHARE: usize = 128;
const ADMIN_SHARE: usize = 8;
/// The fraction reserved for HTTP/2 streams.
const STREAMS_SHARE: usize = 16;
/// The fraction reserved for connections.
const CONNECTIONS_SHARE: usize = 4;

/// The fraction of connections that delayed requests cannot take.
const UNDELAYED_SHARE: usize = 10;

/// No warning is logged if the admin listener can have this many connections.
const ENOUGH_ADMIN_CONNECTIONS: usize = 1000;

/// One listener's limits on connections and streams.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub connections: usize,
    /// HTTP/2 requests beyond the first on each connection.
    pub streams: usize,
    /// The descriptors that connections and streams share. `None` without an upstream.
    pub descriptors: Option<usize>,
    /// The most connections being rejected at once, and also the most being evicted.
    pub closing: usize,
}

impl Caps {
    /// How many more streams fit. A connection takes one descriptor for the client and one for the
    /// upstream, and each further stream takes one.
    pub fn streams_free(&self, connections: usize, streams: usize) -> usize {
        let descriptors = self.descriptors.unwrap_or(usize::MAX);
        self.streams.min(descriptors.saturating_sub(2 * connections)).saturating_sub(streams)
    }

    pub fn has_capacity(&self, connections: usize, streams: usize) -> bool {
        connections < self.connections
            && self.descriptors.is_none_or(|all| 2 * (connections + 1) + streams <= all)
    }
}

#[derive(Debug)]
pub struct FdBudget {
    limit: usize,
    pub public: Caps,
    pub admin: Option<Caps>,
    /// The most idle connections to the upstream, for each worker.
    pub idle: usize,
}

impl FdBudget {
    /// How many requests may be delayed at once. Without this limit, one client behind a load
    /// balancer could fill every connection with delayed requests.
    pub fn waiting(&self) -> usize {
        self.public.connections - self.public.connections / UNDELAYED_SHARE
    }

    pub fn fit(limit: usize, settings: &Settings) -> Self {
        let wanted = settings.limits.max_connections;
        let is_proxy = settings.upstream.is_some();
        // A proxy has two sockets for each connection, and Envoy's service has two listeners.
        let is_envoy = settings.envoy.grpc_listen.is_some();
        let fds_per_connection = if is_proxy || is_envoy { 2 } else { 1 };
        let all = limit.saturating_sub(PROCESS_FDS + FDS_PER_WORKER * settings.workers);

        let store = match settings.store {
            None => 0,
            Some(_) => (all / STORE_SHARE).clamp(1, MAX_STORE_FDS),
        };
        let idle = if is_proxy { all / IDLE_SHARE / settings.workers } else { 0 };
        let idle = idle.min(MAX_IDLE_PER_WORKER);
        let closing = (all / CLOSING_SHARE).clamp(1, MAX_CLOSING);
        let listeners = 1 + usize::from(is_envoy) + usize::from(settings.admin.is_some());
        let overflow = listeners * closing;
        let evicted = listeners * closing * fds_per_connection;
        let reserved = store + idle * settings.workers + overflow + evicted;
        let mut left = all.saturating_sub(reserved);

        let streams = settings.limits.max_streams;
        let admin = settings.admin.map(|_| {
            let spare = left
                .saturating_sub(fds_per_connection * wanted + if is_proxy { streams } else { 0 });
            let connections = spare.max(left / ADMIN_SHARE).clamp(1, wanted);
            left = left.saturating_sub(connections);
            Caps { connections, streams, descriptors: None, closing }
        });
        let left = left.max(fds_per_connection);
        let public = if is_proxy {
            Caps {
                connections: wanted.min((left - left / STREAMS_SHARE) / fds_per_connection),
                streams: streams.min(left - left / CONNECTIONS_SHARE),
                descriptors: Some(left),
                closing,
            }
        } else {
            Caps {
                connections: wanted.min(left / fds_per_connection),
                streams,
                descriptors: None,
                closing,
            }
        };
        Self { limit, public, admin, idle }
    }

    fn is_enough(&self, wanted: usize) -> bool {
        self.public.connections == wanted
            && self
                .admin
                .is_none_or(|admin| admin.connections >= wanted.min(ENOUGH_ADMIN_CONNECTIONS))
    }

    /// A warning for the operator, if the settings need more descriptors than the limit allows.
    pub fn shortfall(&self, settings: &Settings) -> Option<String> {
        let wanted = settings.limits.max_connections;
        if self.is_enough(wanted) {
            return None;
        }
        let mut limits = (10..usize::BITS).map(|power| 1 << power);
        let needed = limits.find(|&limit| Self::fit(limit, settings).is_enough(wanted))?;
        let admin = self.admin.map_or(String::new(), |admin| {
            format!(" and {} to the admin listener", number(admin.connections as u64))
        });
        Some(format!(
            "the limit of {} descriptors leaves room for {}{admin}, and max_connections is {}; \
             raise the hard limit on open files to {needed} (ulimit -Hn, or LimitNOFILE in systemd)",
            number(self.limit as u64),
            count(self.public.connections as u64, "connection"),
            number(wanted as u64),
        ))
    }
}
