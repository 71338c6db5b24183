//! Peeking at a key, resetting it and lifting its ban, when the caller does not name its plan.

use super::charge::Charge;
use super::handle::Limiter;
use super::shape::Joined;
use crate::store::StoreError;
use crate::{Decision, Key, Pending, Quota, QuotaStatus, Reason};

impl Limiter {
    /// Says what [`check`](Self::check) would decide, and charges nothing.
    ///
    /// A key may have been charged under a [plan](Charge::plan). If it has use under a period that the
    /// limiter's own quotas lack, the figures are that plan's:
    ///
    /// ```
    /// use weirgate::{Limiter, Quota};
    ///
    /// let limiter = Limiter::new("api", Quota::per_minute(10));
    /// _ = limiter.charge("acme").plan(Quota::per_hour(2)).cost(2).check().wait();
    ///
    /// assert_eq!(limiter.peek("acme").wait().remaining(), 0);
    /// assert_eq!(limiter.peek("initech").wait().remaining(), 10);
    /// ```
    ///
    /// A limiter knows only the plans that it has been given in this process. If several have that period,
    /// the reason is [`Reason::PlanUnknown`]. For exact figures, name the plan:
    /// `limiter.charge(key).plan(plan).peek()`.
    pub fn peek(&self, key: impl Into<Key>) -> Pending<Decision> {
        let key = key.into();
        let settings = &self.0.settings;
        let known = settings.quotas.other_counters();
        if known.is_empty() || settings.override_of(&key, true).is_some() {
            return self.charge(key).peek();
        }
        let limiter = self.clone();
        let all = self.under(key, known.iter().map(|counter| counter.quota)).cost(0).peek();
        all.then(move |all| {
            let in_use = all.quotas().iter().filter(|status| status.used() > 0);
            let plan = Vec::from_iter(in_use.map(QuotaStatus::quota));
            let is_ambiguous = limiter.0.settings.quotas.has_unlisted_plans()
                || known.iter().any(|it| it.has_several_limits && plan.contains(&it.quota));
            limiter.under(key, plan).peek().map(move |decision| match is_ambiguous {
                true => decision.denied(Reason::PlanUnknown),
                false => decision,
            })
        })
    }

    /// Forgets what `key` has used, under the limiter's quotas, the key's override, and every
    /// [plan](Charge::plan) that the limiter has been given in this process.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", "1/1h".parse()?);
    /// _ = limiter.check("alice").wait();
    /// assert!(!limiter.peek("alice").wait().is_allowed());
    ///
    /// limiter.reset("alice").wait()?;
    /// assert!(limiter.peek("alice").wait().is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reset(&self, key: impl Into<Key>) -> Pending<Result<(), StoreError>> {
        self.under_every_plan(key.into()).map_or_else(fail, Charge::reset)
    }

    /// Ends the ban of `key` and forgets its offences. The result says whether there were any. If so, the
    /// key's quotas of up to a day are [reset](Self::reset), so that it is not banned again at once.
    /// [`ban`](Self::ban) has an example.
    pub fn remove_ban(&self, key: impl Into<Key>) -> Pending<Result<bool, StoreError>> {
        self.under_every_plan(key.into()).map_or_else(fail, Charge::remove_ban)
    }

    pub(super) fn under(&self, key: Key, quotas: impl IntoIterator<Item = Quota>) -> Charge<'_> {
        self.charge(key).with_plan(self.0.settings.quotas.uncached_plan(&Vec::from_iter(quotas)))
    }

    fn under_every_plan(&self, key: Key) -> Result<Charge<'_, Joined<'_>>, StoreError> {
        let quotas = &self.0.settings.quotas;
        if quotas.has_unlisted_plans() {
            return Err(StoreError::invalid(
                "this limiter has too many plans to try them all; name the key's plan, as in \
                 `limiter.charge(key).plan(plan).reset()`",
            ));
        }
        let others = quotas.other_counters().into_iter().map(|counter| counter.quota);
        Ok(self.charge(key).and(self.under(key, others)))
    }
}

fn fail<T>(error: StoreError) -> Pending<Result<T, StoreError>> {
    Pending::ready(Err(error))
}
