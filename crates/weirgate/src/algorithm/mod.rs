//! The arithmetic: state, time and cost in, a reading out. No locks, clock or I/O.
//!
//! Times are whole microseconds. The Lua in `store/redis` repeats these steps, and a differential
//! test holds the two together.

pub(crate) mod bucket;
mod entries;
mod fixed;
mod sliding;
mod state;

use self::bucket::Rate;
pub(crate) use self::state::State;
use crate::aside::aside;
use crate::{Algorithm, Quota};

/// The wait of a cost that can never pass.
pub(crate) const NEVER: u64 = u64::MAX;

/// When a step happens, and the generation that a counter gets if the step creates it.
///
/// Generations keep a refund from reaching a counter that was reset and has been used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moment {
    pub time: u64,
    pub generation: u16,
}

/// Where a charge went, so that a refund can find it: a window's end, the end of a log's entry, or
/// the time of a charge on a bucket; and the counter's generation.
pub(crate) type Mark = Moment;

/// What a counter shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub remaining: u64,
    /// Until the cost would pass: 0 if it does now, or [`NEVER`].
    pub wait: u64,
    /// Until the quota is whole again.
    pub reset: u64,
}

/// A quota, with what is worked out once for all its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Meter {
    pub quota: Quota,
    pub rate: Rate,
}

impl Meter {
    pub fn new(quota: Quota) -> Self {
        Self { quota, rate: Rate::new(&quota) }
    }

    /// Reads the counter and changes nothing.
    #[inline(always)]
    pub fn read(&self, state: &State, cost: u64, now: u64) -> Reading {
        let never = cost > self.quota.burst;
        let cost = if never { 0 } else { cost };
        let reading = match self.quota.algorithm {
            Algorithm::SlidingWindow => sliding::read(state, &self.quota, cost, now),
            Algorithm::FixedWindow => fixed::read(state, &self.quota, cost, now),
            Algorithm::TokenBucket => bucket::read(state, &self.rate, cost, now),
        };
        Reading { wait: if never { NEVER } else { reading.wait }, ..reading }
    }

    /// Charges `cost` if it fits, and reads the counter.
    #[inline(always)]
    pub fn check(&self, state: &mut State, cost: u64, at: Moment) -> Reading {
        if cost == 0 || cost > self.quota.burst {
            return aside(|| self.read(state, cost, at.time));
        }
        match self.quota.algorithm {
            Algorithm::SlidingWindow => sliding::check(state, &self.quota, cost, at),
            Algorithm::FixedWindow => fixed::check(state, &self.quota, cost, at),
            Algorithm::TokenBucket => bucket::check(state, &self.rate, cost, at),
        }
    }

    /// Charges `cost`, past the limit if need be.
    pub fn spend(&self, state: &mut State, cost: u64, at: Moment) {
        match self.quota.algorithm {
            _ if cost == 0 => {}
            Algorithm::SlidingWindow => _ = sliding::spend(state, &self.quota, cost, at),
            Algorithm::FixedWindow => fixed::spend(state, &self.quota, cost, at),
            Algorithm::TokenBucket => bucket::spend(state, &self.rate, cost, at),
        }
    }

    /// The mark of a charge that was made at `now` and left the counter to reset after `reset`.
    pub fn mark(&self, now: u64, reset: u64, generation: u16) -> Mark {
        let is_bucket = self.quota.algorithm == Algorithm::TokenBucket;
        Mark { time: if is_bucket { now } else { now + reset }, generation }
    }

    /// Turns the charge of `held` at `mark` into one of `cost`.
    pub fn settle(&self, state: &mut State, held: u64, mark: Mark, cost: u64, at: Moment) {
        if cost >= held {
            return self.spend(state, cost - held, at);
        }
        if state.ends() <= at.time || state.generation() != mark.generation {
            return;
        }
        let units = held - cost;
        match self.quota.algorithm {
            Algorithm::SlidingWindow => sliding::refund(state, units, mark.time, at.time),
            Algorithm::FixedWindow => fixed::refund(state, units, mark.time),
            Algorithm::TokenBucket => {
                bucket::refund(state, &self.rate, units, held, mark.time, at.time);
            }
        }
    }
}
