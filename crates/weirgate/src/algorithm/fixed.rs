//! The fixed window: the units used, until the window ends.

use super::state::{Cell, State};
use super::{Moment, Reading};
use crate::Quota;
use crate::quota::MAX_UNITS;

#[inline(always)]
pub(super) fn read(state: &State, quota: &Quota, cost: u64, now: u64) -> Reading {
    let window = state.cell().live(Moment { time: now, generation: 0 });
    let (remaining, reset) = (quota.limit.saturating_sub(window.value), window.ends - now);
    Reading { remaining, wait: if cost > remaining { reset } else { 0 }, reset }
}

#[inline(always)]
pub(super) fn check(state: &mut State, quota: &Quota, cost: u64, at: Moment) -> Reading {
    let before = read(state, quota, cost, at.time);
    if before.wait > 0 {
        return before;
    }
    spend(state, quota, cost, at);
    let reset = if before.reset == 0 { quota.period } else { before.reset };
    Reading { remaining: before.remaining - cost, wait: 0, reset }
}

#[inline(always)]
pub(super) fn spend(state: &mut State, quota: &Quota, cost: u64, at: Moment) {
    let window = state.cell().live(at);
    let ends = if window.ends > at.time { window.ends } else { at.time + quota.period };
    state.set(Cell { ends, value: window.value.saturating_add(cost).min(MAX_UNITS), ..window });
}

/// Gives back `units` if the window is still the one that ends at `mark`.
pub(super) fn refund(state: &mut State, units: u64, mark: u64) {
    let window = state.cell();
    match window.value.saturating_sub(units) {
        _ if window.ends != mark => {}
        0 => *state = State::default(),
        value => state.set(Cell { value, ..window }),
    }
}
