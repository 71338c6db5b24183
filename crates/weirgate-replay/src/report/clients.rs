//! The clients that a report lists.

use std::collections::BTreeMap;

use serde::Serialize;
use weirgate_rules::text::{moment, printable, printable_up_to};
use weirgate_rules::top::highest;

use crate::details::ClientDetails;
use crate::log::MAX_USER_AGENT;
use crate::timeline::{Axis, Timeline};
use crate::traffic::{ClientStats, Traffic};

const TOP_PATHS: usize = 5;

/// Whom a rule refused, where and when.
#[derive(Serialize)]
pub struct Refused {
    pub clients_affected: u64,
    pub top_clients: Vec<TopClient>,
    pub top_paths: Vec<TopPath>,
    pub timeline: Timeline,
}

#[derive(Serialize)]
pub struct TopClient {
    pub client: String,
    pub requests: u64,
    pub refused: u64,
    pub first_refused: String,
    pub last_refused: String,
    /// The paths of the client's refused requests.
    pub paths: Vec<TopPath>,
    /// The user agents of those requests, the most frequent first.
    pub user_agents: Vec<String>,
}

#[derive(Serialize)]
pub struct TopPath {
    pub path: String,
    pub refused: u64,
}

/// One of the busiest clients in a replay without a limit.
#[derive(Serialize)]
pub struct BusyClient {
    pub client: String,
    pub requests: u64,
    /// By the period, such as `1m`.
    pub peaks: BTreeMap<&'static str, u64>,
    /// Under the proposed limit.
    pub refused: u64,
    pub first_refused: Option<String>,
    pub last_refused: Option<String>,
    /// Of all its requests.
    pub paths: Vec<BusyPath>,
    pub user_agents: Vec<String>,
}

#[derive(Serialize)]
pub struct BusyPath {
    pub path: String,
    pub requests: u64,
}

impl Refused {
    pub fn new(traffic: &Traffic, axis: Axis, listed: usize) -> Self {
        let top = traffic.details.top(listed, |client| traffic.clients[client].refused).into_iter();
        let top_paths = highest(traffic.refused_paths.counts(), TOP_PATHS).into_iter();
        Self {
            clients_affected: traffic.clients_refused(),
            top_clients: top
                .map(|(client, details)| TopClient::new(&traffic.clients[client], details))
                .collect(),
            top_paths: top_paths
                .map(|(path, refused)| TopPath { path: shown(path), refused })
                .collect(),
            timeline: traffic.over_time.along(axis),
        }
    }
}

impl TopClient {
    fn new(stats: &ClientStats, details: &ClientDetails) -> Self {
        let paths =
            details.paths.highest().map(|(path, refused)| TopPath { path: shown(path), refused });
        Self {
            client: details.name(stats),
            requests: stats.requests,
            refused: stats.refused,
            first_refused: moment(stats.first_refused).to_string(),
            last_refused: moment(details.last).to_string(),
            paths: paths.collect(),
            user_agents: user_agents(details),
        }
    }

    pub fn when(&self) -> String {
        between(&self.first_refused, &self.last_refused)
    }

    /// How many refusals were not on the client's first `paths` paths.
    pub fn refused_elsewhere(&self, paths: usize) -> u64 {
        self.refused - self.paths.iter().take(paths).map(|path| path.refused).sum::<u64>()
    }
}

impl BusyClient {
    /// `hit` has how many of its requests are refused, and the first and last time.
    pub fn new(
        stats: &ClientStats,
        details: &ClientDetails,
        [minute, hour]: [u64; 2],
        hit: Option<(u64, [u64; 2])>,
    ) -> Self {
        let time = |at: usize| hit.map(|(_, times)| moment(times[at]).to_string());
        let paths = details
            .paths
            .highest()
            .map(|(path, requests)| BusyPath { path: shown(path), requests });
        Self {
            client: details.name(stats),
            requests: stats.requests,
            peaks: [("1m", minute), ("1h", hour)].into(),
            refused: hit.map_or(0, |(refused, _)| refused),
            first_refused: time(0),
            last_refused: time(1),
            paths: paths.collect(),
            user_agents: user_agents(details),
        }
    }

    pub fn when(&self) -> String {
        let both = self.first_refused.as_ref().zip(self.last_refused.as_ref());
        both.map(|(first, last)| between(first, last)).unwrap_or_default()
    }

    pub fn peak(&self, period: &str) -> u64 {
        self.peaks[period]
    }
}

fn shown(path: &[u8]) -> String {
    if path.is_empty() { "(no path)".into() } else { printable(path) }
}

fn user_agents(details: &ClientDetails) -> Vec<String> {
    details.agents.highest().map(|(agent, _)| printable_up_to(MAX_USER_AGENT, agent)).collect()
}

/// Such as `2026-03-05 10:00:00 to 10:02:30 UTC`.
fn between(first: &str, last: &str) -> String {
    let [first, last] = [first, last].map(|time| time.replace('T', " ").replace('Z', ""));
    match (first.split_once(' '), last.split_once(' ')) {
        _ if first == last => format!("{first} UTC"),
        (Some((day, _)), Some((last_day, time))) if day == last_day => {
            format!("{first} to {time} UTC")
        }
        _ => format!("{first} to {last} UTC"),
    }
}
