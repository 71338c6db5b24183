//! Follows the concurrency at which throughput stops growing: the knee.
//!
//! The limit alternates between just below the knee and a little above it. Past the knee, latency grows in
//! step with concurrency: its elasticity is 1. Before the knee it is 0. Both sides are measured anew all the
//! time, so there is no baseline to drift.
//!
//! The phases follow the Unix time. Instances that share an upstream then probe together, where each would
//! otherwise take what it wins from the others for spare capacity.

use super::cohort::Cohort;
use super::in_flight::Flight;
use crate::decay::{Average, decay, micros, seconds};

/// The limits of the two phases, as multiples of the knee.
const LOW: f64 = 0.95;
const HIGH: f64 = 1.42;
/// The elasticity that those limits give when the knee is right.
const TARGET: f64 = 0.9;
/// A phase lasts a power of two of microseconds: at least this many, and at least `TURNS` latencies.
const MIN_PHASE: u64 = 1 << 17;
const TURNS: f64 = 2.0;
/// A phase is also long enough for about this many requests.
const WANTED_SAMPLES: f64 = 12.0;
const MIN_SAMPLES: usize = 3;
/// How many responses the first guess at the latency counts for.
const PRIOR: f64 = 8.0;

#[derive(Debug)]
pub struct Search {
    pub knee: f64,
    is_high: bool,
    ends: u64,
    epoch: u64,
    /// The requests of the last three phases, oldest first. The two older ones have had time to finish.
    cohorts: [Cohort; 3],
    /// The mean latency is their ratio, by Little's law.
    request_seconds: f64,
    responses: f64,
    /// Of the requests in flight, in seconds.
    mean_age: f64,
    observed: u64,
    is_draining: bool,
    /// The squared coefficient of variation of the latency.
    noise: Average,
    /// How much the quantiles disagree about the elasticity, squared.
    scatter: Average,
    /// The latency without a backlog, as far as it is known. It only speeds up a descent.
    pub baseline: f64,
    /// By how much the elasticity of the mean exceeds that of the typical request.
    bias: f64,
    /// The recent evidence that the knee is higher, in standard deviations.
    trend: f64,
    /// The same for whether the upstream is saturated at all.
    pub saturation: f64,
}

impl Search {
    /// `latency` is a guess at the one without a backlog, in seconds.
    pub fn new(knee: f64, latency: f64, epoch: u64, now: u64) -> Self {
        let mut search = Self {
            knee: knee.max(1.0),
            is_high: true,
            ends: now,
            epoch,
            cohorts: Default::default(),
            request_seconds: PRIOR * latency,
            responses: PRIOR,
            mean_age: latency / 2.0,
            observed: now,
            is_draining: false,
            noise: Average::default(),
            scatter: Average::default(),
            baseline: latency,
            bias: 0.0,
            trend: 0.0,
            saturation: 0.0,
        };
        search.advance(now);
        search
    }

    pub fn limit(&self) -> usize {
        if self.is_high { self.high() } else { self.low() }
    }

    fn low(&self) -> usize {
        (LOW * self.knee).round().max(1.0) as usize
    }

    pub fn high(&self) -> usize {
        (self.low() + 1).max((HIGH * self.knee).round() as usize)
    }

    /// In seconds.
    pub fn latency(&self) -> f64 {
        self.request_seconds / self.responses
    }

    pub fn observe(&mut self, concurrency: usize, mean_age: f64, now: u64) {
        let elapsed = now - std::mem::replace(&mut self.observed, now);
        // What is left of a backlog says nothing about the limit.
        self.is_draining = concurrency > 2 * self.high() + 4;
        if self.is_draining {
            return;
        }
        let left = decay(elapsed, 2.0 * seconds(self.phase_length()));
        self.request_seconds = self.request_seconds * left + concurrency as f64 * seconds(elapsed);
        self.responses = (self.responses * left).max(1.0);
        self.mean_age += (1.0 - left) * (mean_age - self.mean_age);
    }

    pub fn phase_length(&self) -> u64 {
        let turns = TURNS.max(WANTED_SAMPLES / self.knee);
        // Slots are mostly held by the slow requests, which take this long to leave.
        let holding = 2.0 * self.mean_age;
        micros((turns * self.latency()).max(holding)).max(MIN_PHASE).next_power_of_two()
    }

    pub fn raise(&mut self, concurrency: usize) {
        self.knee = (1.25 * self.knee + 0.5).max(concurrency as f64 / HIGH + 1.0);
    }

    pub fn start(&mut self, flight: Flight) {
        if flight.concurrency <= self.limit() + self.limit() / 8 + 1 {
            self.cohorts[2].start(flight);
        }
    }

    /// `concurrency` is that at the request's end.
    pub fn finish(&mut self, flight: Flight, latency: f64, concurrency: usize) {
        self.responses += f64::from(!self.is_draining);
        self.cohorts.iter_mut().for_each(|cohort| cohort.finish(flight, latency, concurrency));
    }

