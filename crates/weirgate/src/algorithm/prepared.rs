//! Applies an operation to a counter, using the quota's algorithm.

use super::eviction_hint::{EvictionHint, LastCheck};
use super::operation::{Held, Mark, Operation, StoreId};
use super::rate::Rate;
use super::state::{Cause, CounterState};
use super::stored::{Moment, StoredCounter};
use super::{bucket, calendar, fixed, sliding, slots};
use crate::aside::aside;
use crate::quota::{Kind, Quota};

/// A quota, with the values that are computed once for all its checks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PreparedQuota {
    pub quota: Quota,
    pub rate: Rate,
    left_room: EvictionHint,
    left_nothing: EvictionHint,
    refused_one: EvictionHint,
}

impl PreparedQuota {
    pub fn new(quota: Quota) -> Self {
        let rate = Rate::new(&quota);
        Self {
            quota,
            rate,
            left_room: hint(&quota, &rate, LastCheck::LeftRoom, 0),
            left_nothing: hint(&quota, &rate, LastCheck::LeftNothing, 1),
            refused_one: hint(&quota, &rate, LastCheck::Refused, 1),
        }
    }

    /// The quota of a key that has a plan or an override. If it is long-term, a full store evicts
    /// its counters last.
    pub fn pinned(self) -> Self {
        if !self.quota.is_long_term() {
            return self;
        }
        let hint = if self.quota.is_calendar() || self.quota.is_total() {
            EvictionHint::PINNED_CALENDAR
        } else {
            EvictionHint::PINNED
        };
        Self { left_room: hint, left_nothing: hint, refused_one: hint, ..self }
    }

    /// Whether the counter has room for `operation`. A batch is charged only if all its counters
    /// do.
    #[inline(always)]
    pub fn admits(&self, stored: &StoredCounter, operation: Operation, now: u64) -> bool {
        operation.asked().is_none_or(|cost| self.read(stored, cost, now).has_room())
    }

    /// Applies `operation`, and returns the counter's state. A check is charged only if it has room
    /// and `others_admit` is true.
    #[inline(always)]
    pub fn apply(
        &self,
        stored: &mut StoredCounter,
        operation: Operation,
        others_admit: bool,
        at: Moment,
    ) -> CounterState {
        match operation {
            Operation::Check(cost) if others_admit && (1..=self.quota.burst).contains(&cost) => {
                self.check(stored, cost, at)
            }
            Operation::Settle { held, cost } if cost < held.cost => {
                self.settle(stored, held, cost, at);
                self.read(stored, 0, at.time)
            }
            _ => aside(move || self.apply_without_charge(stored, operation, at)),
        }
    }

    fn apply_without_charge(
        &self,
        stored: &mut StoredCounter,
        operation: Operation,
        at: Moment,
    ) -> CounterState {
        match operation {
            Operation::Check(_) | Operation::Peek(_) | Operation::Explain(_) => {}
            Operation::Settle { held, cost } => self.settle(stored, held, cost, at),
            Operation::Credit(units) => self.credit(stored, units, at.time),
            Operation::Raise(used) => match self.quota.kind {
                Kind::Calendar(_) => {
                    fixed::raise(stored, &calendar::as_fixed(&self.quota, at.term), used, at);
                }
                Kind::Fixed => fixed::raise(stored, &self.quota, used, at),
                Kind::Sliding | Kind::Bucket | Kind::Concurrency => {}
            },
            Operation::Reset => *stored = StoredCounter::default(),
            Operation::Renew { revives } => {
                if !slots::release(stored, at) && !revives {
                    return slots::lost(self.read(stored, 0, at.time));
                }
                slots::take(stored, at);
            }
        }
        self.read(stored, operation.asked().unwrap_or(0), at.time)
    }

    /// What the counter holds: a window's units, a bucket's slack, or the slots in use. Also the time until
    /// the first of them expires.
    #[cfg(feature = "postgres")]
    pub fn contents(&self, stored: &StoredCounter, now: u64) -> (u64, u64) {
        let mut live = stored.entries().filter(|entry| entry.ends > now).peekable();
        let steady = live.peek().map_or(0, |first| first.ends - now);
        let used = match self.quota.kind {
            Kind::Bucket => bucket::debt(stored.cell_at(now), &self.rate, now).slack,
            Kind::Concurrency => live.count() as u64,
            _ => live.map(|entry| entry.units).sum(),
        };
        (used, steady)
    }

    /// Whether more has been used than the quota allows.
    pub fn is_overdrawn(&self, state: CounterState) -> bool {
        state.balance < 0 || (self.quota.is_bucket() && state.reset > self.rate.capacity.micros)
    }

    /// The mark of a charge that was made at `now`, and left the counter with `state`.
    #[inline(always)]
    pub fn mark(&self, state: CounterState, now: u64, generation: u16, store: StoreId) -> Mark {
        let is_bucket = self.quota.is_bucket();
        Mark { time: if is_bucket { now } else { now + state.reset }, generation, store }
    }

