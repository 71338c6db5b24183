//! What all nodes of one store share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::connection::Connection;
use super::health::Failures;
use super::reconnect::EventSink;
use crate::Error;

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

pub(crate) fn check_timeout(timeout: Duration) -> Result<Duration, Error> {
    let is_valid = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&timeout);
    is_valid
        .then_some(timeout)
        .ok_or_else(|| Error::new("the store's timeout must be from 1ms to 1h"))
}

/// The timeout for one step of a handshake, which may take several round trips.
pub(crate) fn step_timeout(timeout: Duration) -> Duration {
    (2 * timeout).max(Duration::from_millis(1500))
}
