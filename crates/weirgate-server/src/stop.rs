//! Graceful shutdown, ordered so that no request or refund is lost.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use weirgate_rules::text::count;

use super::gateway::Gateway;
use super::net::ListenerHandle;

/// The last steps get at least this long, even if requests have used up `drain_timeout`.
const GRACE: Duration = Duration::from_secs(1);

pub async fn gracefully(
    gateway: &Gateway,
    mut public: Vec<ListenerHandle>,
    admin: Option<ListenerHandle>,
) {
    let limits = gateway.engine.started_with.limits;
    gateway.begin_draining();
    if !limits.drain_delay.is_zero() {
        tracing::info!("no longer ready; accepting requests for another {:?}", limits.drain_delay);
        sleep(limits.drain_delay).await;
    }

    for listener in &mut public {
        listener.close().await;
    }
    tracing::info!("draining {}", count(connections(&public) as u64, "connection"));
    let deadline = Instant::now() + limits.drain_timeout;
    let mut open = drain(&public, deadline).await;
    // Closing the rest releases their concurrency slots now, and not when their leases expire.
    public.iter().for_each(ListenerHandle::close_all);
    drain(&public, Instant::now() + GRACE).await;

    // The admin listener closes last, since probes and the application's settle calls use it.
    if let Some(mut admin) = admin {
        admin.close().await;
        open += drain(&[admin], deadline.max(Instant::now() + GRACE)).await;
    }

    if timeout(limits.drain_timeout.max(GRACE), weirgate::flush()).await.is_err() {
        tracing::warn!("the store has not confirmed every refund");
    }
    _ = timeout(GRACE, gateway.engine.raise_last_events()).await;
    // If Redis has lost data unnoticed, this process may hold the last copy of the overrides.
    _ = timeout(GRACE, gateway.engine.store.registry.sync()).await;
    if gateway.engine.store.health().is_err() {
        tracing::warn!(
            "the store is failing or full, so its counters lack what was counted locally meanwhile"
        );
    }
    match open {
        0 => tracing::info!("stopped"),
        _ => tracing::warn!(open, "stopped at drain_timeout"),
    }
}

/// Returns how many connections are still open.
async fn drain(listeners: &[ListenerHandle], deadline: Instant) -> usize {
    for listener in listeners {
        _ = timeout_at(deadline, listener.drained()).await;
    }
    connections(listeners)
}

fn connections(listeners: &[ListenerHandle]) -> usize {
    listeners.iter().map(ListenerHandle::connections).sum()
}
