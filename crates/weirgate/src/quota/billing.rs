//! The quotas of a plan that is sold: money, totals, soft limits and credits.

use std::ops::Range;

use super::{DAY, FOREVER, Kind, MAX_UNITS, Measure, Quota, SECOND};
use crate::money::MAX_NANOS;

/// The most that a counter of money holds. It is below 2^53, so that it is exact in Lua.
const MAX_MONEY_USED: u64 = 8 * MAX_NANOS;

impl Quota {
    /// Whether this counts money, as `$500/month` does.
    #[inline]
    pub fn is_money(&self) -> bool {
        self.measure == Measure::MONEY
    }

    /// Whether this never renews, as with `1000 total`.
    #[inline]
    pub const fn is_total(&self) -> bool {
        self.period == FOREVER
    }

    /// Whether use may go past the limit, as with `10000/month soft`.
    ///
    /// ```
    /// use weirgate::Limiter;
    ///
    /// let api = Limiter::new("api", "2/month soft".parse()?).with_quota("3/month".parse()?);
    /// assert!(api.quotas()[0].is_soft());
    /// assert_eq!(api.quotas()[0].to_string(), "2/month soft up to 3");
    ///
    /// let passed = [(); 4].map(|()| api.check("acme").wait().is_allowed());
    /// assert_eq!(passed, [true, true, true, false]);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[inline]
    pub fn is_soft(&self) -> bool {
        self.burst > self.limit && !self.is_bucket()
    }

    /// The use at which requests are refused. A soft quota may have none.
    #[inline]
    pub fn cap(&self) -> Option<u64> {
        Some(self.burst).filter(|&cap| cap <= self.max_used())
    }

    /// Whether this is a `total`, or a calendar quota of a day or longer. The
    /// [usage record](crate::Limiter::with_usage_record) can tell the use of such a quota.
    pub fn is_billable(&self) -> bool {
        self.is_total() || (self.is_calendar() && self.period >= DAY)
    }

    /// The day on which a quota's month starts. `None` for any other quota.
    #[doc(hidden)]
    pub fn billing_day(&self) -> Option<u8> {
        if let Kind::Calendar(schedule) = self.kind { schedule.billing_day() } else { None }
    }

    /// A month from `day` on, which is from 1 to 31. Any other quota stays as it is.
    #[doc(hidden)]
    #[must_use]
    #[cfg_attr(not(feature = "calendar"), allow(unreachable_code))]
    pub fn with_billing_day(self, day: u8) -> Self {
        let Kind::Calendar(schedule) = self.kind else { return self };
        Self { kind: Kind::Calendar(schedule.with_billing_day(day.clamp(1, 31))), ..self }
    }

    /// The calendar window at a time. All are in microseconds of Unix time.
    #[doc(hidden)]
    pub fn window_at(&self, time: u64) -> Option<Range<u64>> {
        let Kind::Calendar(schedule) = self.kind else { return None };
        let window = schedule.window_at(time / SECOND);
        Some(window.start * SECOND..window.end * SECOND)
    }

    /// The most that the quota's counter holds.
    #[inline(always)]
    pub(crate) fn max_used(&self) -> u64 {
        if self.is_money() && !self.is_rate() { MAX_MONEY_USED } else { MAX_UNITS }
    }

    /// A quota that counts on the same counter, and never refuses.
    pub(crate) fn unlimited(self) -> Self {
        Self { limit: self.max_used() + 1, burst: self.max_used() + 1, ..self }
    }

    /// Whether this is a billable quota, and `used` is at least `percent` of its limit.
    pub(crate) fn is_reached(&self, used: u64, percent: u32) -> bool {
        let is_enough = u128::from(used) * 100 >= u128::from(self.limit) * u128::from(percent);
        self.is_billable() && !self.is_unlimited() && used > 0 && is_enough
    }

    /// Whether credits can raise this quota.
    #[doc(hidden)]
    pub fn takes_credits(&self) -> bool {
        !self.is_concurrency() && !self.is_bucket() && !self.is_unlimited()
    }

    /// The same with `credits` more for its limit and its cap, as far as its counter holds them.
    pub(crate) fn raised_by(self, credits: u64) -> Self {
        let max = if self.is_rate() { MAX_UNITS.min(self.period * 1000) } else { self.max_used() };
        let raise = |units: u64| units.saturating_add(credits).min(max).max(units);
        Self { limit: raise(self.limit), burst: raise(self.burst), ..self }
    }
}
