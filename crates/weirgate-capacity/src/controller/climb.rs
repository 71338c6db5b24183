//! Notices a backlog that keeps growing, however slowly.
//!
//! In a backlog even the fastest requests wait. A shift to slower pages can raise their latency once, but not
//! again and again.

use super::in_flight::Flight;
use crate::decay::Average;

const WINDOW: u32 = 6;
const STEP: f64 = 1.4;
const STEPS: u32 = 3;
const MIN_RISE: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default)]
struct Level {
    log_latency: f64,
    concurrency: f64,
}

#[derive(Debug, Default)]
pub struct Climb {
    /// The latest request that has had its response.
    front: u64,
    front_latency: Average,
    front_concurrency: f64,
    window: Level,
    count: u32,
    /// After the last step up.
    level: Option<Level>,
    steps: u32,
    /// The concurrency after the first step.
    foot: f64,
    /// Before the first step.
    base: Level,
}

impl Climb {
    /// Only responses that no later request has overtaken count. They are the fastest of their time.
    pub fn add(&mut self, flight: Flight, latency: f64) {
        if flight.number < self.front {
            return;
        }
        self.front = flight.number;
        self.front_latency.add(latency, 3);
        self.front_concurrency = flight.concurrency as f64;
        self.window.log_latency += latency.max(1e-6).ln() / f64::from(WINDOW);
        self.window.concurrency += flight.concurrency as f64 / f64::from(WINDOW);
        self.count = (self.count + 1) % WINDOW;
        if self.count > 0 {
            return;
        }
        let now = std::mem::take(&mut self.window);
        let last = *self.level.get_or_insert(now);
        let rise = now.log_latency - last.log_latency;
        if rise >= STEP.ln() && now.concurrency >= 1.25 * last.concurrency {
            self.steps += 1;
            if self.steps == 1 {
                (self.base, self.foot) = (last, now.concurrency);
            }
        } else if rise < -STEP.ln() || now.concurrency < last.concurrency / STEP {
            self.steps = 0;
        } else {
            return;
        }
        self.level = Some(now);
    }

    /// Whether the latest responses could have waited behind all that were in flight. Most of those are long
    /// polls or the like, if not.
    pub fn is_backlog_possible(&self, throughput: f64, usual_concurrency: f64) -> bool {
        self.front_latency.value * throughput >= 0.03 * (self.front_concurrency - usual_concurrency)
    }

    pub fn is_steep(&self) -> bool {
        self.steps >= 2 * STEPS
    }

    /// If the backlog has kept growing, a concurrency from when it began to.
    pub fn foot(&self) -> Option<f64> {
        let level = self.level?;
        let rise = level.log_latency - self.base.log_latency;
        // Long polls raise the concurrency by far more than chance raises the latency.
        let is_in_step = rise >= (0.6 * (level.concurrency / self.foot).ln()).max(MIN_RISE.ln());
        (self.steps >= STEPS && is_in_step).then_some(self.foot)
    }
}
