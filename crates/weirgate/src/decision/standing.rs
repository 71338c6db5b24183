use std::mem::ManuallyDrop;
use std::time::Duration;

use smol_str::SmolStr;

use super::Reason;
use crate::Quota;
use crate::algorithm::{NEVER, Reading};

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
    pub(super) fn reason(&self) -> Reason {
        match self.reading.wait {
            0 => Reason::WithinLimit,
            NEVER => Reason::CostTooHigh,
            _ => Reason::LimitReached,
        }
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
