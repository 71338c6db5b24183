use std::fmt;

/// Why a [`Decision`](crate::Decision) came out as it did.
///
/// ```
/// use weirgate::{Limiter, Quota, Reason};
///
/// let limiter = Limiter::new("api", Quota::per_minute(10));
/// let reason = |cost| limiter.charge("alice").cost(cost).check().wait().reason();
///
/// assert_eq!(reason(10), Reason::WithinLimit);
/// assert_eq!(reason(1), Reason::LimitReached);
/// assert_eq!(reason(11), Reason::CostTooHigh);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Every quota had room.
    WithinLimit,
    /// A quota has no room now, or the key is [paused](crate::Limiter::pause). That ends after
    /// [`retry_after`](crate::Decision::retry_after).
    LimitReached,
    /// The cost is above a limit, or a bucket's burst, so waiting does not help.
    CostTooHigh,
    /// The store failed, and [`OnStoreFailure`](crate::OnStoreFailure) allowed or denied.
    StoreFailed,
    /// Too many checks were waiting, for the store or in a wait queue. This is always a refusal, so
    /// that a burst cannot switch the limiter off.
    Overloaded,
    /// The key is [banned](crate::Bans). The wait covers the ban, and any quota without room.
    Banned,
    /// The limiter has a concurrency limit, and a plain check cannot hold a slot. Use
    /// [`acquire`](crate::Limiter::acquire).
    NeedsPermit,
    /// A quota counts money, and the charge has no [price](crate::Charge::price).
    NeedsPrice,
    /// A [peek](crate::Limiter::peek) found use under a plan, and cannot tell which limit the key has. The
    /// figures are those of the most generous plan.
    PlanUnknown,
    /// The request was shed, since its key has had its fair share of a [`Capacity`](crate::Capacity).
    OverShare,
    /// The request was shed, since a [`Capacity`](crate::Capacity) had no room for it in time.
    NoCapacity,
}

impl Reason {
    /// The name in snake case, such as `limit_reached`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WithinLimit => "within_limit",
            Self::LimitReached => "limit_reached",
            Self::CostTooHigh => "cost_too_high",
            Self::StoreFailed => "store_failed",
            Self::Overloaded => "overloaded",
            Self::Banned => "banned",
            Self::NeedsPermit => "place_not_held",
            Self::NeedsPrice => "needs_price",
            Self::PlanUnknown => "plan_unknown",
            Self::OverShare => "over_share",
            Self::NoCapacity => "no_capacity",
        }
    }

    /// Whether a [`Capacity`](crate::Capacity) has shed the request.
    ///
    /// ```
    /// assert!(weirgate::Reason::OverShare.is_shed());
    /// ```
    pub fn is_shed(self) -> bool {
        matches!(self, Self::OverShare | Self::NoCapacity)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
