//! The tests that run on one server.

use redis::Value;

use super::report_error;
use super::test_connection::{Admitted, TestConnection};
use super::{info, permissions};
use crate::algorithm::Operation;
use crate::store::redis::config::Config;
use crate::store::redis::error::{self, ErrorKind, IS_CLUSTER};
use crate::store::redis::probe;
use crate::store::redis::slots;
use crate::store::redis::url::Topology;
use crate::store::remote::{ALL_SLOTS, Address, BoxError, Shard};
use crate::store::remote::{Section, Severity};

/// This many random keys almost certainly reach more than one shard, if there are several.
const SAMPLES: usize = 24;

pub(super) async fn check_primary(config: &Config, shard: &Shard, section: &mut Section) {
    let mut connection = match TestConnection::open(config, &shard.primary, &shard.slots).await {
        Ok(connection) => connection,
        Err(error) => return report_error(section, Severity::Problem, error),
    };
    let error =
        try_limits(&mut connection, shard, section).await.err().map(|error| error.to_string());
    let is_denied = error.as_deref().is_some_and(error::is_missing_permission);
    let missing = permissions::missing(&mut connection, is_denied).await.unwrap_or_default();
    if !missing.is_empty() {
        report_permissions(Severity::Problem, &missing, section);
    } else if error.is_none() {
        section.note("rights", "none is missing");
    }
    if let Some(error) = error.filter(|_| !is_denied || missing.is_empty()) {
        report_error(section, Severity::Problem, error);
    }
    info::report(connection, section).await;
}

/// Checks the login on a replica, which matters after a failover. Redis does not replicate users.
pub(super) async fn check_replica(config: &Config, address: &Address, section: &mut Section) {
    let mut connection = match TestConnection::open(config, address, &ALL_SLOTS).await {
        Ok(connection) => connection,
        Err(error) => return report_error(section, Severity::Warning, error),
    };
    match permissions::missing(&mut connection, true).await {
        Ok(missing) if missing.is_empty() => section.note("rights", "none is missing"),
        Ok(missing) => report_permissions(Severity::Warning, &missing, section),
        Err(error) => report_error(section, Severity::Warning, error),
    }
}

fn report_permissions(severity: Severity, missing: &[String], section: &mut Section) {
    let missing = missing.join(" ");
    section.advise(
        severity,
        format_args!("the user lacks these ACL rights: {missing}"),
        format_args!("ACL SETUSER NAME {missing}"),
    );
}

async fn try_limits(
    connection: &mut TestConnection<'_>,
    shard: &Shard,
    section: &mut Section,
) -> Result<(), BoxError> {
    let config = connection.config;
    if config.connector.url.topology == Topology::Single {
        try_routing(connection, &shard.primary, section).await?;
    }
    let first_passes = connection.run(Operation::Check(1)).await?;
    let mut later_passes = false;
    let mut times = Vec::new();
    for _ in 0..3 {
        let (passes, time) = connection.time(Operation::Check(1)).await?;
        later_passes |= passes;
        times.push(time);
    }
    times.sort();
    section.round_trip(times[1], config.connector.timeout);
    connection.run(Operation::Reset).await?;
    if !first_passes || later_passes {
        return Err("the script runs, but a limit of one did not admit exactly one check".into());
    }
    section.note("script", "admits, refuses and resets, on a key of its own");

    if config.is_cluster() && config.across_slots {
        match connection.run_across_slots().await? {
            Ok(_) => section.note("calls", "may go across slots"),
            Err(error) => section.advise(
                Severity::Warning,
                format_args!(
                    "it rejects calls across slots, so checks declare their keys: {error}"
                ),
                "turn store_across_slots off, which saves a round trip each second",
            ),
        }
    }
    Ok(())
}

/// Finds out what is behind the one endpoint of a `redis://` URL.
async fn try_routing(
    connection: &mut TestConnection<'_>,
    address: &Address,
    section: &mut Section,
) -> Result<(), BoxError> {
    let config = connection.config;
    let peek =
        || probe::job(config, &slots::unused_tag(&ALL_SLOTS), &[probe::NAME], Operation::Peek(1));
    let has = |replies: &[Admitted], kind| {
        replies.iter().any(|reply| reply.as_ref().is_err_and(|error| ErrorKind::of(error) == kind))
    };
    let spread = connection.run_all((0..SAMPLES).map(|_| vec![peek()])).await?;
    if has(&spread, ErrorKind::Moved) {
        return Err(IS_CLUSTER.into());
    }
    spread.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mixed = connection.run_all([(0..SAMPLES).map(|_| peek()).collect()]).await?;
    let mut other = TestConnection::open(config, address, &ALL_SLOTS).await?;
    let without_keys: Result<Value, BoxError> = other.request(probe::without_keys()).await;
    if !has(&mixed, ErrorKind::CrossSlot) && !probe::is_routed_by_key(&without_keys) {
        section.note("topology", "one server");
        return Ok(());
    }
    section.note(
        "topology",
        "one endpoint that routes by key, so each call has one client's counters",
    );
    if !keeps_tags_together(connection).await? {
        section.advise(
            Severity::Problem,
            "the counters of one client are sent to different servers",
            r#"have it route by what is in braces; in twemproxy, set hash_tag: "{}""#,
        );
    }
    Ok(())
}

/// Checks one shared counter in many calls whose first keys differ. A proxy that ignores hash tags
/// spreads those calls over its servers, and so admits more than one.
async fn keeps_tags_together(connection: &mut TestConnection<'_>) -> Result<bool, BoxError> {
    let config = connection.config;
    let tag = connection.tag.clone();
    let calls = |operation| {
        let job = |sample| {
            probe::job(config, &tag, &[&format!("probe-{sample}"), "probe-shared"], operation)
        };
        Vec::from_iter((0..SAMPLES).map(|sample| vec![job(sample)]))
    };
    let replies = connection.run_all(calls(Operation::Check(1))).await?;
    connection.run_all(calls(Operation::Reset)).await?;
    let mut admitted = 0;
    for reply in replies {
        match reply {
            Err(error) if ErrorKind::of(&error) == ErrorKind::CrossSlot => return Ok(false),
            reply => admitted += usize::from(reply?),
        }
    }
    Ok(admitted == 1)
}
