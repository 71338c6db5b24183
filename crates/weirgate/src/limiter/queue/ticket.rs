//! A waiter's rank, and the forecast of its wait.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Quota;

/// A check's rank in any queue that it joins. Of one client's, the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::limiter) struct Ticket(pub(super) u64);

impl Ticket {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What the first waiter in a queue of delayed checks learned from its last check.
#[derive(Clone, Copy)]
pub(in crate::limiter) struct Forecast {
    pub quota: Quota,
    /// When `quota` has room for `units`.
    pub room_at: u64,
    pub units: u64,
}

impl Forecast {
    /// The earliest time by which the first `units` of the queue can have passed.
    pub fn admits(&self, units: u64) -> u64 {
        let Quota { limit, period, .. } = self.quota;
        if self.quota.is_concurrency() || limit == 0 {
            return 0;
        }
        let more = if self.quota.is_bucket() {
            u128::from(units.saturating_sub(self.units)) * u128::from(period) / u128::from(limit)
        } else {
            u128::from(units.saturating_sub(1) / limit) * u128::from(period)
        };
        self.room_at.saturating_add(more.try_into().unwrap_or(u64::MAX))
    }
}
