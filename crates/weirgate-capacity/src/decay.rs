//! Sums that forget.

pub const SECOND: u64 = 1_000_000;

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

pub fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

/// What is left of 1 after `elapsed` microseconds, with a time constant of `memory` seconds.
pub fn decay(elapsed: u64, memory: f64) -> f64 {
    let spans = seconds(elapsed) / memory;
    // Most steps of a busy queue are so short that the series is as good, and far quicker.
    if spans < 0.01 { 1.0 - spans * (1.0 - spans * (0.5 - spans / 6.0)) } else { (-spans).exp() }
}

/// An exponentially decaying sum. Divided by its time constant, it is a recent rate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decaying {
    value: f64,
    at: u64,
    /// What is added each second, such as the number of slots that are held.
    inflow: f64,
}

impl Decaying {
    pub fn get(&self, now: u64, memory: f64) -> f64 {
        if now <= self.at {
            return self.value;
        }
        let left = decay(now - self.at, memory);
        self.value * left + self.inflow * memory * (1.0 - left)
    }

    /// Adds `amount` now, and `inflow` each second from now on. Either may be negative.
    pub fn add(&mut self, amount: f64, inflow: f64, now: u64, memory: f64) {
        self.value = (self.get(now, memory) + amount).max(0.0);
        self.inflow = (self.inflow + inflow).max(0.0);
        self.at = self.at.max(now);
    }

    pub fn raise_to(&mut self, value: f64, now: u64, memory: f64) {
        (self.value, self.at) = (self.get(now, memory).max(value), self.at.max(now));
    }

    /// Changes the time constant, and keeps the rate.
    pub fn rescale(&mut self, old: f64, new: f64, now: u64) {
        (self.value, self.at) = (self.get(now, old) * new / old, self.at.max(now));
    }

    pub fn has_inflow(&self) -> bool {
        self.inflow > 0.0
    }
}

/// A moving average of about the last `span` values. Until it has that many, it is their plain mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    pub value: f64,
    pub count: u32,
}

impl Average {
    pub fn add(&mut self, value: f64, span: u32) {
        self.count = (self.count + 1).min(span);
        self.value += (value - self.value) / f64::from(self.count);
    }

    pub fn get(&self) -> Option<f64> {
        (self.count > 0).then_some(self.value)
    }
}

/// Follows a quantile of positive values, in small steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantile(Average);

impl Quantile {
    /// `share` says which quantile, from 0 to 1.
    pub fn add(&mut self, value: f64, share: f64) {
        let Average { value: known, count } = &mut self.0;
        *count = (*count + 1).min(40);
        let step = 4.0 / f64::from(*count);
        *known = match value.max(1e-6) {
            value if *count == 1 => value,
            value if value > *known => value.min(*known * (1.0 + step * share)),
            value => value.max(*known / (1.0 + step * (1.0 - share))),
        };
    }

    /// 0 before the first value.
    pub fn get(&self) -> f64 {
        self.0.value
    }
}
