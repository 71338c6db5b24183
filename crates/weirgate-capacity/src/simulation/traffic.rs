//! Simulated clients and pages. Times are in seconds.

use std::ops::Range;

use fastrand::Rng;

/// How the time that pages take is spread around its mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// Within 2%.
    Even,
    Exponential,
    LogNormal,
    /// 85% are a hundred times as fast as the rest.
    TwoKinds,
    /// Pareto's, with the shape 1.5, up to 40 times the mean.
    HeavyTail,
}

impl Spread {
    pub const ALL: [Self; 5] =
        [Self::Even, Self::Exponential, Self::LogNormal, Self::TwoKinds, Self::HeavyTail];

    /// A value with the mean 1.
    pub fn draw(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Even => 0.98 + 0.04 * rng.f64(),
            Self::Exponential => exponential(rng),
            Self::LogNormal => {
                let angle = std::f64::consts::TAU * rng.f64();
                ((2.0 * exponential(rng)).sqrt() * angle.cos() - 0.5).exp()
            }
            Self::TwoKinds => (if rng.f64() < 0.85 { 1.0 } else { 100.0 }) / 15.85,
            Self::HeavyTail => ((1.0 - rng.f64()).powf(-1.0 / 1.5) / 2.8).min(40.0),
        }
    }
}

pub fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

/// When a group of clients sends.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// At random, this many a second, whatever becomes of them.
    Open(f64),
    /// On this many connections, each as soon as it has its last response.
    Closed(usize),
    /// This many at once, with this time between.
    Bursts(usize, f64),
}

/// A group of clients that behave alike.
#[derive(Clone, Debug)]
pub struct Source {
    /// How many addresses it uses, in turn.
    pub clients: u64,
    pub weight: f64,
    pub pace: Pace,
    pub during: Range<f64>,
    /// The mean time that a request keeps a worker.
    pub work: f64,
    /// The mean time that it takes without a worker, as a long poll does.
    pub idle: f64,
    pub spread: Spread,
    /// The share of its requests that get an error, whatever the load.
    pub errors: f64,
}

impl Source {
    pub const EVER_NEW: u64 = 1 << 40;

    pub fn new(clients: u64, pace: Pace, work: f64, spread: Spread) -> Self {
        let during = 0.0..f64::INFINITY;
        Self { clients, weight: 1.0, pace, during, work, idle: 0.0, spread, errors: 0.0 }
    }

    pub fn during(self, during: Range<f64>) -> Self {
        Self { during, ..self }
    }
}
