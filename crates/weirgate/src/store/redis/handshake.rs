//! Connecting to one server until that works.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::Value;
use tokio::task::JoinHandle;

use super::address::Address;
use super::config::Config;
use super::connector::{Progress, with_timeout};
use super::error::{BoxError, ErrorKind, IS_CLUSTER};
use super::probe;
use super::reply::Outcome;
use super::resp::RespStream;
use super::slots::{self, Slots};
use super::url::Topology;
use crate::algorithm::Operation;

/// A server that takes connections and then fails must not be hammered.
pub(super) const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Event {
    pub address: Arc<Address>,
    /// Of the [`Handshake`], so that late events of one that was given up can be ignored.
    number: u64,
    pub what: Happened,
}

pub(super) enum Happened {
    /// An attempt has begun, or the server has answered a step of it.
    Progress,
    Unreachable(String),
    Connected(Box<Connection>),
}

pub(super) struct Connection {
    pub stream: RespStream,
    pub round_trip: Duration,
    /// Whether the server can run the script's short path.
    pub has_struct: bool,
    /// Why some checks will fail, though others may be decided.
    pub warning: Option<String>,
}

/// Takes events to the dispatcher.
pub(super) type EventSink = Arc<dyn Fn(Event) + Send + Sync>;

/// It ends when it has connected, or is dropped.
pub(super) struct Handshake {
    number: u64,
    task: JoinHandle<()>,
}

impl Handshake {
    /// `slots` are some that the server has.
    pub fn start(
        config: Arc<Config>,
        address: Arc<Address>,
        slots: Slots,
        not_before: Instant,
        sink: EventSink,
    ) -> Self {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let number = STARTED.fetch_add(1, Relaxed);
        let task = tokio::spawn(async move {
            let report = |what| sink(Event { address: address.clone(), number, what });
            let mut not_before = not_before;
            loop {
                tokio::time::sleep_until(not_before.into()).await;
                not_before = Instant::now() + RECONNECT_INTERVAL;
                report(Happened::Progress);
                match connect(&config, &address, &slots, &|| report(Happened::Progress)).await {
                    Ok(connection) => return report(Happened::Connected(Box::new(connection))),
                    Err(error) => report(Happened::Unreachable(error.to_string())),
                }
            }
        });
        Self { number, task }
    }

    pub fn is_source_of(&self, event: &Event) -> bool {
        event.number == self.number
    }
}

impl Drop for Handshake {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn connect(
    config: &Config,
    address: &Address,
    slots: &Slots,
    progress: Progress<'_>,
) -> Result<Connection, BoxError> {
    let connector = &config.connector;
    let mut connection = run_script(config, address, slots, progress).await?;
    match connector.url.topology {
        Topology::Sentinel(_) => {
            with_timeout(connector.timeout, confirm_primary(&mut connection.stream)).await?;
        }
        // Such a proxy sends a call to the server of its first key, and says nothing of the others.
        Topology::Single if !config.is_sharded() => {
            // Twice, since one error may have any cause.
            for _ in 0..2 {
                let ask = async { Ok(connection.stream.request(&probe::without_keys()).await) };
                if !probe::is_routed_by_key(&with_timeout(connector.step_timeout(), ask).await?) {
                    return Ok(connection);
                }
                progress();
                connection = run_script(config, address, slots, progress).await?;
            }
            config.found_hidden_shards();
        }
        Topology::Single | Topology::Cluster => {}
    }
    Ok(connection)
}

/// A connection counts only once the server has answered on it within the deadline, and run the
/// script. A reset is a write that leaves nothing behind, and that a full server takes too.
async fn run_script(
    config: &Config,
    address: &Address,
    slots: &Slots,
    progress: Progress<'_>,
) -> Result<Connection, BoxError> {
    let connector = &config.connector;
    let mut stream = connector.open(address, &connector.url.login, progress).await?;
    let tag = slots::unused_tag(slots);
    let reset = probe::job(config, &tag, &[probe::NAME], Operation::Reset);
    let sent = Instant::now();
    let has_struct =
        with_timeout(connector.timeout, probe::has_struct(&mut stream, &reset)).await?;
    let round_trip = sent.elapsed();
    progress();
    let reply =
        with_timeout(connector.step_timeout(), stream.request(&probe::loading(reset))).await?;
    let warning = match Outcome::of(&reply) {
        Outcome::Decided(_) | Outcome::Admitted(_) => None,
        Outcome::Unrecorded(error, _) if ErrorKind::of(&error) != ErrorKind::Demoted => Some(error),
        Outcome::Unrecorded(error, _) | Outcome::Rejected(error) => match ErrorKind::of(&error) {
            ErrorKind::Moved | ErrorKind::Ask => {
                (!config.is_cluster()).then(|| IS_CLUSTER.to_owned())
            }
            _ => return Err(error.into()),
        },
    };
    progress();
    Ok(Connection { stream, round_trip, has_struct, warning })
}

async fn confirm_primary(stream: &mut RespStream) -> Result<(), BoxError> {
    let role = stream.query(&redis::cmd("ROLE")).await?;
    let is_primary =
        role.as_sequence().and_then(<[Value]>::first) == Some(&Value::BulkString(b"master".into()));
    if is_primary { Ok(()) } else { Err("it is not the primary".into()) }
}
