//! The result of an operation on a counter.

/// Why a counter has room for a cost, or has none.
///
/// It fills a whole word to avoid padding. Padding would be copied in odd pieces, and reading those
/// back stalls the processor until all earlier writes have reached the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Cause {
    Room,
    /// There will be room after [`CounterState::wait`].
    LimitReached,
    /// The cost is more than the quota ever has room for.
    CostTooHigh,
    /// The key is banned. The wait covers both the ban and the counter's own wait.
    Banned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterState {
    pub cause: Cause,
    /// The units that remain. It is negative if more than the limit has been used.
    pub balance: i64,
    /// Microseconds until the cost would pass. It is 0 if the cost passes now, or never will.
    pub wait: u64,
    /// Microseconds until the whole quota is available again.
    pub reset: u64,
}

impl CounterState {
    #[inline(always)]
    pub fn new(remaining: u64, wait: u64, reset: u64) -> Self {
        Self::with_balance(remaining as i64, wait, reset)
    }

    /// The state of a window with `used` units in use. `wait` is called only if `cost` does not
    /// fit.
    #[inline(always)]
    pub fn of_window(
        limit: u64,
        used: u64,
        cost: u64,
        wait: impl FnOnce() -> u64,
        reset: u64,
    ) -> Self {
        let wait = if cost > limit.saturating_sub(used) { wait() } else { 0 };
        Self::with_balance(limit.wrapping_sub(used) as i64, wait, reset)
    }

    #[inline(always)]
    fn with_balance(balance: i64, wait: u64, reset: u64) -> Self {
        let cause = if wait == 0 { Cause::Room } else { Cause::LimitReached };
        Self { cause, balance, wait, reset }
    }

    #[inline(always)]
    pub fn remaining(&self) -> u64 {
        self.balance.max(0) as u64
    }

    /// The state after charging `cost`, which must fit.
    #[inline(always)]
    pub fn after(self, cost: u64, reset: u64) -> Self {
        Self::with_balance(self.balance - cost as i64, 0, reset)
    }

    /// The state for a key that is banned for `ban` microseconds.
    pub fn banned(self, ban: u64) -> Self {
        Self { cause: Cause::Banned, wait: self.wait.max(ban), ..self }
    }

    /// The state for a key that is paused for `pause` microseconds.
    pub fn paused(self, pause: u64) -> Self {
        Self { balance: self.balance, ..self.refused_for(pause) }
    }

    /// The state for a check that must wait at least `wait` microseconds, such as behind a queue.
    pub fn refused_for(self, wait: u64) -> Self {
        match self.cause {
            Cause::Room | Cause::LimitReached => {
                Self::with_balance(self.balance.min(0), self.wait.max(wait), self.reset)
            }
            Cause::CostTooHigh | Cause::Banned => self,
        }
    }

    /// The state for a cost that can never pass.
    #[inline(always)]
    pub fn cost_too_high(self) -> Self {
        Self { cause: Cause::CostTooHigh, wait: 0, ..self }
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.cause == Cause::Room
    }
}
