//! What one rule did, and what its clients asked of it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use weirgate::{Algorithm, Key, Limiter, MemoryStore, Quota, Reason, Standing};

use super::log::Record;
use super::refusals::Refusals;
use super::roster::Roster;
use super::stage::Answer;
use super::timeline::Counts;
use crate::rules::{Limit, Match, Request};
use crate::top::Top;

const EXACT_PATHS: usize = 10_000;

pub struct Tally {
    pub requests: u64,
    pub refused: u64,
    pub bans: Arc<AtomicU64>,
    /// Those of the refused that were of a banned key.
    pub banned: u64,
    /// By their numbers.
    pub clients: Vec<Use>,
    /// For each quota, the most that each client asked for within one period.
    pub peaks: Vec<Vec<u64>>,
    pub refusals: Refusals,
    pub refused_paths: Top<Vec<u8>>,
    pub over_time: Counts,
    roster: Roster,
    /// For each quota, a limiter with no limit to speak of, which shows what clients ask for.
    gauges: Vec<Limiter>,
}

/// One client's use of one rule.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub requests: u64,
    pub refused: u64,
    /// In seconds since 1970.
    pub first_refused: u64,
    pub has_had_tier: bool,
}

impl Tally {
    /// It can list `listed` refused clients.
    pub fn new(limit: &Limit, listed: usize) -> Self {
        Self {
            requests: 0,
            refused: 0,
            bans: Arc::default(),
            banned: 0,
            clients: Vec::new(),
            peaks: vec![Vec::new(); limit.quotas.len()],
            refusals: Refusals::new(listed),
            refused_paths: Top::new(EXACT_PATHS),
            over_time: Counts::default(),
            roster: Roster::default(),
            gauges: Vec::new(),
        }
    }

    /// From now on, what clients ask for is counted in `store`.
    pub fn gauge_in(&mut self, store: &MemoryStore, name: &str, limit: &Limit) {
        let gauge = |quota: &Quota| {
            let most = (quota.period().as_micros() as u64 * 1000).min(1_000_000_000_000);
            let window = match quota.algorithm() {
                Algorithm::FixedWindow => Algorithm::FixedWindow,
                _ => Algorithm::SlidingWindow,
            };
            let boundless = quota.with_limit(most).unwrap_or(*quota).with_algorithm(window);
            Limiter::new(name, boundless).with_store(store.clone())
        };
        self.gauges = limit.quotas.iter().map(gauge).collect();
    }

    /// Returns the client's number.
    pub fn add(
        &mut self,
        found: &Match<'_>,
        refusal: Option<&Standing>,
        request: &Request<'_, Record>,
    ) -> usize {
        let record = request.head;
        let key = found.counter();
        let number = self.roster.number(&key);
        if number == self.clients.len() {
            self.clients.push(Use::default());
            self.peaks.iter_mut().for_each(|peaks| peaks.push(0));
        }
        let second = record.time / 1_000_000;
        let client = &mut self.clients[number];
        self.requests += 1;
        client.requests += 1;
        client.has_had_tier |= found.tier.is_some();
        self.over_time.add(second, refusal.is_some());
        if let Some(standing) = refusal {
            if client.refused == 0 || second < client.first_refused {
                client.first_refused = second;
            }
            client.refused += 1;
            self.refused += 1;
            self.banned += u64::from(standing.reason() == Reason::Banned);
            self.refused_paths.add(request.target.raw_path().into());
            self.refusals.add(number, found, request, &self.clients);
        }
        self.gauge(number, key, found, Answer { status: record.status, bytes: record.bytes });
        number
    }

    fn gauge(&mut self, number: usize, key: Key, found: &Match<'_>, answer: Answer) {
        let counts = answer.counts_for(&found.rule.limit);
        for (gauge, peaks) in self.gauges.iter().zip(&mut self.peaks) {
            let (level, uncharged) = match answer.cost(found) {
                // A request that is refunded later still needs room for its cost.
                _ if !counts => (gauge.peek(key).wait(), found.cost()),
                1 => (gauge.check(key).wait(), 0),
                cost => (gauge.charge(key).cost(cost).check().wait(), 0),
            };
            peaks[number] = peaks[number].max(level.limit() - level.remaining() + uncharged);
        }
    }

    /// Frees what only further requests would need.
    pub fn close(&mut self) {
        self.roster = Roster::default();
        self.gauges.clear();
    }
}
