//! One limiter's part in a charge.

use std::sync::Arc;

use smallvec::SmallVec;

use super::quotas::{InForce, Plan};
use super::settings::SettingsRef;
use crate::store::INLINE;
use crate::{Key, Quota};

pub(super) type PartList<'a> = SmallVec<[Part<'a>; INLINE]>;

/// A key and a cost, charged to one limiter.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "only sealed traits name it")]
pub struct Part<'a> {
    pub(super) limiter: SettingsRef<'a>,
    pub(super) key: Key,
    pub(super) cost: u64,
    /// Whether the cost was given. An `Option` would take a part past 128 bytes, where copies get slower.
    pub(super) has_cost: bool,
    pub(super) plan: Plan,
    /// For how many microseconds its quotas may hold the request back.
    pub(super) max_delay: u64,
    /// The key's share of a capacity.
    pub(super) weight: f32,
    /// Few charges have any, so they are on the heap.
    pub(super) details: Option<Arc<Details>>,
}

/// What money quotas and the usage record know of a charge.
#[derive(Clone, Default)]
pub(super) struct Details {
    /// In billionths of a dollar.
    pub price: Option<u64>,
    pub model: Option<Arc<str>>,
    pub label: Option<Arc<str>>,
}

impl<'a> Part<'a> {
    /// A charge of one unit.
    #[inline(always)]
    pub(super) fn new(limiter: SettingsRef<'a>, key: Key) -> Self {
        Self {
            limiter,
            key,
            cost: 1,
            has_cost: false,
            plan: Plan::None,
            max_delay: 0,
            weight: 1.0,
            details: None,
        }
    }

    #[inline]
    pub(super) fn price(&self) -> Option<u64> {
        self.details.as_ref()?.price
    }

    /// What the charge takes of `quota`. Without a price, it asks whether any money is left.
    #[inline(always)]
    pub(super) fn amount(&self, quota: Quota) -> u64 {
        if quota.is_money() { self.price().unwrap_or(self.cost().min(1)) } else { self.cost() }
    }

    /// Whether the charge was given a cost or a price.
    #[inline(always)]
    pub(super) fn is_given(&self) -> bool {
        self.has_cost || self.price().is_some()
    }

    #[inline(always)]
    pub(super) fn cost(&self) -> u64 {
        self.cost
    }

    #[inline(always)]
    pub(super) fn quotas(&self) -> InForce<'_> {
        self.limiter.quotas.under(&self.plan)
    }

    pub(super) fn to_static(&self) -> Part<'static> {
        let Self { key, cost, has_cost, max_delay, weight, .. } = *self;
        let limiter = SettingsRef::Owned(self.limiter.to_arc());
        Part {
            limiter,
            key,
            cost,
            has_cost,
            plan: self.plan.clone(),
            max_delay,
            weight,
            details: self.details.clone(),
        }
    }
}

pub(super) fn to_static(parts: &[Part<'_>]) -> Vec<Part<'static>> {
    parts.iter().map(Part::to_static).collect()
}

/// Whether settling replaces the cost of `parts[at]`. It does for each part that was given a cost, and
/// for the first if none was.
#[inline]
pub(super) fn is_estimate(parts: &[Part<'_>], at: usize) -> bool {
    parts[at].is_given() || (at == 0 && !parts.iter().any(Part::is_given))
}
