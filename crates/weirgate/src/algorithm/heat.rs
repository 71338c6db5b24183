//! How much a client would gain if its counter were forgotten.
//!
//! That falls as time passes, and a store has no quota at hand when it chooses what to forget. So
//! each check leaves a note of 16 bits in the state: enough of the quota to work it out later.
//!
//! A counter's *fill* is a window's units, or the microseconds that a bucket needs to be full.

use std::num::NonZeroU16;

use super::state::State;

/// Counters are compared only with those of their own class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// A window of the sliding or the fixed kind, or a bucket.
    Rate,
    Calendar,
    /// Requests are holding its places, so it is never forgotten.
    InFlight,
}

impl Class {
    #[inline]
    pub fn of(state: &State) -> Self {
        match Note(state.note()) {
            Note::CALENDAR => Self::Calendar,
            Note::IN_FLIGHT => Self::InFlight,
            _ => Self::Rate,
        }
    }
}

/// The share of its quota that a counter has used, from 0 to 128, or more if it has no room.
///
/// A customer's month may be a small share of a large plan. So the heat of a calendar's counter
/// follows its units, with four steps for each doubling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Heat(pub u8);

impl Heat {
    const WHOLE_QUOTA: Self = Self(128);
    const EXHAUSTED: Self = Self(129);
    const REFUSED: Self = Self(130);

    /// The heat at `now` of a counter that has not ended.
    #[inline]
    pub fn of(state: &State, now: u64) -> Self {
        let note = Note(state.note());
        if note == Note::CALENDAR {
            let steps = (state.cell().value.max(1) as f32).to_bits() - 1_f32.to_bits();
            return Self((steps >> (f32::MANTISSA_DIGITS - 3)) as u8);
        }
        let fill = match state {
            State::Long(log) => log.used_at(now),
            State::Small { .. } if note.is_for_bucket() => state.ends() - now,
            State::Small { .. } => state.cell().value,
        };
        let share = fill as i64 as f32 / note.bound();
        match note.last_check() {
            LastCheck::Refused if share > 1.0 => Self::REFUSED,
            LastCheck::LeftNothing if share > 1.0 => Self::EXHAUSTED,
            _ => Self((share.min(1.0) * f32::from(Self::WHOLE_QUOTA.0)) as u8),
        }
    }
}

/// How a counter's last check went. That gives the note's bound its meaning.
#[derive(Clone, Copy)]
pub(super) enum LastCheck {
    /// The bound is the fill of the whole quota.
    LeftRoom = 1,
    /// The bound is the fill at which one unit passes.
    LeftNothing = 2,
    /// The bound is the fill at which the refused cost passes.
    Refused = 3,
}

/// From the top: two bits for the last check, one that is set for a bucket, and the bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Note(pub NonZeroU16);

/// The bound is an `f32` that is cut to 6 bits of exponent and 7 of mantissa, so it is within 1%.
const BOUND_BITS: u32 = 13;
const CUT_BITS: u32 = 16;
const LEAST_BOUND: f32 = 0.5;
const BUCKET: u16 = 1 << BOUND_BITS;

impl Note {
    // These have no last check, so they are like no other.
    pub const CALENDAR: Self = Self(NonZeroU16::new(1).unwrap());
    pub const IN_FLIGHT: Self = Self(NonZeroU16::new(2).unwrap());

    #[inline(always)]
    pub fn new(last_check: LastCheck, is_bucket: bool, bound: u64) -> Self {
        let bound = (bound as i64 as f32).to_bits().saturating_sub(LEAST_BOUND.to_bits());
        let kind = if is_bucket { BUCKET } else { 0 };
        let bits = (last_check as u16) << (BOUND_BITS + 1) | kind | (bound >> CUT_BITS) as u16;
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
        let bits = u32::from(self.0.get() & (BUCKET - 1));
        f32::from_bits((bits << CUT_BITS) + LEAST_BOUND.to_bits())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::MAX_PERIOD;

    #[test]
    fn a_note_keeps_any_bound_to_within_a_hundredth() {
        for bound in [1, 5, 255, 1001, 60_000_000, 2 * MAX_PERIOD] {
            let note = Note::new(LastCheck::LeftNothing, false, bound);
            assert!((0.99..1.0001).contains(&(note.bound() / bound as f32)), "{bound}");
            assert!(matches!(note.last_check(), LastCheck::LeftNothing) && !note.is_for_bucket());
        }
    }
}
