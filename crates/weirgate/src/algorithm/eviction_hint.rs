//! The bits that a check leaves in a counter, for computing its eviction score later.

use std::num::NonZeroU16;

use crate::Quota;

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
pub(super) struct EvictionHint(pub NonZeroU16);

/// The bound is an `f32` truncated to 6 bits of exponent and 6 of mantissa, so it is within 2%.
const BOUND_BITS: u32 = 13;
const TRUNCATED_BITS: u32 = 16;
const MIN_BOUND: f32 = 0.5;
const BUCKET: u16 = 1 << BOUND_BITS;
pub(super) const SHORT_TERM: u16 = 1;

impl EvictionHint {
    // The `LastCheck` bits of these constants are 0, so `new` never returns one of them.
    pub const CALENDAR: Self = Self(NonZeroU16::new(1).unwrap());
    pub const CONCURRENCY: Self = Self(NonZeroU16::new(2).unwrap());
    pub const PINNED: Self = Self(NonZeroU16::new(3).unwrap());
    pub const PINNED_CALENDAR: Self = Self(NonZeroU16::new(4).unwrap());

    #[inline(always)]
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::PINNED | Self::PINNED_CALENDAR)
    }

    #[inline(always)]
    pub fn new(last_check: LastCheck, quota: &Quota, bound: u64) -> Self {
        let bound = (bound as i64 as f32).to_bits().saturating_sub(MIN_BOUND.to_bits());
        let bound = (bound >> TRUNCATED_BITS) as u16 & !SHORT_TERM;
        let kind = if quota.is_bucket() { BUCKET } else { 0 };
        let term = if quota.is_long_term() { 0 } else { SHORT_TERM };
        let bits = (last_check as u16) << (BOUND_BITS + 1) | kind | bound | term;
        Self(NonZeroU16::new(bits).unwrap_or(NonZeroU16::MAX))
    }

    #[inline]
    pub fn last_check(self) -> LastCheck {
        match self.0.get() >> (BOUND_BITS + 1) {
            1 => LastCheck::LeftRoom,
            2 => LastCheck::LeftNothing,
            _ => LastCheck::Refused,
        }
    }

    #[inline]
    pub fn is_for_bucket(self) -> bool {
        self.0.get() & BUCKET != 0
    }

    #[inline]
    pub fn bound(self) -> f32 {
        let bits = u32::from(self.0.get() & (BUCKET - 1) & !SHORT_TERM);
        f32::from_bits((bits << TRUNCATED_BITS) + MIN_BOUND.to_bits())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::MAX_PERIOD;

    #[test]
    fn a_hint_keeps_any_bound_to_within_two_percent() {
        for bound in [1, 5, 255, 1001, 60_000_000, 2 * MAX_PERIOD] {
            let hint = EvictionHint::new(LastCheck::LeftNothing, &Quota::per_hour(1), bound);
            assert!((0.98..1.0001).contains(&(hint.bound() / bound as f32)), "{bound}");
            assert!(matches!(hint.last_check(), LastCheck::LeftNothing) && !hint.is_for_bucket());
        }
    }
}
