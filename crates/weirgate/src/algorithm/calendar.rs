//! Calendar quotas: one fixed window for each day, month or other unit of the calendar.
//!
//! Each window has its own counter, which expires a little after the window ends. So a store needs
//! no knowledge of calendars, and the times that it reports are corrected here.

use super::state::CounterState;
use super::stored::Term;
use crate::quota::{Quota, SECOND};

/// The minimum time by which a counter in a shared store outlives its window. The clocks of the
/// instances may be a minute apart.
const SHARED_GRACE: u64 = 120 * SECOND;
const LOCAL_GRACE: u64 = SECOND / 10;
/// A store's clock may run fast against the calendar by one part in `DRIFT`.
const DRIFT: u64 = 1024;

/// The window of the calendar in which a charge is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// In seconds of Unix time.
    pub start: u64,
    /// Microseconds until the window ends.
    pub left: u64,
}

impl Window {
    #[inline(always)]
    pub fn term_in_memory(self) -> Term {
        Term { id: self.start, lifetime: self.left + self.left / DRIFT + LOCAL_GRACE }
    }

    /// Rounds the lifetime up, so that the checks in one Redis call can share one `Term`.
    pub fn term_in_shared_store(self) -> Term {
        let lifetime = self.left + self.left / DRIFT + SHARED_GRACE;
        Term { id: self.start, lifetime: lifetime.next_multiple_of(10 * SECOND) }
    }

    /// Replaces the counter's wait and reset with the time until the window ends.
    #[inline(always)]
    pub fn correct(self, state: CounterState) -> CounterState {
        let until_end = |time: u64| if time == 0 { 0 } else { self.left };
        CounterState { wait: until_end(state.wait), reset: until_end(state.reset), ..state }
    }
}

/// The fixed window that implements the calendar quota `quota`. Only its period differs.
#[inline(always)]
pub(super) fn as_fixed(quota: &Quota, term: Term) -> Quota {
    Quota { period: term.lifetime, ..*quota }
}
