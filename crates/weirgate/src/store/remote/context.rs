//! What all nodes of one store share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::connection::Connection;
use super::health::Failures;
use super::reconnect::EventSink;

pub(crate) struct Settings {
    /// The store's URL without its passwords, for the log.
    pub url: String,
    /// The start of each counter's name.
    pub prefix: String,
    /// How long a server may take over each reply.
    pub timeout: Duration,
    /// How many checks may wait at once.
    pub max_queued: usize,
    /// How many slots the layout has.
    pub slots: u16,
}

pub(super) struct StoreContext<C: Connection> {
    pub config: Arc<C::Config>,
    pub settings: Settings,
    pub failures: Failures,
    pub events: EventSink<C>,
    /// Notified when the layout seems to be out of date.
    pub refresh_layout: Arc<Notify>,
}

/// The timeout for one step of a handshake, which may take several round trips.
pub(crate) fn step_timeout(timeout: Duration) -> Duration {
    (2 * timeout).max(Duration::from_millis(1500))
}
