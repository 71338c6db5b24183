use std::cmp::Reverse;
use std::time::Duration;

use super::reason::Reason;
use crate::Quota;
use crate::algorithm::{Cause, CounterState};
use crate::name::Name;
use crate::quota::{MAX_TTL, MAX_UNITS};

/// A key's use of one quota, as a [`Decision`](crate::Decision) found it.
///
/// ```
/// use weirgate::{Limiter, Quota};
///
/// let limiter = Limiter::new("api", Quota::per_minute(10)).with_quota(Quota::per_hour(100));
/// let decision = limiter.charge("alice").cost(3).check().wait();
///
/// let hourly = &decision.quotas()[1];
/// assert_eq!((hourly.limit(), hourly.used(), hourly.remaining()), (100, 3, 97));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaStatus {
    pub(crate) name: Name,
    quota: Quota,
    state: CounterState,
    role: Role,
    figures: Figures,
}

// `Role` and `Figures` together fill a word, so that a status is copied as whole words.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
enum Role {
    Enforced,
    Shadow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
enum Figures {
    Read,
    /// The counter was not read.
    Assumed,
}

impl QuotaStatus {
    #[inline(always)]
    pub(crate) fn new(name: &Name, quota: Quota, state: CounterState) -> Self {
        Self::named(name.clone(), quota, state)
    }

    #[inline(always)]
    pub(super) fn named(name: Name, quota: Quota, state: CounterState) -> Self {
        Self { name, quota, state, role: Role::Enforced, figures: Figures::Read }
    }

    /// The figures of an unused quota, in place of those of a counter that was not read.
    pub(crate) fn unknown(name: &Name, quota: Quota, cost: u64) -> Self {
        let unused = CounterState::new(quota.burst, 0, 0);
        let state = if cost > quota.burst { unused.cost_too_high() } else { unused };
        Self { figures: Figures::Assumed, ..Self::new(name, quota, state) }
    }

    /// The limit and the units that remain, as a client should pace itself: for a soft quota, by its cap.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn enforced(&self) -> (u64, u64) {
        let limit = if self.quota.is_soft() { self.quota.burst } else { self.quota.limit };
        (limit, if self.state.cause == Cause::Banned { 0 } else { self.state.remaining() })
    }

    /// Whether this is a billable quota, of which at least `percent` has been used.
    pub(crate) fn has_used(&self, percent: u32) -> bool {
        self.quota.is_reached(self.used(), percent)
    }

    pub(crate) fn with_shadow(self, shadow: bool) -> Self {
        Self { role: if shadow { Role::Shadow } else { Role::Enforced }, ..self }
    }

    /// The status of a key whose ban has `ban` microseconds left.
    pub(crate) fn banned(self, ban: u64) -> Self {
        Self { state: self.state.banned(ban), ..self }
    }

    /// The status of a key whose pause has `pause` microseconds left.
    pub(crate) fn paused(self, pause: u64) -> Self {
        Self { state: self.state.paused(pause), ..self }
    }

    /// The name of the limiter.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The quota.
    #[inline]
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// The units per period.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.quota.limit
    }

    /// The units that could still pass now.
    #[inline]
    pub fn remaining(&self) -> u64 {
        let remaining = if self.state.cause == Cause::Banned { 0 } else { self.state.remaining() };
        if self.quota.burst <= self.quota.limit {
            return remaining;
        }
        // The counter's figure is up to a soft quota's cap.
        std::hint::cold_path();
        let overage = if self.quota.is_bucket() { 0 } else { self.quota.burst - self.quota.limit };
        remaining.saturating_sub(overage)
    }

    /// The units that count now, or the concurrency slots that are held. In a window this can
    /// exceed the limit, after a settlement or a change of plan. For a bucket, it is the burst less
    /// the tokens left.
    #[inline]
    pub fn used(&self) -> u64 {
        self.quota.burst.saturating_sub_signed(self.state.balance)
    }

    /// Whether this quota had room for the cost.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.state.has_room()
    }

    /// The time until this quota has room for the cost. `None` if it has room now, or never will.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        let helps = matches!(self.state.cause, Cause::LimitReached | Cause::Banned);
        (helps && self.state.wait <= MAX_TTL).then(|| Duration::from_micros(self.state.wait))
    }

    /// The time until the whole quota is available again.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.state.reset)
    }

    /// Whether the limiter is in [shadow mode](crate::Limiter::with_shadow).
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.role == Role::Shadow
    }

    /// Whether the figures were read from a counter. If the store failed, they are those of an
    /// unused quota.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.figures == Figures::Read
    }

    /// Why this quota had room for the cost, or had none. If the store failed, the reason is that
    /// of an unused quota.
    #[inline]
    pub fn reason(&self) -> Reason {
        match self.state.cause {
            Cause::Room => Reason::WithinLimit,
            Cause::LimitReached => Reason::LimitReached,
            Cause::CostTooHigh => Reason::CostTooHigh,
            Cause::Banned => Reason::Banned,
        }
    }

    /// Picks the status that a decision reports: enforced before shadow, then the longest wait,
    /// then the least known to remain. Concurrency slots are always few, and say nothing of a
    /// client's use, so they come last.
    #[inline(always)]
    pub(super) fn most_restrictive<'a>(
        mut statuses: impl Iterator<Item = &'a Self>,
    ) -> Option<&'a Self> {
        let mut most_restrictive = statuses.next()?;
        for status in statuses {
            if status.rank() < most_restrictive.rank() {
                most_restrictive = status;
            }
        }
        Some(most_restrictive)
    }

    #[inline(always)]
    fn rank(&self) -> (bool, Reverse<u64>, bool, bool, u64) {
        let CounterState { cause, wait, .. } = self.state;
        let wait = if cause == Cause::CostTooHigh { u64::MAX } else { wait };
        // Slots and dollars do not compare with units, so they decide only if they refuse.
        let is_apart =
            self.quota.is_concurrency() | self.quota.is_money() | (self.quota.limit > MAX_UNITS);
        (self.is_shadow(), Reverse(wait), !self.is_known(), is_apart, self.state.remaining())
    }
}
