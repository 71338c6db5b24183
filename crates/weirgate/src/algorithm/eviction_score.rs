//! The order in which a full memory store evicts counters.
//!
//! A counter's score says how much its client would gain if the counter were evicted. The score
//! falls as time passes, and the store does not know a counter's quota when it evicts. So each
//! check leaves an [`EvictionHint`] in the counter, from which the score is computed later.
//!
//! A counter's *fill* is a window's units, or the microseconds that a bucket needs to be full.

use std::num::NonZeroU16;

use super::stored::StoredCounter;
use crate::Quota;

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
        match Note(stored.note()) {
            Note::CALENDAR => Self::Calendar,
            Note::PINNED | Note::PINNED_CALENDAR => Self::Pinned,
            Note::IN_FLIGHT => Self::Concurrency,
            _ => Self::Rate,
        }
    }
}

impl StoredCounter {
    /// Whether the counter belongs to a calendar quota, pinned or not.
    #[inline]
    pub fn is_calendar(&self) -> bool {
        matches!(Note(self.note()), Note::CALENDAR | Note::PINNED_CALENDAR)
    }

    /// Whether the counter belongs to a rate with a period under a day.
    #[cfg(feature = "state-file")]
    pub fn is_short_term(&self) -> bool {
        Class::of(self) == Class::Rate && self.note().get() & SHORT_TERM != 0
    }

    /// Clears the short-term flag. In older state files, that bit was a part of the bound.
    #[cfg(feature = "state-file")]
    pub(super) fn mark_as_long_term(&mut self) {
        if let Some(note) = NonZeroU16::new(self.note().get() & !SHORT_TERM)
            && self.is_short_term()
        {
            self.set_note(note);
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
        let note = Note(stored.note());
        let fill = match stored {
            StoredCounter::Long(log) => log.used_at(now),
            StoredCounter::Small { .. } if note.is_for_bucket() => stored.ends() - now,
            StoredCounter::Small { .. } => stored.cell().value,
        };
        if Class::of(stored) != Class::Rate {
            let steps = (fill.max(1) as f32).to_bits() - 1_f32.to_bits();
            return Self((steps >> (f32::MANTISSA_DIGITS - 3)) as u8);
        }
        let share = fill as i64 as f32 / note.bound();
        match note.last_check() {
            LastCheck::Refused if share > 1.0 => Self::REFUSED,
            LastCheck::LeftNothing if share > 1.0 => Self::EXHAUSTED,
            _ => Self((share.min(1.0) * f32::from(Self::WHOLE_QUOTA.0)) as u8),
        }
    }
}

/// The outcome of a counter's last check, which gives the hint's bound its meaning.
#[derive(Clone, Copy)]
pub(super) enum LastCheck {
    /// The bound is the fill of the whole quota.
    LeftRoom = 1,
    /// The bound is the fill at which one unit passes.
    LeftNothing = 2,
    /// The bound is the fill at which the refused cost passes.
    Refused = 3,
}

/// What a counter remembers of its quota and its last check, in 16 bits.
///
/// From the highest bit: two bits for the [`LastCheck`], a flag for a bucket, the bound, and a flag
/// for a short-term quota. The bound is a *fill*: a window's units, or the microseconds that a
/// bucket needs to be full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Note(pub NonZeroU16);

/// The bound is an `f32` truncated to 6 bits of exponent and 6 of mantissa, so it is within 2%.
const BOUND_BITS: u32 = 13;
const CUT_BITS: u32 = 16;
const MIN_BOUND: f32 = 0.5;
const BUCKET: u16 = 1 << BOUND_BITS;
const SHORT_TERM: u16 = 1;

impl Note {
    // The `LastCheck` bits of these constants are 0, so `new` never returns one of them.
    pub const CALENDAR: Self = Self(NonZeroU16::new(1).unwrap());
    pub const IN_FLIGHT: Self = Self(NonZeroU16::new(2).unwrap());
    pub const PINNED: Self = Self(NonZeroU16::new(3).unwrap());
    pub const PINNED_CALENDAR: Self = Self(NonZeroU16::new(4).unwrap());

    #[inline(always)]
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::PINNED | Self::PINNED_CALENDAR)
    }

    #[inline(always)]
    pub fn new(last_check: LastCheck, quota: &Quota, bound: u64) -> Self {
        let bound = (bound as i64 as f32).to_bits().saturating_sub(MIN_BOUND.to_bits());
        let bound = (bound >> CUT_BITS) as u16 & !SHORT_TERM;
        let kind = if quota.is_bucket() { BUCKET } else { 0 };
        let term = if quota.is_long_term() { 0 } else { SHORT_TERM };
        let bits = (last_check as u16) << (BOUND_BITS + 1) | kind | bound | term;
        Self(NonZeroU16::new(bits).unwrap_or(NonZeroU16::MAX))
    }

    #[inline]
    fn last_check(self) -> LastCheck {
        match self.0.get() >> (BOUND_BITS + 1) {
            1 => LastCheck::LeftRoom,
            2 => LastCheck::LeftNothing,
            _ => LastCheck::Refused,
        }
    }

    #[inline]
    fn is_for_bucket(self) -> bool {
        self.0.get() & BUCKET != 0
    }

    #[inline]
    fn bound(self) -> f32 {
        let bits = u32::from(self.0.get() & (BUCKET - 1) & !SHORT_TERM);
        f32::from_bits((bits << CUT_BITS) + MIN_BOUND.to_bits())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::MAX_PERIOD;

    #[test]
    fn a_hint_keeps_any_bound_to_within_two_percent() {
        for bound in [1, 5, 255, 1001, 60_000_000, 2 * MAX_PERIOD] {
            let note = Note::new(LastCheck::LeftNothing, &Quota::per_hour(1), bound);
            assert!((0.98..1.0001).contains(&(note.bound() / bound as f32)), "{bound}");
            assert!(matches!(note.last_check(), LastCheck::LeftNothing) && !note.is_for_bucket());
        }
    }
}
