use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::time::Duration;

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

/// A list that is kept out of line, since a small decision makes every check faster. Each thread
/// reuses the lists that it drops, so that they cost no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::box_collection, reason = "one word in place of three")]
struct Standings(Option<Box<Vec<Standing>>>);

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Vec<Standing>>>> = const { RefCell::new(Vec::new()) };
}

impl FromIterator<Standing> for Standings {
    fn from_iter<I: IntoIterator<Item = Standing>>(standings: I) -> Self {
        let mut list =
            SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        list.extend(standings);
        Self(Some(list))
    }
}

impl Drop for Standings {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        #[expect(clippy::box_collection, reason = "the box is what is reused")]
        fn keep(mut list: Box<Vec<Standing>>) {
            list.clear();
            _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < 64 && list.capacity() <= 16 {
                    spare.push(list);
                }
            });
        }
        if let Some(list) = self.0.take() {
            keep(list);
        }
    }
}

impl Deref for Standings {
    type Target = [Standing];

    #[inline]
    fn deref(&self) -> &[Standing] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

/// A limiter's name. A short one is dropped without a call, so that a decision can stay in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name(ManuallyDrop<SmolStr>);

impl From<&SmolStr> for Name {
    #[inline(always)]
    fn from(name: &SmolStr) -> Self {
        Self(ManuallyDrop::new(name.clone()))
    }
}

impl Drop for Name {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_heap_allocated() {
            drop(std::mem::take(&mut *self.0));
        }
    }
}

/// Where a key stands against one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub(crate) name: Name,
    pub(crate) quota: Quota,
    pub(crate) reading: Reading,
    pub(crate) shadow: bool,
    pub(crate) known: bool,
}

impl Standing {
    /// The name of the limiter.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name.0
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
