mod reason;
mod status;
mod statuses;

use std::time::Duration;

pub use self::reason::Reason;
pub use self::status::QuotaStatus;
pub(crate) use self::statuses::Statuses;
use crate::reused::Reused;

/// Whether a request may pass, and the figures behind that, all from one atomic step.
///
/// With several quotas, the figures here are those of the refusing quota with the longest wait, or
/// else of the quota with least remaining. A concurrency limit supplies them only if it refuses, or
/// is the only quota. [`quotas`](Self::quotas) has the figures of every quota.
///
/// ```
/// use weirgate::{Limiter, Reason};
///
/// let limiter = Limiter::new("api", "1/1m".parse()?);
/// assert_eq!(limiter.check("alice").wait().remaining(), 0);
///
/// let decision = limiter.check("alice").wait();
/// assert_eq!(decision.reason(), Reason::LimitReached);
/// assert!(decision.retry_after().is_some_and(|wait| wait.as_secs() <= 60));
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a decision enforces nothing until you act on `is_allowed`"]
pub struct Decision {
    deciding: QuotaStatus,
    /// `None` after a plain check of one quota, where `deciding` is the only status.
    list: Option<Reused<Statuses>>,
    allowed: bool,
    degraded: bool,
    reason: Reason,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn single(status: QuotaStatus) -> Self {
        let reason = status.reason();
        let allowed = reason == Reason::WithinLimit;
        Self { deciding: status, list: None, allowed, degraded: false, reason }
    }

    /// `list` is not empty.
    #[inline(always)]
    pub(crate) fn of_list(list: Reused<Statuses>) -> Self {
        let deciding = list.most_restrictive().clone();
        let reason = if deciding.is_shadow() { Reason::WithinLimit } else { deciding.reason() };
        let allowed = reason == Reason::WithinLimit;
        Self { deciding, list: Some(list), allowed, degraded: false, reason }
    }

    /// Marks the decision as made, at least in part, without the store.
    pub(crate) fn degraded(self) -> Self {
        let is_unknown = |status: &QuotaStatus| !status.is_known() && !status.is_shadow();
        let is_unchecked = self.allowed && self.quotas().iter().any(is_unknown);
        let reason = if is_unchecked { Reason::StoreFailed } else { self.reason };
        Self { degraded: true, reason, ..self }
    }

    /// Refuses for a reason that is not a quota's, unless a quota has refused.
    pub(crate) fn denied(self, reason: Reason) -> Self {
        if self.allowed { Self { allowed: false, reason, ..self } } else { self }
    }

    /// Gives a ban as the reason, even if another limiter's wait is longer.
    pub(crate) fn banned(self) -> Self {
        if self.reason == Reason::LimitReached {
            Self { reason: Reason::Banned, ..self }
        } else {
            self
        }
    }

    pub(crate) fn refused_for(self, reason: Reason) -> Self {
        Self { allowed: false, reason, ..self }
    }

    pub(crate) fn into_list(self) -> Option<Reused<Statuses>> {
        self.list
    }

    /// Whether the request may pass.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// Why the request was allowed or refused.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether the store failed, so that the [failure policy](crate::OnStoreFailure) took part.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.degraded
    }

    /// The name of the limiter that refused, or else of the one with least remaining.
    #[inline]
    pub fn name(&self) -> &str {
        self.deciding().name()
    }

    /// The units per period.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.deciding().limit()
    }

    /// The units that could still pass now.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.deciding().remaining()
    }

    /// After this wait the same request passes, unless others spend its quota first. `None` unless
    /// the reason is [`Reason::LimitReached`] or [`Reason::Banned`]. The wait for a concurrency
    /// slot is only a hint, of 1 s.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.deciding().retry_after().filter(|_| !self.allowed)
    }

    /// The time until the whole quota is available again.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        self.deciding().reset_after()
    }

    /// The status of each quota, in the order of the charges. Shadow quotas are here only if the
    /// enforced quotas admitted the request. [`QuotaStatus`] has an example.
    #[inline]
    pub fn quotas(&self) -> &[QuotaStatus] {
        self.list.as_ref().map_or(std::slice::from_ref(&self.deciding), |list| list.all())
    }

    /// One status for each [joined](crate::Charge::and) charge, in their order: that of the
    /// charge's quota that refused with the longest wait, or else of its quota with least
    /// remaining.
    ///
    /// Charges on one counter add up, and share a status. A shadow charge has `None` if it was not
    /// checked, because the other charges refused the request.
    ///
    /// ```
    /// use weirgate::Limiter;
    ///
    /// let users = Limiter::new("users", "1/1m".parse()?).with_quota("20/1h".parse()?);
    /// _ = users.check("alice").wait();
    ///
    /// let decision = users.charge("alice").and(users.charge("bob")).check().wait();
    /// let had_room: Vec<bool> = decision.charges().flatten().map(|status| status.has_room()).collect();
    /// assert_eq!(had_room, [false, true]);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn charges(&self) -> impl ExactSizeIterator<Item = Option<&QuotaStatus>> {
        let several = self.list.as_ref().filter(|list| list.charges() > 1);
        (0..several.map_or(1, |list| list.charges())).map(move |charge| match several {
            Some(list) => QuotaStatus::most_restrictive(list.of_charge(charge)),
            None => Some(&self.deciding),
        })
    }

    #[inline]
    pub(crate) fn deciding(&self) -> &QuotaStatus {
        &self.deciding
    }
}

/// Decisions are equal if their verdicts and [`quotas`](Decision::quotas) are, however the charges
/// were split.
impl PartialEq for Decision {
    fn eq(&self, other: &Self) -> bool {
        let verdict = |decision: &Self| (decision.allowed, decision.degraded, decision.reason);
        verdict(self) == verdict(other) && self.quotas() == other.quotas()
    }
}

impl Eq for Decision {}