    pub fn advance(&mut self, now: u64) {
        if now < self.ends {
            return;
        }
        self.compare(now);
        self.cohorts.rotate_left(1);
        self.cohorts[2] = Cohort::default();
        let (length, unix) = (self.phase_length(), self.epoch + now);
        self.is_high = (unix / length) % 2 == 1;
        self.ends = now + (length - unix % length);
    }

    fn compare(&mut self, now: u64) {
        // Both are cut off alike. If concurrency does not matter, they are then two draws from one lot.
        let cutoff = seconds(now - self.cohorts[1].last_start());
        let [one, other] = [0, 1].map(|at| self.cohorts[at].latencies(cutoff));
        let concurrencies = [0, 1].map(|at| self.cohorts[at].concurrency());
        let spread = (concurrencies[0] / concurrencies[1]).ln();
        if one.len().min(other.len()) < MIN_SAMPLES || spread.abs() < 0.12 {
            return;
        }
        // The mean is what throughput follows, but a few slow pages make it noisy. The typical request is
        // steady, and may be off. So the first slowly corrects the second.
        let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
        // The time of those that were cut off goes to the others.
        let full_mean = |all: &[f64]| {
            all.iter().sum::<f64>() / all.partition_point(|&latency| latency < cutoff).max(1) as f64
        };
        let of_mean = (full_mean(&one) / full_mean(&other)).ln() / spread;
        let scale = (1.0 / one.len() as f64 + 1.0 / other.len() as f64) / (spread * spread);
        let square = one.iter().map(|latency| latency * latency).sum::<f64>() / one.len() as f64;
        self.noise.add(square / mean(&one).powi(2) - 1.0, 8);
        let noise = self.noise.value.max(0.01);
        let shift = Shift::between(&one, &other);
        let (by_ratio, by_difference) =
            (shift.ratio.ln() / spread, shift.difference / self.latency() / spread);
        // A ratio far above the spread comes from a wait that all share, which matters less to the slow.
        self.scatter.add((shift.scatter / spread).powi(2), 3);
        let variance = (noise.min(1.0) * scale).min(8.0 * self.scatter.value) + 0.05;
        let typical = match by_ratio > 1.0 + 2.0 * variance.sqrt() {
            true => by_difference.clamp(0.3, 1.6),
            false => by_ratio.clamp(-0.75, 2.0),
        };
        let surprise = (of_mean - typical - self.bias).clamp(-1.5, 1.5);
        self.bias += surprise * 0.02 / (0.15 + noise * scale);
        let trust = 0.05 / (0.05 + noise * scale);
        let elasticity = trust * of_mean.clamp(-0.75, 2.0) + (1.0 - trust) * (typical + self.bias);

        // Far past the knee, the elasticity is only a little over the target. The latency says how far.
        if self.saturation < -2.0 {
            self.baseline = self.latency();
        }
        self.baseline += 0.2 * (self.latency() - self.baseline).min(0.0);
        let inflation = self.latency() / self.baseline / HIGH;
        let error = (TARGET / inflation.max(1.0)).max(0.45) - elasticity;

        self.saturation = 0.8 * self.saturation + (elasticity - 0.4) / variance.sqrt();
        self.trend = 0.8 * self.trend + error / variance.sqrt();
        let is_clear =
            self.trend.abs() > 4.0 && self.trend * error > 0.0 && (error > 0.3 || inflation > 1.0);
        let gain = if is_clear { 0.5 } else { 0.25 } / (0.8 + variance / 0.25);
        let reached = concurrencies[0].max(concurrencies[1]);
        self.knee = (self.knee * (gain * error).clamp(-0.25, 0.5).exp()).clamp(1.0, 2.0 * reached);
    }
}

/// How one sample's deciles lie against another's.
struct Shift {
    /// The median of their ratios.
    ratio: f64,
    /// The median of their differences.
    difference: f64,
    /// The range of the logarithms of the middle five ratios.
    scatter: f64,
}

impl Shift {
    fn between(one: &[f64], other: &[f64]) -> Self {
        let decile = |sorted: &[f64], at: usize| {
            let place = (sorted.len() - 1) as f64 * (at + 1) as f64 / 10.0;
            let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
            below * (above / below).powf(place.fract())
        };
        let sorted = |compare: fn(f64, f64) -> f64| {
            let mut all: [f64; 9] =
                std::array::from_fn(|at| compare(decile(one, at), decile(other, at)));
            all.sort_unstable_by(f64::total_cmp);
            all
        };
        let ratios = sorted(|one, other| one / other);
        let difference = sorted(|one, other| one - other)[4];
        Self { ratio: ratios[4], difference, scatter: (ratios[6] / ratios[2]).ln() }
    }
}
