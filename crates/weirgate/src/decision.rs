use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::Quota;
use crate::algorithm::{NEVER, Reading};

/// Up to this many quotas are decided without allocating.
pub(crate) const INLINE: usize = 3;

/// Why a [`Decision`] came out as it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Every quota had room.
    WithinLimit,
    /// A quota has no room now, and will have after [`Decision::retry_after`].
    LimitReached,
    /// The cost is above a limit, or a bucket's burst, so waiting does not help.
    CostTooHigh,
    /// The store failed, and [`OnStoreFailure`](crate::OnStoreFailure) allowed or denied.
    StoreFailed,
    /// Too many checks were waiting, for the store or in a paced line. Always a refusal, so that a
    /// burst cannot switch the limiter off.
    Overloaded,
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
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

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
    /// Never empty.
    standings: Standings,
    headline: u32,
    allowed: bool,
    degraded: bool,
    reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Standings {
    One(Standing),
    Many(SmallVec<[Standing; INLINE]>),
}

impl Decision {
    #[inline(always)]
    pub(crate) fn single(standing: Standing) -> Self {
        let reason = standing.reason();
        let (allowed, standings) = (reason == Reason::WithinLimit, Standings::One(standing));
        Self { standings, headline: 0, allowed, degraded: false, reason }
    }

    /// `denied` is a refusal that no quota made.
    pub(crate) fn combine(
        mut standings: SmallVec<[Standing; INLINE]>,
        degraded: bool,
        denied: Option<Reason>,
    ) -> Self {
        let rank = |s: &Standing| (s.shadow, !s.reading.wait, !s.known, s.reading.remaining);
        let headline = (0..standings.len()).min_by_key(|&at| rank(&standings[at])).unwrap_or(0);
        let unknown = standings.iter().any(|s| !s.known && !s.shadow);
        let refusal = standings.get(headline).filter(|s| !s.shadow && !s.has_room());
        let (allowed, reason) = match refusal.map(Standing::reason).or(denied) {
            Some(reason) => (false, reason),
            None if unknown => (true, Reason::StoreFailed),
            None => (true, Reason::WithinLimit),
        };
        let standings = match standings.len() {
            1 => Standings::One(standings.remove(0)),
            _ => Standings::Many(standings),
        };
        Self { standings, headline: headline as u32, allowed, degraded, reason }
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
        match &self.standings {
            Standings::One(standing) => std::slice::from_ref(standing),
            Standings::Many(standings) => standings,
        }
    }

    #[inline]
    pub(crate) fn headline(&self) -> &Standing {
        match &self.standings {
            Standings::One(standing) => standing,
            Standings::Many(standings) => &standings[self.headline as usize],
        }
    }
}

/// Where a key stands against one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub(crate) name: SmolStr,
    pub(crate) quota: Quota,
    pub(crate) reading: Reading,
    pub(crate) shadow: bool,
    pub(crate) known: bool,
}

impl Standing {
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
        self.reading.remaining
    }

    /// Whether this quota had room for the cost.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.reading.wait == 0
    }

    /// The time until this quota has room for the cost. `None` if it has now, or never will.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.reason() == Reason::LimitReached).then(|| Duration::from_micros(self.reading.wait))
    }

    /// The time until this quota is whole again.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.reading.reset)
    }

    /// Whether the limiter is in [shadow mode](crate::Limiter::with_shadow).
    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// Whether the figures were read from a counter. If the store failed, they are those of an
    /// unused quota.
    pub fn is_known(&self) -> bool {
        self.known
    }

    #[inline]
    fn reason(&self) -> Reason {
        match self.reading.wait {
            0 => Reason::WithinLimit,
            NEVER => Reason::CostTooHigh,
            _ => Reason::LimitReached,
        }
    }
}
