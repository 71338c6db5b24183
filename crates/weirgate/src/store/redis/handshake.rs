//! Opening a connection for checks, and finding out what its server can do.

use std::time::Duration;

use redis::Value;
use tokio::time::Instant;

use super::config::Config;
use super::connector::with_timeout;
use super::error::{ErrorKind, IS_CLUSTER};
use super::reply::ScriptReply;
use super::resp::RespStream;
use super::url::Topology;
use super::{probe, slots};
use crate::algorithm::Operation;
use crate::store::remote::{Address, BoxError, Progress, Slots};

pub(super) struct Handshake {
    pub stream: RespStream,
    pub round_trip: Duration,
    /// Whether the server can run the script's fast path.
    pub has_struct: bool,
    /// An error that will fail some checks, although others may be decided.
    pub warning: Option<String>,
}

pub(super) async fn connect(
    config: &Config,
    address: &Address,
    slots: &Slots,
    progress: Progress<'_>,
) -> Result<Handshake, BoxError> {
    let connector = &config.connector;
    let mut handshake = run_script(config, address, slots, progress).await?;
    match connector.url.topology {
        Topology::Sentinel(_) => {
            with_timeout(connector.timeout, confirm_primary(&mut handshake.stream)).await?;
        }
        // A sharding proxy sends a call to the server of its first key, and silently ignores where
        // the other keys belong.
        Topology::Single if !config.is_sharded() => {
            // Probe twice, since a single error may have any cause.
            for _ in 0..2 {
                let ask = async { Ok(handshake.stream.request(&probe::without_keys()).await) };
                if !probe::is_routed_by_key(&with_timeout(connector.step_timeout(), ask).await?) {
                    return Ok(handshake);
                }
                progress();
                handshake = run_script(config, address, slots, progress).await?;
            }
            config.found_hidden_shards();
        }
        Topology::Single | Topology::Cluster => {}
    }
    Ok(handshake)
}

/// Connects, and proves that the server replies in time and can run the script. The test is a
/// reset: a write that leaves nothing behind, and that a full server accepts too.
async fn run_script(
    config: &Config,
    address: &Address,
    slots: &Slots,
    progress: Progress<'_>,
) -> Result<Handshake, BoxError> {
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
        with_timeout(connector.step_timeout(), stream.request(&probe::load_script(reset))).await?;
    let warning = match ScriptReply::of(&reply) {
        ScriptReply::Decided(_) | ScriptReply::Admitted(_) => None,
        ScriptReply::WriteFailed(error, _) if ErrorKind::of(&error) != ErrorKind::Demoted => {
            Some(error)
        }
        ScriptReply::WriteFailed(error, _) | ScriptReply::Rejected(error) => {
            match ErrorKind::of(&error) {
                ErrorKind::Moved | ErrorKind::Ask => {
                    (!config.is_cluster()).then(|| IS_CLUSTER.to_owned())
                }
                _ => return Err(error.into()),
            }
        }
    };
    progress();
    Ok(Handshake { stream, round_trip, has_struct, warning })
}

async fn confirm_primary(stream: &mut RespStream) -> Result<(), BoxError> {
    let role = stream.query(&redis::cmd("ROLE")).await?;
    let is_primary =
        role.as_sequence().and_then(<[Value]>::first) == Some(&Value::BulkString(b"master".into()));
    if is_primary { Ok(()) } else { Err("it is not the primary".into()) }
}
