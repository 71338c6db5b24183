//! The counters of a capacity that is a number. They are in the limiter's store, so a fleet shares them.
//!
//! A capacity over time has two. A sliding window sees that it is never exceeded. A token bucket spreads it
//! over the period, and refills a little slower, so that the window keeps room for a client that asks little.

use std::sync::Arc;

use crate::limiter::part::Part;
use crate::limiter::queue::WaitQueues;
use crate::limiter::settings::{Settings, SettingsRef, SharedSettings};
use crate::quota::Kind;
use crate::{Key, Quota};

/// The bucket holds this fraction of the limit: 25 means a twenty-fifth.
const BURST: u64 = 25;
/// A modest client may draw on it this much further, and so does not wait behind a batch job's debt.
pub const MODEST_BURST: u64 = 8;
/// The others leave this fraction of the window.
const HEADROOM: u64 = 50;

pub struct Counter {
    pub quota: Quota,
    pub limiter: SharedSettings,
}

impl Counter {
    pub fn new(quota: Quota, owner: &Settings, queues: &Arc<WaitQueues>) -> Self {
        Self { quota, limiter: SharedSettings::new(owner.for_capacity(quota, queues.clone())) }
    }

    pub fn part(&self, key: Key, cost: u64, is_modest: bool) -> Part<'_> {
        let Quota { limit, .. } = self.quota;
        let quotas = &self.limiter.settings.quotas;
        let plan = if self.quota.is_concurrency() {
            quotas.plan(&[])
        } else {
            let (window, burst) = match is_modest {
                true => (limit, (limit / MODEST_BURST).max(1)),
                false => (limit - limit / HEADROOM, (limit / BURST).max(1)),
            };
            // A request that is larger than the bucket passes when that is full, and leaves a debt.
            let window = window.max(cost.min(limit));
            let both = [
                Quota { limit: window, burst: window, ..self.quota },
                Quota {
                    limit: limit - limit / BURST,
                    burst: burst.max(cost.min(limit)),
                    kind: Kind::Bucket,
                    ..self.quota
                },
            ];
            if cost <= burst { quotas.plan(&both) } else { quotas.uncached_plan(&both) }
        };
        let limiter = SettingsRef::Borrowed(&self.limiter);
        Part { cost, has_cost: true, plan, ..Part::new(limiter, key) }
    }
}
