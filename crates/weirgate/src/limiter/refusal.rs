//! A request that got no permit.

use std::fmt;
use std::thread::LocalKey;

use crate::reused::{Reusable, Reused, Spares};
use crate::{Decision, Reason};

/// The error of [`acquire`](crate::Limiter::acquire): the request was not admitted, and was charged
/// nothing.
///
/// ```
/// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(1));
/// _ = limiter.acquire("alice").wait();
///
/// let refusal = limiter.acquire("alice").wait().unwrap_err();
/// assert!(refusal.decision().retry_after().is_some());
/// ```
///
/// In axum and actix-web it is a response: 429 with `Retry-After`, or 503 if the store has failed. So a
/// handler can return it with `?`.
#[derive(Clone)]
pub struct Refusal(
    /// A pooled box keeps a `Result` with this error small. It is empty only in the pool.
    Reused<Option<Decision>>,
);

impl Refusal {
    #[inline(always)]
    pub(crate) fn new(decision: Decision) -> Self {
        let mut boxed = Reused::default();
        *boxed = Some(decision);
        Self(boxed)
    }

    /// Why the request was refused, and for how long.
    #[inline]
    pub fn decision(&self) -> &Decision {
        self.0.as_ref().expect("`new` fills the box")
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refusal").field(self.decision()).finish()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decision = self.decision();
        let cause = match decision.reason() {
            Reason::WithinLimit | Reason::LimitReached => "its limit is reached",
            Reason::CostTooHigh => "the cost is more than its quota ever allows",
            Reason::StoreFailed => "its store has failed",
            Reason::Overloaded => "too many checks are waiting",
            Reason::OverShare => "the key has had its share of the capacity",
            Reason::NoCapacity => "its capacity is used up",
            Reason::Banned => "the key is banned",
            Reason::NeedsPrice => "a quota of money needs a `price`",
            Reason::NeedsPermit => "a concurrency limit needs `acquire`",
            Reason::PlanUnknown => "the key's plan is unknown",
        };
        write!(f, "the limiter {:?} refused, since {cause}", decision.name())?;
        decision.retry_after().map_or(Ok(()), |wait| write!(f, "; try again in {wait:.1?}"))
    }
}

impl std::error::Error for Refusal {}

impl Reusable for Option<Decision> {
    #[inline]
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Option<Decision>> = const { Spares::new(Vec::new()) });
        &SPARES
    }

    #[inline]
    fn recycle(&mut self) -> usize {
        *self = None;
        1
    }
}
