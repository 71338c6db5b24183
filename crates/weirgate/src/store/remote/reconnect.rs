//! Connecting to one server until that works.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::address::Address;
use super::connection::{Connected, Connection};
use super::layout::Slots;
use super::thread::Task;

/// The least time between two attempts, also if the server accepts each connection and then fails.
pub(crate) const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Event<C> {
    pub address: Arc<Address>,
    /// Identifies the [`ConnectTask`], so that late events of a cancelled one can be ignored.
    task_id: u64,
    pub kind: EventKind<C>,
}

pub(super) enum EventKind<C> {
    /// An attempt has begun, or the server has replied to a step of it.
    Progress,
    Unreachable(String),
    Connected(Box<Connected<C>>),
}

/// Takes events to the dispatcher.
pub(super) type EventSink<C> = Arc<dyn Fn(Event<C>) + Send + Sync>;

/// A task that ends when it has connected. Dropping this cancels it.
pub(super) struct ConnectTask {
    id: u64,
    _task: Task,
}

impl ConnectTask {
    pub fn spawn<C: Connection>(
        config: Arc<C::Config>,
        address: Arc<Address>,
        slots: Slots,
        mut not_before: Instant,
        events: EventSink<C>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let _task = Task::spawn(async move {
            let report = |kind| events(Event { address: address.clone(), task_id: id, kind });
            loop {
                tokio::time::sleep_until(not_before).await;
                not_before = Instant::now() + RECONNECT_INTERVAL;
                report(EventKind::Progress);
                match C::connect(&config, &address, &slots, &|| report(EventKind::Progress)).await {
                    Ok(connected) => return report(EventKind::Connected(Box::new(connected))),
                    Err(error) => report(EventKind::Unreachable(error.to_string())),
                }
            }
        });
        Self { id, _task }
    }

    pub fn is_source_of<C>(&self, event: &Event<C>) -> bool {
        event.task_id == self.id
    }
}
