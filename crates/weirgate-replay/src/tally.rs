//! The statistics of one rule and its clients.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use weirgate::{QuotaStatus, Reason};
use weirgate_rules::rules::{Limit, Match, Request};
use weirgate_rules::top::Top;

use super::capacity::CapacityTally;
use super::client_index::ClientIndex;
use super::client_stats::ClientStats;
use super::gauge::{Demand, Gauge};
use super::log::Record;
use super::refusals::Refusals;
use super::replay_store::LoggedResponse;
use super::timeline::Counts;

const EXACT_PATHS: usize = 10_000;

pub struct Tally {
    pub requests: u64,
    pub refused: u64,
    pub bans: Arc<AtomicU64>,
    /// How many of the refused requests had a banned key.
    pub banned: u64,
    /// Indexed by client number.
    pub clients: Vec<ClientStats>,
    /// One for each quota.
    pub gauges: Vec<Gauge>,
    pub capacity: CapacityTally,
    pub refusals: Refusals,
    pub refused_paths: Top<Vec<u8>>,
    pub over_time: Counts,
    client_index: ClientIndex,
}

impl Tally {
    /// `listed` is how many refused clients the report will list.
    pub fn new(limit: &Limit, listed: usize) -> Self {
        Self {
            requests: 0,
            refused: 0,
            bans: Arc::default(),
            banned: 0,
            clients: Vec::new(),
            gauges: limit
                .quotas
                .iter()
                .copied()
                .filter(|it| !it.is_unlimited())
                .map(Gauge::new)
                .collect(),
            capacity: CapacityTally::default(),
            refusals: Refusals::new(listed),
            refused_paths: Top::new(EXACT_PATHS),
            over_time: Counts::default(),
            client_index: ClientIndex::default(),
        }
    }

    /// Counts one request, and returns its client's number.
    pub fn add(
        &mut self,
        found: &Match<'_>,
        refusal: Option<&QuotaStatus>,
        request: &Request<'_, Record>,
    ) -> usize {
        let record = request.head;
        let key = found.counter();
        let number = self.client_index.number(&key);
        if number == self.clients.len() {
            self.clients.push(ClientStats::default());
        }
        let second = record.time / 1_000_000;
        let client = &mut self.clients[number];
        self.requests += 1;
        client.requests += 1;
        client.has_had_tier |= found.tier.is_some();
        self.over_time.add(second, refusal.is_some());
        if let Some(quota_status) = refusal {
            if client.refused == 0 || second < client.first_refused {
                client.first_refused = second;
            }
            client.refused += 1;
            self.refused += 1;
            self.banned += u64::from(quota_status.reason() == Reason::Banned);
            self.refused_paths.add(request.target.shown_path().into());
            self.refusals.add(number, found, request, &self.clients);
        }
        let response = LoggedResponse { status: record.status, bytes: record.bytes };
        let (counted, refunded) = if response.counts_for(&found.rule.limit) {
            (response.cost(found), 0)
        } else {
            (0, found.cost())
        };
        let demand = Demand { client: number, time: record.time, counted, refunded };
        self.gauges.iter_mut().for_each(|gauge| gauge.add(&key, demand));
        number
    }

    /// Frees the memory that only further requests would need.
    pub fn close(&mut self) {
        self.client_index = ClientIndex::default();
    }
}
