//! What a counter shows.

/// Why a counter has room for a cost, or has none.
///
/// It fills a word. Padding would be copied in odd pieces, and reading those back stalls the
/// processor until all earlier writes have reached the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Cause {
    Room,
    /// There will be room after the reading's wait.
    LimitReached,
    /// The cost is more than the quota ever has room for.
    CostTooHigh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub cause: Cause,
    pub remaining: u64,
    /// Until the cost would pass. It is 0 if it passes now, or never will.
    pub wait: u64,
    /// Until the quota is whole again.
    pub reset: u64,
}

impl Reading {
    #[inline(always)]
    pub fn new(remaining: u64, wait: u64, reset: u64) -> Self {
        let cause = if wait == 0 { Cause::Room } else { Cause::LimitReached };
        Self { cause, remaining, wait, reset }
    }

    /// The same figures, for a cost that can never pass.
    #[inline(always)]
    pub fn cost_too_high(self) -> Self {
        Self { cause: Cause::CostTooHigh, wait: 0, ..self }
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.cause == Cause::Room
    }
}
