use std::sync::Arc;

use super::quotas::{InForce, Plan};
use super::settings::Settings;
use crate::Key;

/// One of the joined charges.
#[derive(Clone)]
pub(super) struct Part {
    pub limiter: Arc<Settings>,
    pub key: Key,
    /// `None` if none was given, which makes it 1.
    pub cost: Option<u64>,
    pub plan: Plan,
}

impl Part {
    #[inline(always)]
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    #[inline(always)]
    pub fn quotas(&self) -> InForce<'_> {
        self.limiter.quotas.under(&self.plan)
    }
}
