//! The first estimate of a capacity, by Little's law.
//!
//! While a backlog drains, the upstream shows its full throughput. That, times the latency without a backlog,
//! is its capacity. So the limit falls in large steps, until the latency no longer falls with it.

use super::cohort::Cohort;
use super::in_flight::Flight;
use super::overload::Signs;
use crate::decay::seconds;

const STEP: f64 = 2.5;
const MIN_COHORT: usize = 8;
const MAX_COHORT: usize = 64;

#[derive(Debug)]
pub struct Descent {
    pub limit: usize,
    guess: f64,
    began: u64,
    responses: u32,
    /// The responses a second, up to when the upstream was last known to be saturated.
    throughput: Option<f64>,
    cohort: Cohort,
    /// In seconds.
    usual_latency: Option<f64>,
}

impl Descent {
    /// `guess` is rather too high.
    pub fn new(guess: f64, signs: Signs, usual_latency: Option<f64>, now: u64) -> Self {
        let (cohort, throughput) = (Cohort::default(), None);
        let mut descent =
            Self { limit: 1, guess, began: now, responses: 0, throughput, cohort, usual_latency };
        descent.aim(signs, now);
        descent
    }

    /// Chooses the first step, while the backlog drains.
    fn aim(&mut self, signs: Signs, now: u64) {
        let is_measured = self.responses as usize >= 2 * MIN_COHORT;
        let throughput = if is_measured { self.throughput_so_far(now) } else { signs.throughput };
        let limit = match self.usual_latency {
            Some(usual) if is_measured => {
                let least = throughput * usual;
                (1.2 * least).max(MIN_COHORT as f64).min(self.guess).max(least)
            }
            Some(_) => self.guess,
            None if is_measured && signs.throughput < throughput / 2.0 => signs.concurrency as f64,
            None => (self.guess / 50.0).max(self.guess.min(MIN_COHORT as f64)),
        };
        self.limit = limit.ceil().max(1.0) as usize;
    }

    fn wanted(&self) -> usize {
        (2 * self.limit).clamp(MIN_COHORT, MAX_COHORT)
    }

    fn throughput_so_far(&self, now: u64) -> f64 {
        f64::from(self.responses) / seconds(now - self.began).max(1e-3)
    }

    pub fn start(&mut self, flight: Flight) {
        if flight.concurrency <= self.limit && self.cohort.len() < self.wanted() {
            if self.throughput.is_none() && self.responses as usize >= self.wanted() {
                self.throughput = Some(self.throughput_so_far(flight.started));
            }
            self.cohort.start(flight);
        }
    }

    pub fn finish(&mut self, flight: Flight, latency: f64, concurrency: usize) {
        self.responses += 1;
        self.cohort.finish(flight, latency, concurrency);
    }

    /// The capacity and its latency in seconds, once they are known.
    pub fn advance(&mut self, signs: Signs, now: u64) -> Option<(f64, f64)> {
        let size = self.cohort.len();
        if size == 0 && self.throughput.is_none() {
            self.aim(signs, now);
        }
        if size < self.wanted() {
            return None;
        }
        let waited = seconds(now - self.cohort.last_start());
        let latencies = self.cohort.latencies(waited);
        let latency = latencies.iter().sum::<f64>() / size as f64;
        let unfinished = self.cohort.unfinished();
        let is_patient = 4 * unfinished > size || waited < 4.0 * latencies[size / 2];
        if unfinished > 0 && is_patient && waited < 30.0 * latencies[0] {
            return None;
        }
        // Slow requests may be missing from a small cohort, and they cannot hide among those in flight.
        let latency = latency.max(signs.mean_age.min(3.0 * latency) / 2.0);
        let limit = self.limit as f64;
        let so_far = self.throughput_so_far(now);
        // Nor can they hide from Little's law.
        let latency = latency.max(limit / signs.throughput.max(1e-3) / 1.5).min(latency * 8.0);
        let capacity = (self.throughput.unwrap_or(so_far) * latency).max(limit);
        let is_usual = self.usual_latency.is_some_and(|usual| latency <= 1.5 * usual);
        if capacity >= 1.5 * limit || is_usual || self.limit == 1 {
            return Some((capacity, latency.max(limit / signs.throughput.max(so_far) / 2.0)));
        }
        // Straight to what the usual latency suggests, if that is a smaller step.
        let suggested = self.usual_latency.map_or(0.0, |usual| limit * usual / latency);
        self.limit = (limit / STEP).max(suggested).round().max(1.0) as usize;
        self.throughput = Some(so_far.max(self.throughput.unwrap_or(0.0) * 0.9));
        self.cohort = Cohort::default();
        None
    }
}
