//! The order in which a full memory store evicts counters.
//!
//! A counter's score says how much its client would gain if the counter were evicted. The score
//! falls as time passes, and the store does not know a counter's quota when it evicts. So each
//! check leaves an [`EvictionHint`] in the counter, from which the score is computed later.
//!
//! A counter's *fill* is a window's units, or the microseconds that a bucket needs to be full.

#[cfg(feature = "state-file")]
use std::num::NonZeroU16;

#[cfg(feature = "state-file")]
use super::eviction_hint::SHORT_TERM;
use super::eviction_hint::{EvictionHint, LastCheck};
use super::stored::StoredCounter;

/// An eviction class. Scores are compared only within one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// A sliding window, a fixed window or a token bucket.
    Rate,
    Calendar,
    /// A long-term quota from a plan or an override. Clients cannot create these by inventing keys.
    Pinned,
    /// A concurrency limit. Requests are holding its slots, so it is never evicted.
    Concurrency,
}

impl Class {
    #[inline]
    pub fn of(stored: &StoredCounter) -> Self {
        match EvictionHint(stored.hint()) {
            EvictionHint::CALENDAR => Self::Calendar,
            EvictionHint::PINNED | EvictionHint::PINNED_CALENDAR => Self::Pinned,
            EvictionHint::CONCURRENCY => Self::Concurrency,
            _ => Self::Rate,
        }
    }
}

impl StoredCounter {
    /// Whether the counter belongs to a calendar quota, pinned or not.
    #[inline]
    pub fn is_calendar(&self) -> bool {
        matches!(EvictionHint(self.hint()), EvictionHint::CALENDAR | EvictionHint::PINNED_CALENDAR)
    }

    /// Whether the counter belongs to a rate with a period under a day.
    #[cfg(feature = "state-file")]
    pub fn is_short_term(&self) -> bool {
        Class::of(self) == Class::Rate && self.hint().get() & SHORT_TERM != 0
    }

    /// Clears the short-term flag. In older state files, that bit was a part of the bound.
    #[cfg(feature = "state-file")]
    pub(super) fn mark_as_long_term(&mut self) {
        if let Some(hint) = NonZeroU16::new(self.hint().get() & !SHORT_TERM)
            && self.is_short_term()
        {
            self.set_hint(hint);
        }
    }
}

/// The fraction of its quota that a counter has used, from 0 to 128, or more if it is exhausted.
/// The lowest score is evicted first.
///
/// A customer's use in a month may be a small fraction of a large plan. So the score of a calendar
/// or pinned counter depends only on its units, with four steps for each doubling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EvictionScore(pub u8);

impl EvictionScore {
    const WHOLE_QUOTA: Self = Self(128);
    const EXHAUSTED: Self = Self(129);
    const REFUSED: Self = Self(130);

    /// The score at `now` of a counter that has not expired.
    #[inline]
    pub fn of(stored: &StoredCounter, now: u64) -> Self {
        let hint = EvictionHint(stored.hint());
        let fill = match stored {
            StoredCounter::Long(log) => log.used_at(now),
            StoredCounter::Small { .. } if hint.is_for_bucket() => stored.ends() - now,
            StoredCounter::Small { .. } => stored.cell().value,
        };
        if Class::of(stored) != Class::Rate {
            let steps = (fill.max(1) as f32).to_bits() - 1_f32.to_bits();
            return Self((steps >> (f32::MANTISSA_DIGITS - 3)) as u8);
        }
        let share = fill as i64 as f32 / hint.bound();
        match hint.last_check() {
            LastCheck::Refused if share > 1.0 => Self::REFUSED,
            LastCheck::LeftNothing if share > 1.0 => Self::EXHAUSTED,
            _ => Self((share.min(1.0) * f32::from(Self::WHOLE_QUOTA.0)) as u8),
        }
    }
}
