//! Reports each limiter's outcome to its observers and to the log.

use tracing::Level;

use super::event::{Event, Outcome};
use super::settings::Settings;
use crate::{Decision, Key, QuotaStatus, Reason};

/// The limiter and key that a quota status belongs to.
#[derive(Clone, Copy)]
pub(super) struct LimiterKey<'a> {
    pub limiter: &'a Settings,
    pub key: &'a Key,
}

impl LimiterKey<'_> {
    /// Whether both have the same limiter and key.
    pub fn is_sibling(self, other: Self) -> bool {
        self.limiter.is_same(other.limiter) && self.key == other.key
    }
}

#[inline(always)]
pub(super) fn is_wanted(limiter: &Settings) -> bool {
    !limiter.observers.is_empty() || tracing::enabled!(target: "weirgate", Level::DEBUG)
}

/// Takes copies, so that a check without observers can keep its key and status in registers.
#[inline(never)]
pub(super) fn single(limiter: &Settings, key: Key, status: QuotaStatus) {
    let decision = Decision::single(status);
    emit(LimiterKey { limiter, key: &key }, decision.deciding(), &decision);
}

/// Reports once for each limiter and key. `limiter_key` has an item for each of the decision's quotas.
#[inline(never)]
pub(super) fn list<'a>(
    decision: &Decision,
    limiter_key: impl Iterator<Item = LimiterKey<'a>> + Clone,
) {
    let all = limiter_key.zip(decision.quotas());
    for (at, (this, status)) in all.clone().enumerate() {
        let is_reported = || all.clone().take(at).any(|(earlier, _)| earlier.is_sibling(this));
        if !is_wanted(this.limiter) || is_reported() {
            continue;
        }
        let refusing = all
            .clone()
            .find(|(other, other_status)| !other_status.has_room() && other.is_sibling(this));
        emit(this, refusing.map_or(status, |(_, other_status)| other_status), decision);
    }
}

/// `status` is that of the limiter's refusing quota, if it has one.
fn emit(LimiterKey { limiter, key }: LimiterKey<'_>, status: &QuotaStatus, decision: &Decision) {
    let Some(outcome) = outcome(status, decision) else { return };
    let name = status.name();
    let degraded = decision.is_degraded();
    tracing::debug!(target: "weirgate", limiter = name, %key, %outcome, degraded, "checked");
    for observer in &limiter.observers {
        observer(&Event { name, key, outcome, decision });
    }
}

/// `None` if the limiter had room, and another one refused.
fn outcome(status: &QuotaStatus, decision: &Decision) -> Option<Outcome> {
    if !status.has_room() {
        Some(if status.is_shadow() { Outcome::ShadowRefused } else { Outcome::Refused })
    } else if decision.is_allowed() {
        Some(Outcome::Allowed)
    } else if matches!(
        decision.reason(),
        Reason::StoreFailed | Reason::Overloaded | Reason::NeedsPermit | Reason::NeedsPrice
    ) {
        Some(Outcome::Unavailable)
    } else {
        None
    }
}
