mod reason;
mod standing;
mod standings;

use std::time::Duration;

pub use self::reason::Reason;
pub(crate) use self::standing::Name;
pub use self::standing::Standing;
use self::standings::Standings;

/// Up to this many quotas are decided without allocating.
pub(crate) const INLINE: usize = 3;

/// Whether a request may pass, and the figures behind that, all from one atomic step.
///
/// With several quotas, the figures here are those of the refusing quota with the longest wait, or
/// else of the one with least remaining. [`quotas`](Self::quotas) has them all.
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
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a decision enforces nothing until you act on `is_allowed`"]
pub struct Decision {
    headline: Standing,
    /// Empty if the headline is the only one.
    all: Standings,
    allowed: bool,
    degraded: bool,
    reason: Reason,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn single(standing: Standing) -> Self {
        let reason = standing.reason();
        let allowed = reason == Reason::WithinLimit;
        Self { headline: standing, all: Standings::default(), allowed, degraded: false, reason }
    }

    /// `standings` is not empty. `denied` is a refusal that no quota made.
    pub(crate) fn combine(
        standings: impl Iterator<Item = Standing>,
        degraded: bool,
        denied: Option<Reason>,
    ) -> Self {
        let all: Standings = standings.collect();
        let rank = |s: &&Standing| (s.shadow, !s.reading.wait, !s.known, s.reading.remaining);
        let headline = all.iter().min_by_key(rank).expect("a charge has a quota").clone();
        let refusal = (!headline.shadow && !headline.has_room()).then(|| headline.reason());
        let (allowed, reason) = match refusal.or(denied) {
            Some(reason) => (false, reason),
            None if all.iter().any(|s| !s.known && !s.shadow) => (true, Reason::StoreFailed),
            None => (true, Reason::WithinLimit),
        };
        Self {
            headline,
            all: if all.len() > 1 { all } else { Standings::default() },
            allowed,
            degraded,
            reason,
        }
    }

    /// Turns an admission into a refusal for want of room in a line.
    pub(crate) fn overloaded(self) -> Self {
        if self.allowed {
            Self { allowed: false, reason: Reason::Overloaded, ..self }
        } else {
            self
        }
    }

    /// Whether the request may pass.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// Why it may or may not.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether some of this was decided without the store.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.degraded
    }

    /// The name of the limiter that refused, or else of the one with least remaining.
    #[inline]
    pub fn name(&self) -> &str {
        self.headline().name()
    }

    /// The units per period.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.headline().limit()
    }

    /// The units that could still pass now.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.headline().remaining()
    }

    /// After this wait the same request passes, unless others spend its quota first. `None` unless
    /// the reason is [`Reason::LimitReached`].
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.headline().retry_after().filter(|_| !self.allowed)
    }

    /// The time until the quota is whole again.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        self.headline().reset_after()
    }

    /// The figures of each quota, in the order of the charges. Shadow quotas are here only if the
    /// others admitted the request.
    #[inline]
    pub fn quotas(&self) -> &[Standing] {
        if self.all.is_empty() { std::slice::from_ref(&self.headline) } else { &self.all }
    }

    #[inline]
    pub(crate) fn headline(&self) -> &Standing {
        &self.headline
    }
}
