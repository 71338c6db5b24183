//! The token bucket, as GCRA: the state is the time at which the bucket is full again.
//!
//! One unit seldom takes a whole number of microseconds, so each rate divides the microsecond into
//! as many ticks as make it exact.

use super::state::{Cell, State};
use super::{Moment, Reading};
use crate::quota::MAX_PERIOD;
use crate::{Algorithm, Quota};

const TICK_BITS: u32 = 24;
/// For the rare rate that needs more ticks than the state has bits for. Its unit is rounded up, by
/// at most 0.01%.
const ROUNDED_TICKS: u64 = 10_000_000;

/// A length of time: `micros`, less `slack` ticks. Rounding up is then just dropping the slack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub micros: u64,
    pub slack: u64,
}

impl Span {
    /// By how many microseconds, rounded up, this is longer than `other`.
    #[inline(always)]
    fn over(self, other: Self) -> u64 {
        (self.micros + u64::from(self.slack < other.slack)).saturating_sub(other.micros)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rate {
    /// Ticks in a microsecond.
    pub ticks: u64,
    unit_ticks: u64,
    unit: Span,
    /// The time to refill an empty bucket.
    pub capacity: Span,
}

impl Rate {
    pub(super) fn new(quota: &Quota) -> Self {
        if quota.algorithm != Algorithm::TokenBucket {
            return Self::default();
        }
        // A limit of 0 has a burst of 0, so nothing passes whatever the rate.
        let (limit, period) = (quota.limit.max(1), quota.period);
        let common = gcd(limit, period);
        let (mut ticks, mut unit_ticks) = (limit / common, period / common);
        if ticks >> TICK_BITS != 0 {
            ticks = ROUNDED_TICKS;
            unit_ticks = (u128::from(period) * u128::from(ticks)).div_ceil(limit.into()) as u64;
        }
        let rate = Self { ticks, unit_ticks, ..Self::default() };
        Self { unit: rate.divide(1), capacity: rate.divide(quota.burst), ..rate }
    }

    /// The time to refill `units`.
    #[inline(always)]
    pub fn span(&self, units: u64) -> Span {
        if units == 1 { self.unit } else { self.divide(units) }
    }

    fn divide(&self, units: u64) -> Span {
        let ticks = u128::from(units) * u128::from(self.unit_ticks);
        let micros = ticks.div_ceil(self.ticks.into());
        if micros > u128::from(2 * MAX_PERIOD) {
            return Span { micros: 2 * MAX_PERIOD, slack: 0 };
        }
        Span { micros: micros as u64, slack: (micros * u128::from(self.ticks) - ticks) as u64 }
    }

    #[inline(always)]
    fn add(&self, a: Span, b: Span) -> Span {
        let carry = u64::from(a.slack + b.slack >= self.ticks);
        Span { micros: a.micros + b.micros - carry, slack: a.slack + b.slack - carry * self.ticks }
    }

    /// `a` less `b`, or nothing if `b` is the longer.
    pub fn subtract(&self, a: Span, b: Span) -> Span {
        match a.over(b) {
            0 => Span::default(),
            micros => Span { micros, slack: (a.slack + self.ticks - b.slack) % self.ticks },
        }
    }

    /// The longest debt that settling can leave.
    pub fn deepest(&self) -> u64 {
        self.capacity.micros.max(MAX_PERIOD)
    }

    /// What a bucket shows when it is `debt` short of full.
    #[inline(always)]
    pub fn reading(&self, debt: Span, cost: u64) -> Reading {
        let wait = if cost == 0 { 0 } else { self.add(debt, self.span(cost)).over(self.capacity) };
        let remaining = if cost == 1 && wait > 0 { 0 } else { self.remaining(debt) };
        Reading { remaining, wait, reset: debt.micros }
    }

    #[inline(always)]
    fn remaining(&self, debt: Span) -> u64 {
        let Some(micros) = self.capacity.micros.checked_sub(debt.micros) else { return 0 };
        // Dividing 128 bits is a slow library call, and seldom needed.
        if micros >> (63 - TICK_BITS) == 0 {
            return (micros * self.ticks + debt.slack).saturating_sub(self.capacity.slack)
                / self.unit_ticks;
        }
        let room = u128::from(micros) * u128::from(self.ticks) + u128::from(debt.slack);
        ((room - u128::from(self.capacity.slack)) / u128::from(self.unit_ticks)) as u64
    }

    /// Slack that was counted in another rate's ticks is dropped, which errs on the strict side.
    #[inline(always)]
    fn debt(&self, bucket: Cell, now: u64) -> Span {
        let slack = bucket.value.wrapping_sub(self.ticks << TICK_BITS);
        Span { micros: bucket.ends - now, slack: if slack < self.ticks { slack } else { 0 } }
    }

    #[inline(always)]
    fn cell(&self, debt: Span, now: u64, generation: u16) -> Cell {
        Cell { ends: now + debt.micros, value: self.ticks << TICK_BITS | debt.slack, generation }
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[inline(always)]
pub(super) fn read(state: &State, rate: &Rate, cost: u64, now: u64) -> Reading {
    rate.reading(rate.debt(state.cell().live(Moment { time: now, generation: 0 }), now), cost)
}

#[inline(always)]
pub(super) fn check(state: &mut State, rate: &Rate, cost: u64, at: Moment) -> Reading {
    let bucket = state.cell().live(at);
    let before = rate.debt(bucket, at.time);
    let after = rate.add(before, rate.span(cost));
    if after.over(rate.capacity) > 0 {
        return rate.reading(before, cost);
    }
    state.set(rate.cell(after, at.time, bucket.generation));
    rate.reading(after, 0)
}

pub(super) fn spend(state: &mut State, rate: &Rate, cost: u64, at: Moment) {
    let bucket = state.cell().live(at);
    let mut debt = rate.add(rate.debt(bucket, at.time), rate.span(cost));
    if debt.micros > rate.deepest() {
        debt = Span { micros: rate.deepest(), slack: 0 };
    }
    state.set(rate.cell(debt, at.time, bucket.generation));
}

/// Gives back `units` of the `held` that were charged at `mark`, but no more than has not refilled.
pub(super) fn refund(state: &mut State, rate: &Rate, units: u64, held: u64, mark: u64, now: u64) {
    let refilled = Span { micros: now.saturating_sub(mark), slack: 0 };
    let (asked, left) = (rate.span(units), rate.subtract(rate.span(held), refilled));
    let given = if asked.over(left) > 0 { left } else { asked };
    let bucket = state.cell().live(Moment { time: now, generation: 0 });
    match rate.subtract(rate.debt(bucket, now), given) {
        _ if given.micros == 0 => {}
        Span { micros: 0, .. } => *state = State::default(),
        debt => state.set(rate.cell(debt, now, bucket.generation)),
    }
}
