use std::cmp::Reverse;
use std::mem::ManuallyDrop;
use std::time::Duration;

use smol_str::SmolStr;

use super::reason::Reason;
use crate::Quota;
use crate::algorithm::{Cause, Reading};

/// Where a key stands against one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    name: Name,
    quota: Quota,
    reading: Reading,
    shadow: bool,
    known: bool,
}

impl Standing {
    #[inline(always)]
    pub(crate) fn new(name: &SmolStr, quota: Quota, reading: Reading) -> Self {
        Self { name: Name::from(name), quota, reading, shadow: false, known: true }
    }

    /// The figures of an unused quota, in place of those of a counter that was not read.
    pub(crate) fn unknown(name: &SmolStr, quota: Quota, cost: u64) -> Self {
        let unused = Reading::new(quota.burst, 0, 0);
        let reading = if cost > quota.burst { unused.cost_too_high() } else { unused };
        Self { known: false, ..Self::new(name, quota, reading) }
    }

    pub(crate) fn with_shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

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
        self.reading.has_room()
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

    /// Why this quota had room for the cost, or had none. If the store failed, that is as if the
    /// quota was unused.
    #[inline]
    pub fn reason(&self) -> Reason {
        match self.reading.cause {
            Cause::Room => Reason::WithinLimit,
            Cause::LimitReached => Reason::LimitReached,
            Cause::CostTooHigh => Reason::CostTooHigh,
        }
    }

    /// Of several standings, the one that speaks for all: an enforced one before a shadow, then the
    /// one with the longest wait, and then the one that is known to have least remaining.
    #[inline]
    pub(super) fn foremost<'a>(standings: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        standings.min_by_key(|standing| {
            let Reading { cause, wait, remaining, .. } = standing.reading;
            let wait = if cause == Cause::CostTooHigh { u64::MAX } else { wait };
            (standing.shadow, Reverse(wait), !standing.known, remaining)
        })
    }
}

/// A limiter's name. A short one is dropped without a call, so that a decision can stay in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Name(ManuallyDrop<SmolStr>);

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
