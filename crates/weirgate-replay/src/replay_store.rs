//! Rules at work in a memory store, on the log's clock.

use std::time::Duration;

use weirgate::http::Settlement;
use weirgate::{Decision, Limiter, ManualClock, MemoryStore, Pending, Permit};
use weirgate_rules::cost::Source;
use weirgate_rules::rules::{Limit, Match, Matches};

/// A sweep visits every key, so it waits for as many requests, which keeps the time linear.
const MIN_BETWEEN_SWEEPS: usize = 50_000;

/// A store whose time is set from outside, and never goes back.
pub struct ReplayStore {
    pub store: MemoryStore,
    clock: ManualClock,
    time: u64,
    until_sweep: usize,
}

/// What the log says of the response to a request.
#[derive(Clone, Copy)]
pub struct LoggedResponse {
    pub status: Option<u16>,
    pub bytes: Option<u64>,
}

impl ReplayStore {
    pub fn new(max_keys: usize) -> Self {
        let clock = ManualClock::new();
        let store = MemoryStore::builder().clock(clock.clone()).cleanup_interval(None);
        Self { store: store.max_keys(max_keys).build(), clock, time: 0, until_sweep: 0 }
    }

    /// `on_ban` is called for each ban that it starts.
    pub fn limiter(
        &self,
        name: &str,
        limit: &Limit,
        on_ban: impl Fn() + Send + Sync + 'static,
    ) -> Limiter {
        let limiter = limit.limiter(name).with_store(self.store.clone());
        if limit.bans.is_empty() {
            return limiter;
        }
        limiter.with_bans(limit.ban_policy().on_ban(move |_| on_ban()))
    }

    /// For each request, with its time in microseconds.
    pub fn advance(&mut self, time: u64) {
        self.until_sweep = self.until_sweep.saturating_sub(1);
        if time == self.time {
            return;
        }
        self.time = time;
        self.clock.set(Duration::from_micros(time));
        if self.until_sweep == 0 {
            self.store.cleanup();
            self.until_sweep = self.store.keys().max(MIN_BETWEEN_SWEEPS);
        }
    }
}

impl LoggedResponse {
    /// Charges the request, and settles it at once. `None` if it matches no rule.
    pub fn charge(self, matches: &Matches<'_>) -> Option<Decision> {
        // A replay has no concurrency limits, so only a settlement needs a permit.
        if !matches.need_settlement() {
            return Some(matches.check()?.wait());
        }
        Some(match matches.acquire()?.wait() {
            Ok(permit) => {
                self.settle(&permit, matches);
                permit.decision().clone()
            }
            Err(refusal) => refusal.decision().clone(),
        })
    }

    pub fn counts_for(self, limit: &Limit) -> bool {
        self.status.is_none_or(|status| limit.counts(status))
    }

    /// What the request costs in the end, if it counts.
    pub fn cost(self, found: &Match<'_>) -> u64 {
        match (&found.rule.limit.cost_source, self.bytes, self.status) {
            (Some(Source::Bytes), Some(bytes), _) => bytes,
            (Some(Source::Llm), _, Some(400..)) => 0,
            _ => found.cost(),
        }
    }

    /// 0 for a request that does not count.
    pub fn final_cost(self, found: &Match<'_>) -> u64 {
        if self.counts_for(&found.rule.limit) { self.cost(found) } else { 0 }
    }

    fn settle(self, permit: &Permit, matches: &Matches<'_>) {
        for found in matches.metered().filter(|found| self.counts_for(&found.rule.limit)) {
            let settlement = Settlement::Cost(self.cost(found));
            permit.settle_each(|name| (name == found.rule.limiter.name()).then_some(settlement));
        }
        if let Some(status) = self.status {
            matches.settle_by_status(permit, status);
            drop(matches.reset_by_status(status).map(Pending::wait));
        }
    }
}
