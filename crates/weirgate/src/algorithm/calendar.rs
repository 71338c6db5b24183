//! The calendar quota: a fixed window for each window of the calendar.
//!
//! Each has a counter of its own, which outlives it. So a store needs to know nothing of calendars,
//! and its readings are corrected here.

use super::state::CounterState;
use super::stored::Term;
use crate::quota::{Quota, SECOND};

/// For how long a counter outlives its window where instances share it, at least. Their clocks may
/// be a minute apart.
const SHARED_GRACE: u64 = 120 * SECOND;
const LOCAL_GRACE: u64 = SECOND / 10;
/// A store's clock may run fast against the calendar, by one part in so many.
const DRIFT: u64 = 1024;

/// The window of the calendar in which a charge is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// In seconds of Unix time.
    pub start: u64,
    /// Microseconds until it ends.
    pub left: u64,
}

impl Window {
    #[inline(always)]
    pub fn term_in_memory(self) -> Term {
        Term { id: self.start, lifetime: self.left + self.left / DRIFT + LOCAL_GRACE }
    }

    /// The lifetime is rounded, so that the checks of one call to Redis can share their terms.
    pub fn term_in_shared_store(self) -> Term {
        let lifetime = self.left + self.left / DRIFT + SHARED_GRACE;
        Term { id: self.start, lifetime: lifetime.next_multiple_of(10 * SECOND) }
    }

    /// A reading with the window's times in place of the counter's.
    #[inline(always)]
    pub fn correct(self, state: CounterState) -> CounterState {
        let until_end = |time: u64| if time == 0 { 0 } else { self.left };
        CounterState { wait: until_end(state.wait), reset: until_end(state.reset), ..state }
    }
}

/// The fixed window that counts for `quota`.
#[inline(always)]
pub(super) fn as_fixed(quota: &Quota, term: Term) -> Quota {
    Quota { period: term.lifetime, ..*quota }
}
