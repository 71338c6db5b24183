//! Requests that started under one limit.
//!
//! They are chosen by when they start. Those that end in some period would be a biased sample: the slow ones
//! after a limit falls, and the fast ones after it rises.

use super::in_flight::Flight;

const MAX_MEMBERS: usize = 1024;

#[derive(Debug)]
struct Member {
    flight: Flight,
    /// In seconds.
    latency: Option<f64>,
    /// The mean of the concurrency at its start and at its end.
    concurrency: f64,
}

#[derive(Debug, Default)]
pub struct Cohort(Vec<Member>);

impl Cohort {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn start(&mut self, flight: Flight) {
        if self.0.len() < MAX_MEMBERS {
            self.0.push(Member { flight, latency: None, concurrency: flight.concurrency as f64 });
        }
    }

    pub fn finish(&mut self, flight: Flight, latency: f64, concurrency: usize) {
        let found = self.0.binary_search_by_key(&flight.number, |member| member.flight.number);
        let Ok(at) = found else { return };
        self.0[at].latency = Some(latency.max(1e-6));
        self.0[at].concurrency = (flight.concurrency + concurrency) as f64 / 2.0;
    }

    pub fn unfinished(&self) -> usize {
        self.0.iter().filter(|member| member.latency.is_none()).count()
    }

    pub fn last_start(&self) -> u64 {
        self.0.last().map_or(0, |member| member.flight.started)
    }

    pub fn concurrency(&self) -> f64 {
        self.0.iter().map(|member| member.concurrency).sum::<f64>() / self.0.len() as f64
    }

    /// In ascending order. Those that are longer than `cutoff` seconds, or not known yet, count as that.
    pub fn latencies(&self, cutoff: f64) -> Vec<f64> {
        let cut = |member: &Member| member.latency.unwrap_or(cutoff).min(cutoff).max(1e-6);
        let mut latencies = Vec::from_iter(self.0.iter().map(cut));
        latencies.sort_unstable_by(f64::total_cmp);
        latencies
    }
}
