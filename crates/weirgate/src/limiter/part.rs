//! One limiter's part in a charge.

use smallvec::SmallVec;

use super::quotas::{InForce, Plan};
use super::settings::SettingsRef;
use crate::Key;
use crate::store::INLINE;

pub(super) type PartList<'a> = SmallVec<[Part<'a>; INLINE]>;

/// A key and a cost, charged to one limiter.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "only sealed traits name it")]
pub struct Part<'a> {
    pub(super) limiter: SettingsRef<'a>,
    pub(super) key: Key,
    /// `None` if no cost was given, which makes it 1.
    pub(super) cost: Option<u64>,
    pub(super) plan: Plan,
    /// For how many microseconds its quotas may hold the request back.
    pub(super) max_delay: u64,
    /// The key's share of a capacity.
    pub(super) weight: f32,
}

impl Part<'_> {
    #[inline(always)]
    pub(super) fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    #[inline(always)]
    pub(super) fn quotas(&self) -> InForce<'_> {
        self.limiter.quotas.under(&self.plan)
    }

    pub(super) fn to_static(&self) -> Part<'static> {
        let Self { key, cost, max_delay, weight, .. } = *self;
        let limiter = SettingsRef::Owned(self.limiter.to_arc());
        Part { limiter, key, cost, plan: self.plan.clone(), max_delay, weight }
    }
}

pub(super) fn to_static(parts: &[Part<'_>]) -> Vec<Part<'static>> {
    parts.iter().map(Part::to_static).collect()
}

/// Whether settling replaces the cost of `parts[at]`. It does for each part that was given a cost, and
/// for the first if none was.
#[inline]
pub(super) fn is_estimate(parts: &[Part<'_>], at: usize) -> bool {
    parts[at].cost.is_some() || (at == 0 && parts.iter().all(|part| part.cost.is_none()))
}
