//! The token bucket, as GCRA: the state is the time at which the bucket is full again.

use super::rate::{Rate, Span, TICK_BITS};
use super::state::CounterState;
use super::stored::{Cell, Moment, StoredCounter};

#[inline(always)]
pub(super) fn read(stored: &StoredCounter, rate: &Rate, cost: u64, now: u64) -> CounterState {
    rate.state(debt(stored.cell_at(now), rate, now), cost)
}

#[inline(always)]
pub(super) fn check(
    stored: &mut StoredCounter,
    rate: &Rate,
    cost: u64,
    at: Moment,
) -> CounterState {
    let bucket = stored.cell().or_new(at);
    let before = debt(bucket, rate, at.time);
    let after = rate.add(before, rate.span(cost));
    if after.over(rate.capacity) > 0 {
        return rate.state(before, cost);
    }
    stored.set(with_debt(bucket, after, rate, at.time));
    rate.state(after, 0)
}

pub(super) fn spend(stored: &mut StoredCounter, rate: &Rate, cost: u64, at: Moment) {
    let bucket = stored.cell().or_new(at);
    let mut after = rate.add(debt(bucket, rate, at.time), rate.span(cost));
    if after.micros > rate.max_debt() {
        after = Span::whole(rate.max_debt());
    }
    stored.set(with_debt(bucket, after, rate, at.time));
}

/// Refunds `units` of the `held` units that were charged at the time `mark`. Units that have
/// refilled since are not refunded again.
#[inline(always)]
pub(super) fn refund(
    stored: &mut StoredCounter,
    rate: &Rate,
    units: u64,
    held: u64,
    mark: u64,
    now: u64,
) {
    let refilled = Span::whole(now.saturating_sub(mark));
    let still_held = rate.subtract(rate.span(held), refilled);
    let asked = rate.span(units);
    let given = if asked.over(still_held) > 0 { still_held } else { asked };
    give_back(stored, rate, given, now);
}

#[inline(always)]
pub(super) fn give_back(stored: &mut StoredCounter, rate: &Rate, given: Span, now: u64) {
    if given.micros == 0 {
        return;
    }
    let bucket = stored.cell_at(now);
    match rate.subtract(debt(bucket, rate, now), given) {
        Span { micros: 0, .. } => *stored = StoredCounter::default(),
        after => stored.set(with_debt(bucket, after, rate, now)),
    }
}

/// The time until the bucket is full. Slack that was counted in another rate's ticks is dropped,
/// which errs on the strict side.
#[inline(always)]
pub(super) fn debt(bucket: Cell, rate: &Rate, now: u64) -> Span {
    let slack = bucket.value.wrapping_sub(rate.ticks << TICK_BITS);
    Span { micros: bucket.ends - now, slack: if slack < rate.ticks { slack } else { 0 } }
}

#[inline(always)]
fn with_debt(bucket: Cell, debt: Span, rate: &Rate, now: u64) -> Cell {
    Cell { ends: now + debt.micros, value: rate.ticks << TICK_BITS | debt.slack, ..bucket }
}
