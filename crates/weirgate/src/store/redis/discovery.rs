//! Finding out which server holds which slots, from Cluster or from Sentinel.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::config::Config;
use super::connector::{Connector, with_timeout};
use super::resp::RespStream;
use super::slots::SLOTS;
use super::url::{Login, Topology};
use crate::store::remote::{
    Address, BoxError, Discovery, Layout, LayoutEvent, Progress, Shard, UNSERVED,
};

/// A sentinel may go on naming the old primary for a few seconds after a failover.
const SENTINEL_LAG: Duration = Duration::from_secs(5);

/// The last layout that was found, or why none has been. `None` until the first report.
type Latest = Option<Result<Layout, String>>;

/// The latest layout, for the registry, which has connections of its own.
#[derive(Clone)]
pub(super) struct Directory {
    layout: watch::Receiver<Latest>,
    pub refresh_layout: Arc<Notify>,
}

impl Directory {
    pub async fn layout(&mut self) -> Result<Layout, BoxError> {
        let latest = self.layout.wait_for(Option::is_some).await?.clone();
        Ok(latest.unwrap_or(Ok(Layout::new()))?)
    }

    /// The primary that owns `slot`.
    pub async fn owner(&mut self, slot: u16) -> Result<Address, BoxError> {
        let mut shards = self.layout().await?.into_iter();
        Ok(shards.find(|shard| shard.slots.contains(&slot)).ok_or(UNSERVED)?.primary)
    }
}

/// Returns the future that keeps the client's layout and the directory up to date.
pub(super) fn start(
    config: Arc<Config>,
    Discovery { report, refresh }: Discovery,
) -> (Directory, impl Future<Output = ()> + Send) {
    let (latest, layout) = watch::channel(None);
    let directory = Directory { layout, refresh_layout: refresh.clone() };
    let publish = move |event: LayoutEvent| {
        match &event {
            LayoutEvent::Found(layout) => _ = latest.send_replace(Some(Ok(layout.clone()))),
            LayoutEvent::Failed(cause) if !matches!(*latest.borrow(), Some(Ok(_))) => {
                latest.send_replace(Some(Err(cause.clone())));
            }
            LayoutEvent::Failed(_) | LayoutEvent::Progress => {}
        }
        report(event);
    };
    (directory, poll_layout(config, refresh, publish))
}

/// Reports the layout periodically, and soon after each `refresh`. For one server it reports once.
async fn poll_layout(
    config: Arc<Config>,
    refresh: Arc<Notify>,
    report: impl Fn(LayoutEvent) + Sync,
) {
    let connector = &config.connector;
    let seeds = &connector.url.addresses;
    let interval = match connector.url.topology {
        Topology::Single => {
            return report(LayoutEvent::Found(vec![Shard::whole(seeds[0].clone())]));
        }
        // Cluster redirects clients after a change. Under Sentinel, a deposed primary may go on
        // replying.
        Topology::Cluster => Duration::from_secs(5),
        Topology::Sentinel(_) => Duration::from_millis(400),
    };
    let mut source = None;
    let mut candidates = seeds.clone();
    let mut history = PrimaryHistory::default();
    for round in 1_u64.. {
        let progress = || report(LayoutEvent::Progress);
        let result = fetch_layout(connector, &mut source, &mut candidates, &progress).await;
        let interval = if result.is_ok() { interval } else { Duration::from_millis(100) };
        match result {
            Ok(layout) if config.is_cluster() => {
                let primaries = layout.iter().map(|shard| &shard.primary);
                candidates = primaries.chain(seeds).cloned().collect();
                candidates.sort();
                candidates.dedup();
                report(LayoutEvent::Found(layout));
            }
            Ok(layout) if history.accepts(&layout[0].primary, Instant::now()) => {
                report(LayoutEvent::Found(layout));
            }
            Ok(_) => source = None,
            Err(error) => report(LayoutEvent::Failed(error.to_string())),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        // While errors last, switch sources now and then: this one may be cut off from the rest.
        if tokio::time::timeout(interval, refresh.notified()).await.is_ok() && round % 4 == 0 {
            source = None;
        }
    }
}

/// The primaries that the sentinels have named.
#[derive(Default)]
struct PrimaryHistory {
    current: Option<Address>,
    previous: Option<(Address, Instant)>,
}

impl PrimaryHistory {
    /// Whether to follow a sentinel to `named`. A deposed primary takes writes and then loses them,
    /// so a lagging sentinel must not lead back to it.
    fn accepts(&mut self, named: &Address, now: Instant) -> bool {
        if self
            .previous
            .as_ref()
            .is_some_and(|(previous, at)| previous == named && now < *at + SENTINEL_LAG)
        {
            return false;
        }
        if let Some(old) = self.current.replace(named.clone()).filter(|old| old != named) {
            self.previous = Some((old, now));
        }
        true
    }
}

/// Queries the server that replied last, or else several candidates at once.
async fn fetch_layout(
    connector: &Connector,
    source: &mut Option<(Address, RespStream)>,
    candidates: &mut [Address],
    progress: Progress<'_>,
) -> Result<Layout, BoxError> {
    if let Some((address, stream)) = source
        && let Ok(layout) = query(connector, address, stream).await
    {
        return Ok(layout);
    }
    *source = None;
    fastrand::shuffle(candidates);
    let attempts = candidates.iter().take(8).map(|address| {
        Box::pin(async move {
            let mut stream = connector.open(address, login(connector), progress).await?;
            let layout = query(connector, address, &mut stream).await?;
            Ok::<_, BoxError>((layout, (address.clone(), stream)))
        })
    });
    let ((layout, first), _) = futures_util::future::select_ok(attempts).await?;
    *source = Some(first);
    Ok(layout)
}

/// The login for the servers that know the layout.
pub(super) fn login(connector: &Connector) -> &Login {
    let url = &connector.url;
    if url.topology == Topology::Cluster { &url.login } else { &url.sentinel_login }
}

/// Returns a layout with at least one shard.
pub(super) async fn query(
    connector: &Connector,
    queried: &Address,
    stream: &mut RespStream,
) -> Result<Layout, BoxError> {
    with_timeout(connector.timeout.max(Duration::from_millis(500)), async {
        if let Topology::Sentinel(name) = &connector.url.topology {
            let command = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).take();
            let primary: Option<_> = redis::from_redis_value(stream.query(&command).await?)?;
            let (host, port) =
                primary.ok_or_else(|| format!("Sentinel knows no primary named {name:?}"))?;
            return Ok(vec![Shard::whole(Address::Tcp { host, port })]);
        }
        let ranges = stream.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let ranges = ranges.as_sequence().unwrap_or_default();
        let layout: Layout = ranges.iter().filter_map(|range| shard(range, queried)).collect();
        if layout.is_empty() { Err("the cluster has no slots assigned".into()) } else { Ok(layout) }
    })
    .await
}

