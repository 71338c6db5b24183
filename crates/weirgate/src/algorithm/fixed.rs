//! The fixed window: the units used, until the window ends.

use super::reading::Reading;
use super::state::{Cell, Moment, State};
use crate::quota::{MAX_UNITS, Quota};

#[inline(always)]
pub(super) fn read(state: &State, quota: &Quota, cost: u64, now: u64) -> Reading {
    let window = state.cell_at(now);
    let reset = window.ends - now;
    Reading::of_window(quota.limit, window.value, cost, || reset, reset)
}

#[inline(always)]
pub(super) fn check(state: &mut State, quota: &Quota, cost: u64, at: Moment) -> Reading {
    let before = read(state, quota, cost, at.time);
    if !before.has_room() {
        return before;
    }
    let ends = spend(state, quota, cost, at);
    before.after(cost, ends - at.time)
}

/// Returns when the window ends.
#[inline(always)]
pub(super) fn spend(state: &mut State, quota: &Quota, cost: u64, at: Moment) -> u64 {
    let window = state.cell().or_new(at);
    let ends = if window.ends > at.time { window.ends } else { at.time + quota.period };
    let used = window.value.saturating_add(cost).min(MAX_UNITS);
    state.set(Cell { ends, value: used, ..window });
    ends
}

/// Gives back `units` if the window is still the one that ends at `mark`.
pub(super) fn refund(state: &mut State, units: u64, mark: u64) {
    let window = state.cell();
    if window.ends != mark {
        return;
    }
    match window.value.saturating_sub(units) {
        0 => *state = State::default(),
        used => state.set(Cell { value: used, ..window }),
    }
}
