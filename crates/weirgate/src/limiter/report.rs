//! Telling observers and the log what each limiter made of a request.

use tracing::Level;

use super::event::{Event, Outcome};
use super::settings::Settings;
use crate::{Decision, Key, Reason, Standing};

/// Whose counter a standing is of.
#[derive(Clone, Copy)]
pub(super) struct Judged<'a> {
    pub limiter: &'a Settings,
    pub key: &'a Key,
}

impl Judged<'_> {
    /// Whether both are quotas of one limiter, for one key.
    pub fn is_sibling(self, other: Self) -> bool {
        self.limiter.is_same(other.limiter) && self.key == other.key
    }
}

#[inline(always)]
pub(super) fn is_wanted(limiter: &Settings) -> bool {
    !limiter.observers.is_empty() || tracing::enabled!(target: "weirgate", Level::DEBUG)
}

/// It takes copies, so that a check without observers can keep its own in registers.
#[inline(never)]
pub(super) fn single(limiter: &Settings, key: Key, standing: Standing) {
    let decision = Decision::single(standing);
    tell(Judged { limiter, key: &key }, decision.headline(), &decision);
}

/// Reports once for each limiter and key. `judged` has an item for each of the decision's quotas.
#[inline(never)]
pub(super) fn list<'a>(decision: &Decision, judged: impl Iterator<Item = Judged<'a>> + Clone) {
    let all = judged.zip(decision.quotas());
    for (at, (this, standing)) in all.clone().enumerate() {
        let is_told = || all.clone().take(at).any(|(earlier, _)| earlier.is_sibling(this));
        if !is_wanted(this.limiter) || is_told() {
            continue;
        }
        let refusing = all.clone().find(|(other, its)| !its.has_room() && other.is_sibling(this));
        tell(this, refusing.map_or(standing, |(_, its)| its), decision);
    }
}

/// `standing` is of the limiter's quota that refused, if any did.
fn tell(Judged { limiter, key }: Judged<'_>, standing: &Standing, decision: &Decision) {
    let Some(outcome) = outcome(standing, decision) else { return };
    let name = standing.name();
    let degraded = decision.is_degraded();
    tracing::debug!(target: "weirgate", limiter = name, %key, %outcome, degraded, "checked");
    for observer in &limiter.observers {
        observer(&Event { name, key, outcome, decision });
    }
}

/// `None` if the limiter had room, and another one refused.
fn outcome(standing: &Standing, decision: &Decision) -> Option<Outcome> {
    if !standing.has_room() {
        Some(if standing.is_shadow() { Outcome::ShadowRefused } else { Outcome::Refused })
    } else if decision.is_allowed() {
        Some(Outcome::Allowed)
    } else if matches!(
        decision.reason(),
        Reason::StoreFailed | Reason::Overloaded | Reason::PlaceNotHeld
    ) {
        Some(Outcome::Unavailable)
    } else {
        None
    }
}
