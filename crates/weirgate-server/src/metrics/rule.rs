//! One rule's metrics.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use weirgate::{Event, Outcome, QuotaStatus, Reason};
use weirgate_rules::per_worker::PerWorker;

use super::activity::Activity;

pub const OUTCOMES: [Outcome; 4] =
    [Outcome::Allowed, Outcome::Refused, Outcome::ShadowRefused, Outcome::Unavailable];
const HISTORY_SECONDS: usize = 120;

/// Decisions, in the order of [`OUTCOMES`].
type Counts = [u64; OUTCOMES.len()];

pub struct RuleMetrics {
    counts: PerWorker<[AtomicU64; OUTCOMES.len()]>,
    pub activity: Activity,
    pub(super) degraded: Counter,
    pub bans_started: Counter,
    /// The refusals of banned keys.
    pub(super) banned: Counter,
    /// Responses that did not show their cost.
    pub unread_costs: Counter,
    /// Bodies that lacked a field of the key.
    pub missing_fields: Counter,
    /// The counts at each of the last seconds.
    history: Mutex<VecDeque<Counts>>,
}

impl Default for RuleMetrics {
    fn default() -> Self {
        Self {
            counts: PerWorker::default(),
            activity: Activity::default(),
            degraded: Counter::default(),
            bans_started: Counter::default(),
            banned: Counter::default(),
            unread_costs: Counter::default(),
            missing_fields: Counter::default(),
            history: Mutex::new([Counts::default()].into()),
        }
    }
}

impl RuleMetrics {
    pub fn count(&self, event: &Event<'_>) {
        let outcome = event.outcome();
        if let Some(at) = OUTCOMES.iter().position(|&known| known == outcome) {
            self.counts.own()[at].fetch_add(1, Relaxed);
        }
        if event.decision().is_degraded() {
            self.degraded.inc();
        }
        if matches!(outcome, Outcome::Refused | Outcome::ShadowRefused) {
            let is_ban = |quota_status: &QuotaStatus| {
                quota_status.reason() == Reason::Banned && quota_status.name() == event.name()
            };
            if event.decision().quotas().iter().any(is_ban) {
                self.banned.inc();
            }
        }
        self.activity.add(event);
    }

    pub fn counts(&self) -> Counts {
        std::array::from_fn(|at| self.counts.all().map(|own| own[at].load(Relaxed)).sum())
    }

    pub(super) fn sample(&self) {
        let mut history = self.history.lock();
        history.push_back(self.counts());
        if history.len() > HISTORY_SECONDS + 1 {
            history.pop_front();
        }
    }

    /// The decisions in each of the last seconds, oldest first.
    pub fn per_second(&self) -> Vec<Counts> {
        let history = self.history.lock();
        let steps = history.iter().zip(history.iter().skip(1));
        steps.map(|(before, after)| std::array::from_fn(|at| after[at] - before[at])).collect()
    }
}
