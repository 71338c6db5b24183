//! The statistics of one rule that has a limit.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ahash::AHashMap;
use weirgate::{MemoryStore, Quota};
use weirgate_rules::rules::{Limit, Match, Request};

use super::capacity::CapacityTally;
use super::client_name;
use super::gauge::{Demand, Gauge};
use super::log::Record;
use super::replay_store::LoggedResponse;
use super::timeline::Outcome;
use super::traffic::Traffic;

pub struct Tally {
    pub traffic: Traffic,
    pub bans: Arc<AtomicU64>,
    /// How many of the refused requests had a banned key.
    pub banned: u64,
    /// How many requests no rule refused, although this one would have outside shadow mode.
    pub refused_only_in_shadow: u64,
    /// One for each of the rule's own quotas. They measure the clients that have no tier.
    pub gauges: Vec<Gauge>,
    pub capacity: CapacityTally,
    /// By the tier's index.
    tiers: AHashMap<usize, TierGauges>,
}

/// A tier numbers its clients apart, so that its gauges take no room for all the others.
struct TierGauges {
    numbers: AHashMap<usize, usize>,
    gauges: Vec<Gauge>,
}

pub fn gauges_of(quotas: &[Quota]) -> Vec<Gauge> {
    quotas.iter().copied().filter(|it| !it.is_unlimited()).map(Gauge::new).collect()
}

impl Tally {
    /// `listed` is how many refused clients the report will list.
    pub fn new(limit: &Limit, listed: usize) -> Self {
        Self {
            traffic: Traffic::new(listed),
            bans: Arc::default(),
            banned: 0,
            refused_only_in_shadow: 0,
            gauges: gauges_of(&limit.quotas),
            capacity: CapacityTally::default(),
            tiers: AHashMap::new(),
        }
    }

    /// Forgets what is in the gauges' windows. They count fixed windows in `store`.
    pub fn restart(&mut self, name: &str, store: &MemoryStore) {
        self.gauges.iter_mut().for_each(|gauge| gauge.restart(name, store));
        self.tiers.clear();
    }

    /// Counts one request, and returns its client's number. `tier` is the index of the match's.
    pub fn add(
        &mut self,
        (found, tier): (&Match<'_>, Option<usize>),
        outcome: Outcome,
        request: &Request<'_, Record>,
        store: &MemoryStore,
    ) -> usize {
        let (record, key) = (request.head, found.counter());
        let number =
            self.traffic.add(&key, request, outcome, || client_name::of_match(found, request));
        let (gauges, client) = match tier.zip(found.tier) {
            None => (&mut self.gauges, number),
            Some((at, tier)) => {
                let TierGauges { numbers, gauges } = self.tiers.entry(at).or_insert_with(|| {
                    let mut gauges = gauges_of(&tier.quotas);
                    let name = format!("{}#{at}", found.rule.limiter.name());
                    gauges.iter_mut().for_each(|gauge| gauge.restart(&name, store));
                    TierGauges { numbers: AHashMap::new(), gauges }
                });
                let next = numbers.len();
                (gauges, *numbers.entry(number).or_insert(next))
            }
        };
        let response = LoggedResponse { status: record.status, bytes: record.bytes };
        let counts = response.counts_for(&found.rule.limit);
        let stats = &mut self.traffic.clients[number];
        stats.has_had_tier |= tier.is_some();
        stats.may_reset |= found.may_reset;
        for gauge in gauges {
            let units = match gauge.quota.is_money() {
                true => found.price().unwrap_or_default().nanos(),
                false if counts => response.cost(found),
                false => found.cost(),
            };
            let (counted, refunded) = if counts { (units, 0) } else { (0, units) };
            let demand = Demand { client, time: record.time, counted, refunded };
            stats.load = stats.load.max(gauge.add(&key, demand));
        }
        number
    }
}
