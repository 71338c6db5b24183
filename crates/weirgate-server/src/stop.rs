//! Stopping without losing a request or a refund.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use weirgate_rules::text::count;

use super::gateway::Gateway;
use super::net::Serving;

/// The last steps get at least this long, even if requests have used up `drain_timeout`.
const GRACE: Duration = Duration::from_secs(1);

pub async fn in_order(gateway: &Gateway, mut public: Vec<Serving>, admin: Option<Serving>) {
    let limits = gateway.started_with.limits;
    gateway.begin_draining();
    if !limits.drain_delay.is_zero() {
        tracing::info!("no longer ready, and taking requests for {:?} more", limits.drain_delay);
        sleep(limits.drain_delay).await;
    }

    for listener in &mut public {
        listener.close().await;
    }
    tracing::info!("draining {}", count(connections(&public) as u64, "connection"));
    let deadline = Instant::now() + limits.drain_timeout;
    let mut open = drain(&public, deadline).await;
    // So that their places in flight are given back, and need not wait for their leases to end.
    public.iter().for_each(Serving::close_all);
    drain(&public, Instant::now() + GRACE).await;

    // Only now, since probes ask it meanwhile, and the application may settle through it.
    if let Some(mut admin) = admin {
        admin.close().await;
        open += drain(&[admin], deadline.max(Instant::now() + GRACE)).await;
    }

    if timeout(limits.drain_timeout.max(GRACE), weirgate::flush()).await.is_err() {
        tracing::warn!("the store has not confirmed every refund");
    }
    // This may be the last copy of overrides whose loss Redis has not shown yet.
    _ = timeout(GRACE, gateway.store.registry.sync()).await;
    if gateway.store.health().is_err() {
        tracing::warn!(
            "Redis is failing or full, so it will not hear of the use that was counted here meanwhile"
        );
    }
    match open {
        0 => tracing::info!("stopped"),
        _ => tracing::warn!(open, "stopped at drain_timeout"),
    }
}

/// Returns how many connections are still open.
async fn drain(listeners: &[Serving], deadline: Instant) -> usize {
    for listener in listeners {
        _ = timeout_at(deadline, listener.drained()).await;
    }
    connections(listeners)
}

fn connections(listeners: &[Serving]) -> usize {
    listeners.iter().map(Serving::connections).sum()
}