fn shard(range: &Value, queried: &Address) -> Option<Shard> {
    let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = range.as_sequence()? else {
        return None;
    };
    Some(Shard {
        slots: u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?.min(SLOTS - 1),
        primary: node(primary, queried)?,
        replicas: replicas.iter().filter_map(|replica| node(replica, queried)).collect(),
    })
}

/// Reads an endpoint, a port, an id, and perhaps other ways to reach the node.
fn node(fields: &Value, queried: &Address) -> Option<Address> {
    let [endpoint, Value::Int(port), rest @ ..] = fields.as_sequence()? else { return None };
    let text = |value| redis::from_redis_value_ref::<Option<String>>(value).ok().flatten();
    let mut host = text(endpoint).unwrap_or_default();
    if host == UNKNOWN_HOST {
        let others = rest.get(1).and_then(Value::as_sequence).unwrap_or_default();
        let ip = others.chunks_exact(2).find(|pair| text(&pair[0]).as_deref() == Some("ip"));
        host = ip.and_then(|pair| text(&pair[1])).unwrap_or_default();
    }
    announced(&host, u16::try_from(*port).ok()?, queried)
}

/// Reads `MOVED 3999 10.0.0.2:6379`, or the same with `ASK`.
pub(super) fn redirection(error: &str, queried: &Address) -> Option<Address> {
    let (host, port) = error.split(' ').nth(2)?.rsplit_once(':')?;
    announced(host, port.parse().ok()?, queried)
}

/// The host that a node announces if it is set to give its host name and has none.
const UNKNOWN_HOST: &str = "?";

/// A node that announces no host is on the host that was queried.
fn announced(host: &str, port: u16, queried: &Address) -> Option<Address> {
    let host = if ["", UNKNOWN_HOST].contains(&host) { queried.host()? } else { host };
    Some(Address::Tcp { host: host.into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str) -> Address {
        Address::Tcp { host: host.into(), port: 7000 }
    }

    #[test]
    fn a_node_without_a_name_is_found_by_its_address_or_on_the_queried_host() {
        let read = |endpoint: &str, others: &str| {
            let fields = format!("*4\r\n{endpoint}\r\n:7000\r\n+id\r\n{others}\r\n");
            node(&redis::parse_redis_value(fields.as_bytes()).unwrap(), &at("asked"))
        };
        assert_eq!(read("+name", "*2\r\n+ip\r\n+10.0.0.2"), Some(at("name")));
        assert_eq!(read("+?", "*2\r\n+ip\r\n+10.0.0.2"), Some(at("10.0.0.2")));
        assert_eq!(read("+?", "*0"), Some(at("asked")));
        assert_eq!(read("$-1", "*2\r\n+ip\r\n+10.0.0.2"), Some(at("asked")));
        assert_eq!(redirection("MOVED 12 ?:7000", &at("asked")), Some(at("asked")));
        assert_eq!(redirection("ASK 12 ::1:7000", &at("asked")), Some(at("::1")));
    }

    #[test]
    fn a_sentinel_that_lags_does_not_lead_back_to_the_old_primary() {
        let mut history = PrimaryHistory::default();
        let start = Instant::now();
        let named = [("old", 0), ("new", 1), ("old", 2), ("new", 3), ("old", 7)];
        let accepted =
            named.map(|(host, time)| history.accepts(&at(host), start + Duration::from_secs(time)));
        assert_eq!(accepted, [true, true, false, true, true]);
    }
}
