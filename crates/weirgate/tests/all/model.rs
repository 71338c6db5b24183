//! Each algorithm in its plainest form, with no care for time or space.

use weirgate::Quota;

use crate::bed::{BUCKET, FIXED};

#[derive(Clone)]
pub struct Model {
    quota: Quota,
    /// Every admission's time and cost.
    pub admitted: Vec<(u64, u64)>,
}

impl Model {
    pub fn new(quota: Quota) -> Self {
        Self { quota, admitted: Vec::new() }
    }

    pub fn period(&self) -> u64 {
        self.quota.period().as_micros() as u64
    }

    pub fn remaining(&self, now: u64) -> u64 {
        let (limit, period) = (self.quota.limit(), self.period());
        if self.quota.algorithm() == BUCKET {
            // In parts of a token so small that each microsecond refills `limit` of them.
            let [full, limit, period] =
                [self.quota.burst() * period, limit, period].map(u128::from);
            let (mut parts, mut last) = (full, 0);
            for &(time, cost) in self.admitted.iter().chain(&[(now, 0)]) {
                parts =
                    full.min(parts + u128::from(time - last) * limit) - u128::from(cost) * period;
                last = time;
            }
            return (parts / period) as u64;
        }
        let mut ends = 0;
        let counting = self.admitted.iter().filter(|&&(time, _)| {
            if self.quota.algorithm() != FIXED || time >= ends {
                ends = time + period;
            }
            now < ends
        });
        limit - counting.map(|(_, cost)| cost).sum::<u64>()
    }

    /// The time until `units` remain, found by bisection.
    pub fn until(&self, units: u64, now: u64) -> u64 {
        let (mut low, mut high) = (0, 400 * self.period());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.remaining(now + middle) >= units {
                (low, middle)
            } else {
                (middle + 1, high)
            };
        }
        low
    }
}
