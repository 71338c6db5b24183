//! A counter as a server reported it, and the states that follow from that.

use crate::algorithm::{CounterState, PreparedQuota, Span, slots};

/// A counter after all repeats of a job. Times are in microseconds from that moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot {
    /// A window's units, a bucket's slack, or the concurrency slots in use.
    pub used: u64,
    /// The time until a window has room for the job's cost. After a renewal, 1 means that the lease
    /// was lost.
    pub wait: u64,
    pub reset: u64,
    /// The time until the first of a window's units expires, or 0 if the server did not say.
    pub steady: u64,
    pub generation: u16,
}

impl Snapshot {
    /// The snapshot of a counter that was left with `state`.
    #[cfg(feature = "postgres")]
    pub fn of(
        prepared: &PreparedQuota,
        stored: &crate::algorithm::StoredCounter,
        state: CounterState,
        now: u64,
    ) -> Self {
        let (used, steady) = prepared.contents(stored, now);
        let reset = stored.ends().saturating_sub(now);
        Self { used, wait: state.wait, reset, steady, generation: stored.generation() }
    }

    /// The counter's state for `cost`. A window's wait is known only for the job's own cost.
    pub fn state(&self, prepared: &PreparedQuota, cost: u64) -> CounterState {
        if cost > prepared.quota.burst {
            return self.state(prepared, 0).cost_too_high();
        }
        if prepared.quota.is_bucket() {
            return prepared.rate.state(self.debt(prepared), cost);
        }
        if prepared.quota.is_concurrency() {
            return slots::state(&prepared.quota, self.used, cost);
        }
        CounterState::of_window(
            prepared.quota.burst,
            self.used,
            cost,
            || self.wait.max(1),
            self.reset,
        )
    }

    /// The snapshot before the last `units` were charged.
    pub fn before(self, prepared: &PreparedQuota, units: u64) -> Self {
        if prepared.quota.is_bucket() {
            let debt = prepared.rate.subtract(self.debt(prepared), prepared.rate.span(units));
            Self { used: debt.slack, reset: debt.micros, ..self }
        } else {
            Self { used: self.used.saturating_sub(units), ..self }
        }
    }

    /// Whether [`after`](Self::after) is exact for `time`.
    pub fn is_exact_after(&self, prepared: &PreparedQuota, time: u64) -> bool {
        prepared.quota.is_bucket() || self.reset == 0 || time < self.steady
    }

    /// The snapshot after `time`, if nothing is charged meanwhile.
    pub fn after(self, time: u64) -> Self {
        let reset = self.reset.saturating_sub(time);
        let used = if reset == 0 { 0 } else { self.used };
        Self { used, reset, wait: self.wait.saturating_sub(time), ..self }
    }

    fn debt(&self, prepared: &PreparedQuota) -> Span {
        Span { micros: self.reset, slack: self.used % prepared.rate.ticks }
    }
}
