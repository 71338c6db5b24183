//! Measures each client's peak: the most that it asked for within one period of a quota, whether or
//! not that was refused.

use std::collections::VecDeque;

use weirgate::{Algorithm, Dollars, Key, Limiter, MemoryStore, Quota};

/// The highest limit that a quota can have.
const MAX_UNITS: u64 = 1_000_000_000_000;
const MAX_NANODOLLARS: u64 = 1000 * MAX_UNITS;
/// The period of a total, in microseconds.
const FOREVER: u64 = 1 << 62;
/// With more requests than this in one period, each client's requests are merged within `SLICES`
/// slices of the period.
const MAX_UNMERGED: usize = 1 << 20;
const SLICES: u64 = 128;

pub struct Gauge {
    pub quota: Quota,
    window: Window,
    /// Indexed by client number.
    peaks: Vec<u64>,
    /// For a token bucket: when each client's bucket would be full again, had nothing been refused.
    full_at: Vec<f64>,
}

enum Window {
    /// Also used for token buckets.
    Sliding(Recent),
    /// A limiter that never refuses, used because it knows where fixed windows start.
    Fixed(Limiter),
}

/// One request's cost. It either stays `counted`, or is `refunded` and only needs room briefly.
#[derive(Clone, Copy)]
pub struct Demand {
    pub client: usize,
    pub time: u64,
    pub counted: u64,
    pub refunded: u64,
}

impl Gauge {
    pub fn new(quota: Quota) -> Self {
        Self {
            quota,
            window: Window::Sliding(Recent::default()),
            peaks: Vec::new(),
            full_at: Vec::new(),
        }
    }

    /// Forgets everything but the peaks. Fixed windows are counted in `store`.
    pub fn restart(&mut self, name: &str, store: &MemoryStore) {
        let period = self.quota.period().map_or(FOREVER, |period| period.as_micros() as u64);
        self.full_at.clear();
        self.window = if self.quota.algorithm() == Some(Algorithm::FixedWindow) {
            let highest = if self.quota.is_money() { MAX_NANODOLLARS } else { MAX_UNITS };
            let unlimited = self.quota.with_limit(highest.min(period.saturating_mul(1000)));
            Window::Fixed(
                Limiter::new(name, unlimited.unwrap_or(self.quota)).with_store(store.clone()),
            )
        } else {
            Window::Sliding(Recent { period, max_demands: MAX_UNMERGED, ..Recent::default() })
        };
    }

    pub fn peak(&self, client: usize) -> u64 {
        self.peaks.get(client).copied().unwrap_or(0)
    }

    /// Returns what the client now asks for, as a share of what the quota allows.
    pub fn add(&mut self, key: &Key, demand: Demand) -> f32 {
        let level = match &mut self.window {
            Window::Sliding(recent) => recent.add(demand),
            Window::Fixed(limiter) => {
                let (charge, price) = (limiter.charge(*key), Dollars::from_nanos(demand.counted));
                let charge = if self.quota.is_money() {
                    charge.price(price)
                } else {
                    charge.cost(demand.counted)
                };
                charge.check().wait().quotas()[0].used()
            }
        };
        let level = level.saturating_add(demand.refunded);
        let peak = slot(&mut self.peaks, demand.client);
        *peak = level.max(*peak);
        let share = level as f64 / self.quota.limit().max(1) as f64;
        match self.share_of_burst(demand) {
            Some(of_burst @ ..=1.0) => of_burst as f32,
            // What a bucket is owed grows without end, and says little of how far above its rate the client is.
            Some(_) => share.max(1.0) as f32,
            None => share as f32,
        }
    }

    /// A bucket lets more than its limit through in one period, or less. So its own level says how near a client is.
    fn share_of_burst(
        &mut self,
        Demand { client, time, counted, refunded }: Demand,
    ) -> Option<f64> {
        let period = self
            .quota
            .period()
            .filter(|_| self.quota.algorithm() == Some(Algorithm::TokenBucket))?;
        let interval = period.as_micros() as f64 / self.quota.limit().max(1) as f64;
        let (full_at, now) = (slot(&mut self.full_at, client), time as f64);
        *full_at = full_at.max(now) + counted as f64 * interval;
        Some(((*full_at - now) / interval + refunded as f64) / self.quota.burst().max(1) as f64)
    }
}

/// All clients' requests within the last period. One shared queue is much faster than one for each
/// client.
#[derive(Default)]
struct Recent {
    period: u64,
    /// Each request's expiry time, client and units, oldest first.
    demands: VecDeque<(u64, usize, u64)>,
    max_demands: usize,
    /// The sum of each client's units in the queue.
    levels: Vec<u64>,
}

impl Recent {
    /// Adds a request, and returns its client's total within the period.
    fn add(&mut self, Demand { client, time, counted, .. }: Demand) -> u64 {
        while let Some((_, client, units)) = self.demands.pop_front_if(|(ends, ..)| *ends <= time) {
            self.levels[client] -= units;
        }
        if self.demands.len() >= self.max_demands {
            self.merge_within_slices();
        }
        let level = slot(&mut self.levels, client);
        let units = counted.min(MAX_UNITS).min(u64::MAX - *level);
        *level += units;
        self.demands.push_back((time + self.period, client, units));
        *level
    }

    /// A merged request counts until its slice ends, so no peak comes out too low.
    fn merge_within_slices(&mut self) {
        let slice = self.period.div_ceil(SLICES);
        let mut demands = Vec::from(std::mem::take(&mut self.demands));
        demands.iter_mut().for_each(|(ends, ..)| *ends = ends.next_multiple_of(slice));
        demands.sort_unstable();
        demands.dedup_by(|next, kept| {
            let is_alike = (next.0, next.1) == (kept.0, kept.1);
            kept.2 += if is_alike { next.2 } else { 0 };
            is_alike
        });
        self.max_demands = self.max_demands.max(2 * demands.len());
        self.demands = demands.into();
    }
}

fn slot<T: Clone + Default>(numbers: &mut Vec<T>, client: usize) -> &mut T {
    if numbers.len() <= client {
        numbers.resize(client + 1, T::default());
    }
    &mut numbers[client]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_requests_take_bounded_memory_and_count_at_most_a_slice_longer() {
        let mut recent = Recent { period: 12_800, max_demands: 100, ..Recent::default() };
        for time in 0..50_000 {
            let level =
                recent.add(Demand { client: time as usize % 2, time, counted: 1, refunded: 0 });
            let exact = (time / 2 + 1).min(6400);
            assert!((exact..=exact + 50).contains(&level), "{level} at {time}");
            assert!(recent.demands.len() <= 4 * 130);
        }
    }
}
