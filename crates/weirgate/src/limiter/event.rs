use std::fmt;
use std::sync::Arc;

use tracing::Level;

use crate::{Decision, Key, Reason, Standing};

pub(super) type Observer = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// What one limiter made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The request passed.
    Allowed,
    /// This limiter refused it.
    Refused,
    /// It passed, but this limiter would have refused it outside shadow mode.
    ShadowRefused,
    /// It was refused because the store failed or was overloaded.
    Unavailable,
}

impl Outcome {
    /// The name in snake case, such as `shadow_refused`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::ShadowRefused => "shadow_refused",
            Self::Unavailable => "unavailable",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One limiter's part in a check, for [observers](crate::Limiter::with_observer).
///
/// A limiter that had room for a request that another one refused has no event. The name and the
/// outcome make good metric labels. The key does not: clients can invent any number of them.
///
/// Each event is also a `tracing` event at the debug level, with the target `weirgate`.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    name: &'a str,
    key: &'a Key,
    outcome: Outcome,
    decision: &'a Decision,
}

impl Event<'_> {
    /// The limiter's name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Who was judged.
    pub fn key(&self) -> &Key {
        self.key
    }

    /// What this limiter made of the request.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The decision of all the limiters that were charged together.
    pub fn decision(&self) -> &Decision {
        self.decision
    }
}

#[inline(always)]
pub(super) fn is_wanted(observers: &[Observer]) -> bool {
    !observers.is_empty() || tracing::enabled!(target: "weirgate", Level::DEBUG)
}

#[inline(never)]
pub(super) fn report_single(observers: &[Observer], key: Key, standing: Standing) {
    let decision = Decision::single(standing);
    report(observers, &key, &decision.quotas()[0], &decision);
}

/// `standing` is the limiter's quota that refused, if any did.
pub(super) fn report(observers: &[Observer], key: &Key, standing: &Standing, decision: &Decision) {
    let outcome = match (decision.reason(), standing.has_room()) {
        (_, false) if standing.is_shadow() => Outcome::ShadowRefused,
        (_, false) => Outcome::Refused,
        _ if decision.is_allowed() => Outcome::Allowed,
        (Reason::StoreFailed | Reason::Overloaded, _) => Outcome::Unavailable,
        _ => return,
    };
    let (name, degraded) = (standing.name(), decision.is_degraded());
    tracing::debug!(target: "weirgate", limiter = name, %key, %outcome, degraded, "checked");
    observers.iter().for_each(|observer| observer(&Event { name, key, outcome, decision }));
}
