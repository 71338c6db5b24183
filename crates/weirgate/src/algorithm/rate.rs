//! How fast a bucket refills.
//!
//! One unit seldom takes a whole number of microseconds, so each rate divides the microsecond into
//! as many ticks as make it exact.

use super::state::CounterState;
use crate::quota::{MAX_PERIOD, Quota};

pub(super) const TICK_BITS: u32 = 24;
/// The ticks per microsecond of the rare rate that would need more than `TICK_BITS` bits. Its time
/// per unit is rounded up, by at most 0.01%.
const ROUNDED_TICKS: u64 = 10_000_000;
/// Longer than any debt, and short enough that sums cannot overflow.
const MAX_SPAN: Span = Span { micros: 2 * MAX_PERIOD, slack: 0 };

/// A duration of `micros` minus `slack` ticks. Dropping the slack rounds it up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub micros: u64,
    pub slack: u64,
}

impl Span {
    pub fn whole(micros: u64) -> Self {
        Self { micros, slack: 0 }
    }

    /// By how many microseconds, rounded up, this is longer than `other`.
    #[inline(always)]
    pub(super) fn over(self, other: Self) -> u64 {
        (self.micros + u64::from(self.slack < other.slack)).saturating_sub(other.micros)
    }
}

#[derive(Clone, Copy, Debug, Default)]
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
        if !quota.is_bucket() {
            return Self::default();
        }
        // A limit of 0 has a burst of 0, so nothing passes whatever the rate.
        let limit = quota.limit.max(1);
        let common = gcd(limit, quota.period);
        let mut ticks = limit / common;
        let mut unit_ticks = quota.period / common;
        if ticks >> TICK_BITS != 0 {
            ticks = ROUNDED_TICKS;
            let period_ticks = u128::from(quota.period) * u128::from(ticks);
            unit_ticks = period_ticks.div_ceil(limit.into()) as u64;
        }
        let rate = Self { ticks, unit_ticks, ..Self::default() };
        Self { unit: rate.divide(1), capacity: rate.divide(quota.burst), ..rate }
    }

    /// The time to refill `units`.
    #[inline(always)]
    pub fn span(&self, units: u64) -> Span {
        if units == 1 {
            self.unit
        } else if self.ticks == 1 {
            Span::whole(units.saturating_mul(self.unit_ticks).min(MAX_SPAN.micros))
        } else {
            self.divide(units)
        }
    }

    fn divide(&self, units: u64) -> Span {
        let ticks = u128::from(units) * u128::from(self.unit_ticks);
        let micros = ticks.div_ceil(self.ticks.into());
        if micros > u128::from(MAX_SPAN.micros) {
            return MAX_SPAN;
        }
        let slack = micros * u128::from(self.ticks) - ticks;
        Span { micros: micros as u64, slack: slack as u64 }
    }

    #[inline(always)]
    pub(super) fn add(&self, a: Span, b: Span) -> Span {
        let carry = u64::from(a.slack + b.slack >= self.ticks);
        Span { micros: a.micros + b.micros - carry, slack: a.slack + b.slack - carry * self.ticks }
    }

    /// `a` minus `b`, or zero if `b` is longer.
    #[inline(always)]
    pub fn subtract(&self, a: Span, b: Span) -> Span {
        match a.over(b) {
            0 => Span::default(),
            micros if a.slack >= b.slack => Span { micros, slack: a.slack - b.slack },
            micros => Span { micros, slack: a.slack + self.ticks - b.slack },
        }
    }

    /// The longest debt that settling can leave. It exceeds the capacity, so that an overdraft
    /// shows.
    pub(super) fn max_debt(&self) -> u64 {
        (self.capacity.micros + self.capacity.micros / 2).max(MAX_PERIOD)
    }

    /// The state of a bucket that needs the time `debt` to be full.
    #[inline(always)]
    pub fn state(&self, debt: Span, cost: u64) -> CounterState {
        let wait = if cost == 0 { 0 } else { self.add(debt, self.span(cost)).over(self.capacity) };
        // Skipping the division keeps a flood of refusals cheap.
        let is_empty = cost == 1 && wait > 0;
        let remaining = if is_empty { 0 } else { self.remaining(debt) };
        CounterState::new(remaining, wait, debt.micros)
    }

    #[inline(always)]
    fn remaining(&self, debt: Span) -> u64 {
        let Some(micros) = self.capacity.micros.checked_sub(debt.micros) else { return 0 };
        // Dividing 128 bits is a slow library call, and seldom needed.
        if micros >> (63 - TICK_BITS) == 0 {
            let ticks = (micros * self.ticks + debt.slack).saturating_sub(self.capacity.slack);
            return ticks / self.unit_ticks;
        }
        let ticks = u128::from(micros) * u128::from(self.ticks) + u128::from(debt.slack);
        ((ticks - u128::from(self.capacity.slack)) / u128::from(self.unit_ticks)) as u64
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
