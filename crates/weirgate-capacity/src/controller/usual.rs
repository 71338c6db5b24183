//! What the traffic is like when there is no overload.

use crate::decay::{Average, Quantile, decay, seconds};

/// The time constant, in seconds.
pub const MEMORY: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usual {
    pub concurrency: f64,
    /// Requests a second.
    pub rate: f64,
    /// In seconds.
    latency: Average,
    median: Quantile,
    /// The least that the median has been, since it was last shown to be no backlog.
    best_median: Option<f64>,
    /// For how many seconds the traffic has been observed.
    observed: f64,
}

impl Usual {
    pub fn latency(&self) -> Option<f64> {
        (self.latency.count >= 8).then_some(self.latency.value)
    }

    pub fn median(&self) -> Option<f64> {
        self.latency().map(|_| self.median.get())
    }

    /// Whether a request that takes `latency` seconds is slower than most usual ones.
    pub fn is_late(&self, latency: f64) -> bool {
        latency > 1.5 * self.median.get() + 0.01
    }

    /// About half of the usual requests are.
    pub fn is_quick(&self, latency: f64) -> bool {
        self.latency().is_some() && latency <= 1.05 * self.median.get() + 0.002
    }

    /// Arrivals at random rarely bring the concurrency beyond this.
    pub fn peak(&self) -> f64 {
        self.concurrency + 3.0 * self.concurrency.sqrt() + 1.0
    }

    pub fn add_response(&mut self, latency: f64) {
        self.latency.add(latency, 128);
        self.median.add(latency, 0.5);
    }

    /// `arrivals` came in the last `elapsed` microseconds.
    pub fn observe(&mut self, concurrency: usize, arrivals: u32, elapsed: u64) {
        self.observed += seconds(elapsed);
        let weight = (1.0 - decay(elapsed, MEMORY)).max(seconds(elapsed) / self.observed);
        self.concurrency += weight * (concurrency as f64 - self.concurrency);
        self.rate += weight * (f64::from(arrivals) / seconds(elapsed) - self.rate);
        if self.latency.count >= 64 {
            let best = self.best_median.get_or_insert(f64::INFINITY);
            *best = best.min(self.median.get());
        }
    }

    /// Whether latency has crept far up, as it does when demand grows slowly.
    pub fn is_inflated(&self) -> bool {
        self.concurrency >= 4.0
            && self.best_median.is_some_and(|best| self.median.get() > 4.0 * best)
    }

    /// Takes the present latency for the upstream's own.
    pub fn accept_latency(&mut self) {
        self.best_median = None;
    }
}
