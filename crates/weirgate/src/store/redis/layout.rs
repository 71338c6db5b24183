//! Finding out which server holds which slots, from Cluster or from Sentinel.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;
use tokio::sync::Notify;

use super::link::{Connector, Fault, Link, within};
use super::url::{Address, Topology};

pub(super) const SLOTS: u16 = 16384;

pub(super) type Layout = Vec<(RangeInclusive<u16>, Address)>;

/// A key's name has its digest in braces, so that alone chooses the slot.
pub(super) fn slot_of(digest_hex: &[u8; 32]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(digest_hex) % SLOTS
}

/// Reports the layout now and then, and soon after each `nudge`. For one server it does so once.
pub(super) async fn watch(
    connector: Arc<Connector>,
    nudge: Arc<Notify>,
    report: impl Fn(Result<Layout, String>),
) {
    let seeds = &connector.url.addresses;
    let interval = match connector.url.topology {
        Topology::Single => return report(Ok(vec![(0..=SLOTS - 1, seeds[0].clone())])),
        // Cluster redirects us when something changes, but a demoted primary may go on answering.
        Topology::Cluster => Duration::from_secs(5),
        Topology::Sentinel(_) => Duration::from_millis(400),
    };
    let mut informant = None;
    let mut candidates = seeds.clone();
    for round in 1_u64.. {
        let result = ask(&connector, &mut informant, &mut candidates).await;
        if let (Topology::Cluster, Ok(layout)) = (&connector.url.topology, &result) {
            candidates = layout.iter().map(|(_, address)| address).chain(seeds).cloned().collect();
            candidates.sort();
            candidates.dedup();
        }
        let failed = result.is_err();
        report(result.map_err(|fault| connector.url.redact(fault)));
        tokio::time::sleep(Duration::from_millis(100)).await;
        let interval = if failed { Duration::from_millis(100) } else { interval };
        // While trouble lasts, ask others too: our informant may be cut off from the rest.
        if tokio::time::timeout(interval, nudge.notified()).await.is_ok() && round % 4 == 0 {
            informant = None;
        }
    }
}

/// Asks the server that answered last, or else several at once.
async fn ask(
    connector: &Connector,
    informant: &mut Option<(Address, Link)>,
    candidates: &mut [Address],
) -> Result<Layout, Fault> {
    if let Some((address, link)) = informant
        && let Ok(layout) = query(connector, address, link).await
    {
        return Ok(layout);
    }
    *informant = None;
    let url = &connector.url;
    let login = if url.topology == Topology::Cluster { &url.login } else { &url.sentinel_login };
    fastrand::shuffle(candidates);
    let attempts = candidates.iter().take(8).map(|address| {
        Box::pin(async move {
            let mut link = connector.open(address, login).await?;
            let layout = query(connector, address, &mut link).await?;
            Ok::<_, Fault>((layout, (address.clone(), link)))
        })
    });
    let ((layout, first), _) = futures_util::future::select_ok(attempts).await?;
    *informant = Some(first);
    Ok(layout)
}

async fn query(connector: &Connector, asked: &Address, link: &mut Link) -> Result<Layout, Fault> {
    within(connector.timeout.max(Duration::from_millis(500)), async {
        if let Topology::Sentinel(name) = &connector.url.topology {
            let mut command = redis::cmd("SENTINEL");
            let primary: Option<_> = command
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(name)
                .query_async(&mut link.connection)
                .await?;
            let (host, port) =
                primary.ok_or_else(|| format!("Sentinel knows no primary named {name:?}"))?;
            return Ok(vec![(0..=SLOTS - 1, Address { host, port })]);
        }
        let ranges: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut link.connection).await?;
        let layout: Layout = ranges.iter().filter_map(|range| slot_range(range, asked)).collect();
        if layout.is_empty() { Err("the cluster has no slots assigned".into()) } else { Ok(layout) }
    })
    .await
}

fn slot_range(range: &[Value], asked: &Address) -> Option<(RangeInclusive<u16>, Address)> {
    let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = range else {
        return None;
    };
    let [host, Value::Int(port), ..] = &primary[..] else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let address = announced(&host.unwrap_or_default(), u16::try_from(*port).ok()?, asked);
    Some((u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?.min(SLOTS - 1), address))
}

/// Reads the `3999 10.0.0.2:6379` of a `MOVED` or `ASK`.
pub(super) fn redirection(details: &str, asked: &Address) -> Option<Address> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(announced(host, port.parse().ok()?, asked))
}

/// A node that names no host means the one that we asked.
fn announced(host: &str, port: u16, asked: &Address) -> Address {
    Address { host: if host.is_empty() { asked.host.clone() } else { host.into() }, port }
}