    /// Records in `stored` what [`EvictionScore`](super::EvictionScore) needs to know about this
    /// operation.
    #[inline(always)]
    pub fn record_hint(
        &self,
        stored: &mut StoredCounter,
        operation: Operation,
        state: CounterState,
    ) {
        let hint = match (operation, state.cause) {
            (Operation::Peek(_) | Operation::Explain(_), _) if !self.left_room.is_pinned() => {
                return;
            }
            (Operation::Check(1), Cause::LimitReached) => self.refused_one,
            (Operation::Check(cost), Cause::LimitReached) => {
                hint(&self.quota, &self.rate, LastCheck::Refused, cost)
            }
            _ if state.balance <= 0 => self.left_nothing,
            _ => self.left_room,
        };
        stored.set_hint(hint.0);
    }

    #[inline(always)]
    fn read(&self, stored: &StoredCounter, cost: u64, now: u64) -> CounterState {
        let is_possible = cost <= self.quota.burst;
        let cost = if is_possible { cost } else { 0 };
        let state = match self.quota.kind {
            Kind::Sliding => sliding::read(stored, &self.quota, cost, now),
            Kind::Fixed | Kind::Calendar(_) => fixed::read(stored, &self.quota, cost, now),
            Kind::Concurrency => aside(|| slots::read(stored, &self.quota, cost, now)),
            Kind::Bucket => bucket::read(stored, &self.rate, cost, now),
        };
        if is_possible { state } else { state.cost_too_high() }
    }

    /// Charges `cost`, which must be from 1 to the burst, if it fits.
    #[inline(always)]
    fn check(&self, stored: &mut StoredCounter, cost: u64, at: Moment) -> CounterState {
        match self.quota.kind {
            Kind::Sliding => sliding::check(stored, &self.quota, cost, at),
            Kind::Fixed => fixed::check(stored, &self.quota, cost, at),
            Kind::Bucket => bucket::check(stored, &self.rate, cost, at),
            Kind::Calendar(_) => {
                fixed::check(stored, &calendar::as_fixed(&self.quota, at.term), cost, at)
            }
            Kind::Concurrency => aside(move || slots::check(stored, &self.quota, at)),
        }
    }

    #[inline(always)]
    fn settle(&self, stored: &mut StoredCounter, held: Held, cost: u64, at: Moment) {
        let holds_charge = stored.ends() > at.time && stored.generation() == held.mark.generation;
        if self.quota.is_concurrency() {
            if cost < held.cost {
                slots::release(stored, at);
            }
        } else if cost > held.cost {
            self.spend(stored, cost - held.cost, at);
        } else if cost < held.cost && holds_charge {
            self.refund(stored, held.cost - cost, held, at.time);
        }
    }

    /// Charges `cost`, even past the limit.
    fn spend(&self, stored: &mut StoredCounter, cost: u64, at: Moment) {
        match self.quota.kind {
            Kind::Sliding => _ = sliding::spend(stored, &self.quota, cost, at),
            Kind::Fixed => _ = fixed::spend(stored, &self.quota, cost, at),
            Kind::Bucket => bucket::spend(stored, &self.rate, cost, at),
            Kind::Calendar(_) => {
                fixed::spend(stored, &calendar::as_fixed(&self.quota, at.term), cost, at);
            }
            Kind::Concurrency => {}
        }
    }

    fn credit(&self, stored: &mut StoredCounter, units: u64, now: u64) {
        match self.quota.kind {
            _ if stored.ends() <= now => {}
            Kind::Sliding => sliding::credit(stored, units, now),
            Kind::Fixed | Kind::Calendar(_) => fixed::refund(stored, units, stored.ends()),
            Kind::Concurrency => {}
            Kind::Bucket => bucket::give_back(stored, &self.rate, self.rate.span(units), now),
        }
    }

    #[inline(always)]
    fn refund(&self, stored: &mut StoredCounter, units: u64, held: Held, now: u64) {
        match self.quota.kind {
            Kind::Sliding => sliding::refund(stored, units, held.mark.time, now),
            Kind::Fixed | Kind::Calendar(_) => fixed::refund(stored, units, held.mark.time),
            Kind::Concurrency => {}
            Kind::Bucket => {
                bucket::refund(stored, &self.rate, units, held.cost, held.mark.time, now);
            }
        }
    }
}

/// A hint whose bound is the fill at which `cost` just passes.
#[inline]
fn hint(quota: &Quota, rate: &Rate, last_check: LastCheck, cost: u64) -> EvictionHint {
    let bound = match quota.kind {
        Kind::Fixed if quota.is_total() => return EvictionHint::CALENDAR,
        Kind::Sliding | Kind::Fixed => quota.limit.saturating_sub(cost),
        Kind::Bucket => rate.capacity.micros.saturating_sub(rate.span(cost).micros),
        Kind::Calendar(_) => return EvictionHint::CALENDAR,
        Kind::Concurrency => return EvictionHint::CONCURRENCY,
    };
    EvictionHint::new(last_check, quota, bound)
}
