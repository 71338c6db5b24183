//! Keeping a connection to one server open, and telling what happens on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};

use super::link::{Connector, Fault, Link, Task, within};
use super::script;
use super::url::{Address, Topology};

const RETRY_EVERY: Duration = Duration::from_millis(200);

pub(super) struct ConnectionEvent {
    pub address: Arc<Address>,
    /// Of the [`Connection`], so that late events of one that was given up can be ignored.
    connection: u64,
    pub what: Happened,
}

pub(super) enum Happened {
    Connected(MultiplexedConnection),
    Unreachable(String),
    Closed,
    /// With the number of the pipeline.
    Replied(u64, RedisResult<Vec<Value>>),
}

/// Takes events to the dispatcher.
pub(super) type EventSink = Arc<dyn Fn(ConnectionEvent) + Send + Sync>;

/// It connects again whenever its socket closes, until it is dropped.
pub(super) struct Connection {
    reporter: Reporter,
    _task: Task,
}

#[derive(Clone)]
struct Reporter {
    address: Arc<Address>,
    connection: u64,
    sink: EventSink,
}

impl Reporter {
    fn report(&self, what: Happened) {
        (self.sink)(ConnectionEvent {
            address: self.address.clone(),
            connection: self.connection,
            what,
        });
    }
}

impl Connection {
    pub fn open(connector: Arc<Connector>, address: Arc<Address>, sink: EventSink) -> Self {
        Self::open_after(Duration::ZERO, connector, address, sink)
    }

    /// Starts over after a pause. A server that takes connections and fails each call must not be
    /// hammered.
    pub fn reopen(&mut self, connector: Arc<Connector>) {
        let Reporter { address, sink, .. } = self.reporter.clone();
        *self = Self::open_after(RETRY_EVERY, connector, address, sink);
    }

    fn open_after(
        pause: Duration,
        connector: Arc<Connector>,
        address: Arc<Address>,
        sink: EventSink,
    ) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let reporter = Reporter { address, connection: OPENED.fetch_add(1, Relaxed), sink };
        let task = Task::spawn(stay_connected(connector, reporter.clone(), pause));
        Self { reporter, _task: task }
    }

    pub fn is_source_of(&self, event: &ConnectionEvent) -> bool {
        event.connection == self.reporter.connection
    }

    /// The replies come back as an event with this `number`.
    pub fn send(&self, mut socket: MultiplexedConnection, number: u64, pipeline: Pipeline) {
        let reporter = self.reporter.clone();
        tokio::spawn(async move {
            let replies = socket.send_packed_commands(&pipeline, 0, pipeline.len()).await;
            reporter.report(Happened::Replied(number, replies));
        });
    }
}

async fn stay_connected(connector: Arc<Connector>, reporter: Reporter, pause: Duration) {
    if !pause.is_zero() {
        tokio::time::sleep(pause).await;
    }
    loop {
        let not_before = tokio::time::Instant::now() + RETRY_EVERY;
        match connect(&connector, &reporter.address).await {
            Ok(Link { connection, mut driver }) => {
                reporter.report(Happened::Connected(connection));
                _ = (&mut driver.0).await;
                reporter.report(Happened::Closed);
            }
            Err(fault) => reporter.report(Happened::Unreachable(connector.url.redact(fault))),
        }
        tokio::time::sleep_until(not_before).await;
    }
}

/// A connection counts only once the server has run the script on it within a check's deadline.
async fn connect(connector: &Connector, address: &Address) -> Result<Link, Fault> {
    let mut link = connector.open(address, &connector.url.login).await?;
    let probe = async { Ok(script::probe().exec_async(&mut link.connection).await?) };
    within(connector.timeout, probe).await?;
    if let Topology::Sentinel(_) = connector.url.topology {
        let role = async { Ok(redis::cmd("ROLE").query_async(&mut link.connection).await?) };
        let role: Vec<Value> = within(connector.timeout, role).await?;
        if role.first() != Some(&Value::BulkString(b"master".into())) {
            return Err("it is not the primary".into());
        }
    }
    Ok(link)
}
