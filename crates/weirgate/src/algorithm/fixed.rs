//! The fixed window: the units used, until the window ends.

use super::state::CounterState;
use super::stored::{Cell, Moment, StoredCounter};
use crate::quota::Quota;

#[inline(always)]
pub(super) fn read(stored: &StoredCounter, quota: &Quota, cost: u64, now: u64) -> CounterState {
    let window = stored.wide_cell().or_new(Moment::at(now));
    let reset = window.ends - now;
    CounterState::of_window(quota.burst, window.value, cost, || reset, reset)
}

#[inline(always)]
pub(super) fn check(
    stored: &mut StoredCounter,
    quota: &Quota,
    cost: u64,
    at: Moment,
) -> CounterState {
    let before = read(stored, quota, cost, at.time);
    if !before.has_room() {
        return before;
    }
    let ends = spend(stored, quota, cost, at);
    before.after(cost, ends - at.time)
}

/// Charges `cost`, even past the limit. Returns when the window ends.
#[inline(always)]
pub(super) fn spend(stored: &mut StoredCounter, quota: &Quota, cost: u64, at: Moment) -> u64 {
    let window = stored.wide_cell().or_new(at);
    let ends = if window.ends > at.time { window.ends } else { at.time + quota.period };
    let used = window.value.saturating_add(cost).min(quota.max_used());
    stored.set_wide(Cell { ends, value: used, ..window });
    ends
}

/// Charges what the window lacks of `used` units.
pub(super) fn raise(stored: &mut StoredCounter, quota: &Quota, used: u64, at: Moment) {
    let missing = used.saturating_sub(stored.wide_cell().or_new(at).value);
    if missing > 0 {
        spend(stored, quota, missing, at);
    }
}

/// Refunds `units` if the current window is still the one that ends at `mark`.
pub(super) fn refund(stored: &mut StoredCounter, units: u64, mark: u64) {
    let window = stored.wide_cell();
    if window.ends != mark {
        return;
    }
    match window.value.saturating_sub(units) {
        0 => *stored = StoredCounter::default(),
        used => stored.set_wide(Cell { value: used, ..window }),
    }
}
