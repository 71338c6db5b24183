//! Testing a deployment, to report what must change before limits hold.

mod info;
mod permissions;
mod server;
mod test_connection;

use std::fmt;

use futures_util::future::join_all;

use super::config::Config;
use super::slots::SLOTS;
use super::url::Topology;
use super::{discovery, error};
use crate::store::remote::{
    Address, BoxError, Diagnosis, Layout, Section, Severity, Shard, UNSERVED,
};

/// Adds an error, with its likely fix.
fn report_error(section: &mut Section, severity: Severity, cause: impl fmt::Display) {
    let cause = cause.to_string();
    section.add(severity, &cause, error::likely_fix(&cause));
}

pub(super) async fn diagnose(config: &Config) -> Diagnosis {
    let url = &config.connector.url;
    let mut store = Section::new(format_args!("store {url}"));
    if config.connector.skips_verification() {
        store.advise(
            Severity::Warning,
            "the certificate is not verified, so the connection is open to interception",
            "trust the server's certificate with --store-ca, if you can get it",
        );
    }
    let mut sections = if url.topology == Topology::Single {
        server::check_primary(config, &Shard::whole(url.addresses[0].clone()), &mut store).await;
        Vec::new()
    } else {
        let layout = find_layout(config, &mut store).await;
        check_nodes(config, &layout).await
    };
    sections.insert(0, store);
    sections.iter_mut().for_each(|section| section.redact(|text| url.redact(text)));
    Diagnosis(sections)
}

/// Queries each server in the URL. The layout is empty if none of them knows it.
async fn find_layout(config: &Config, store: &mut Section) -> Layout {
    let connector = &config.connector;
    let seeds = &connector.url.addresses;
    let query_seed = async |seed: &Address| -> Result<Layout, BoxError> {
        let mut stream = connector.open(seed, discovery::login(connector), &|| ()).await?;
        discovery::query(connector, seed, &mut stream).await
    };
    let replies = join_all(seeds.iter().map(query_seed)).await;
    let layout = replies.iter().flatten().next().cloned().unwrap_or_default();
    let reachable = replies.iter().flatten().count();
    let severity = if layout.is_empty() { Severity::Problem } else { Severity::Warning };
    for (seed, reply) in seeds.iter().zip(replies) {
        if let Err(error) = reply {
            report_error(store, severity, format_args!("{seed}: {error}"));
        }
    }
    if layout.is_empty() {
        return layout;
    }
    if config.is_cluster() {
        let primaries = distinct(layout.iter().map(|shard| &shard.primary)).len();
        let replicas = distinct(layout.iter().flat_map(|shard| &shard.replicas)).len();
        store.note(
            "topology",
            format_args!("Cluster; primaries: {primaries}, replicas: {replicas}"),
        );
        if layout.iter().map(|shard| shard.slots.len()).sum::<usize>() < usize::from(SLOTS) {
            report_error(store, Severity::Problem, UNSERVED);
        }
    } else {
        let all = seeds.len();
        store.note(
            "topology",
            format_args!("Sentinel; sentinels that answer: {reachable} of {all}"),
        );
    }
    layout
}

async fn check_nodes(config: &Config, layout: &[Shard]) -> Vec<Section> {
    let primaries = distinct(layout.iter().map(|shard| &shard.primary));
    let shards =
        primaries.iter().filter_map(|&one| layout.iter().find(|shard| shard.primary == *one));
    let primaries = join_all(shards.map(async |shard| {
        let mut section = Section::new(format_args!("primary {}", shard.primary));
        server::check_primary(config, shard, &mut section).await;
        section
    }));
    let replicas = distinct(layout.iter().flat_map(|shard| &shard.replicas));
    let replicas = join_all(replicas.into_iter().map(async |address| {
        let mut section = Section::new(format_args!("replica {address}"));
        server::check_replica(config, address, &mut section).await;
        section
    }));
    let (mut sections, replicas) = futures_util::future::join(primaries, replicas).await;
    sections.extend(replicas);
    sections
}

fn distinct<'a>(addresses: impl Iterator<Item = &'a Address>) -> Vec<&'a Address> {
    let mut addresses: Vec<_> = addresses.collect();
    addresses.sort();
    addresses.dedup();
    addresses
}
