//! A limiter's link to its store's usage record.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::quotas::Quotas;
use crate::quota::{DAY, Kind, SECOND, Schedule};
use crate::store::usage::{Client, Sheet, Sum};
use crate::store::{Day, NamedQuota, Usage, UsageRecord};
use crate::{Clock, Quota};

/// Bits for a day's number. The second at which that day ends is above them.
const DAY_BITS: u32 = 20;

pub(super) struct Recorder {
    pub record: UsageRecord,
    /// One quota for each counter that counts all of a key's use, whichever plan the key is on. So a key that
    /// changes plans finds its use there.
    pub tracked: Vec<Quota>,
    sheet: Arc<Sheet>,
    /// `None` for UTC.
    days: Option<Schedule>,
    clock: Clock,
    today: AtomicU64,
}

impl Recorder {
    /// `more` has the quotas of the plans that charges may have.
    pub fn new(record: UsageRecord, own: &Quotas, more: &[Quota], clock: Clock) -> Self {
        let mut all = Vec::from_iter(
            own.without_plan().iter().map(NamedQuota::quota).chain(more.iter().copied()),
        );
        let mut tracked: Vec<Quota> = Vec::new();
        for quota in all.iter().filter(|quota| quota.is_billable()) {
            if !tracked.iter().any(|other| other.shares_counter(quota)) {
                tracked.push(*quota);
            }
        }
        all.sort_by_key(|quota| Reverse(quota.period));
        let days = all.iter().find_map(|quota| match quota.kind {
            Kind::Calendar(schedule) => Some(schedule.days()),
            _ => None,
        });
        Self { sheet: record.sheet(own.name()), record, tracked, days, clock, today: 0.into() }
    }

    #[inline]
    pub fn is_tracked_by(&self, quotas: &[NamedQuota]) -> bool {
        self.tracked.iter().all(|it| quotas.iter().any(|named| named.quota().shares_counter(it)))
    }

    #[inline]
    pub fn today(&self) -> Day {
        let (now, mut today) = (self.clock.unix_micros(), self.today.load(Relaxed));
        // The second test is for a clock that has stepped back.
        if ((today >> DAY_BITS) * SECOND).wrapping_sub(now + 1) >= DAY {
            let of_zone = |days: Schedule| days.window_at(now / SECOND).end;
            let ends = self.days.map_or((now / DAY + 1) * (DAY / SECOND), of_zone);
            today = ends << DAY_BITS | u64::from(Day::at(now, self.days).0);
            self.today.store(today, Relaxed);
        }
        Day((today & ((1 << DAY_BITS) - 1)) as u32)
    }

    /// The first day whose usage counts for `quota` now. The record knows no hours, so it is the date on which
    /// the quota's window has started.
    pub fn first_day(&self, quota: &Quota) -> Day {
        match (quota.window_at(self.clock.unix_micros()), quota.kind) {
            (Some(window), Kind::Calendar(schedule)) => Day::at(window.start, Some(schedule)),
            _ => Day::MIN,
        }
    }

    /// How much of `usage` falls in the current window of `quota`.
    pub fn use_of<'a>(&self, quota: &Quota, usage: impl IntoIterator<Item = &'a Usage>) -> u64 {
        let first = self.first_day(quota);
        let amount = |it: &Usage| if quota.is_money() { it.nanodollars } else { it.units };
        let amounts = usage.into_iter().filter(|it| it.day >= first).map(amount);
        amounts.fold(0, i64::saturating_add).max(0).unsigned_abs()
    }

    #[inline]
    pub fn add(&self, client: &Client<'_>, day: Day, sum: Sum) {
        self.record.add(&self.sheet, client, day, sum);
    }
}
