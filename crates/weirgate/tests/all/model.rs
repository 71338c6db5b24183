//! Each kind of quota in its plainest form, with no care for time or space.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use weirgate::{Decision, Quota};

use crate::bed::{BUCKET, FIXED};

/// Two times are in one window of the calendar if this is the same for both.
type Label = fn(&ZonedDateTime) -> String;

pub const CALENDARS: [(&str, Label); 7] = [
    ("calendar minute", |time| time.strftime("%F %R %z").to_string()),
    ("calendar hour", |time| time.strftime("%F %H %z").to_string()),
    ("calendar day", |time| time.strftime("%F").to_string()),
    ("calendar week", |time| time.strftime("%G %V").to_string()),
    ("month", |time| time.strftime("%Y %m").to_string()),
    ("month from 30", |time| {
        let is_early = time.day() < time.days_in_month().min(30);
        (time.year() * 12 + i16::from(time.month()) - i16::from(is_early)).to_string()
    }),
    ("year", |time| time.year().to_string()),
];

#[derive(Clone)]
pub struct Model {
    quota: Quota,
    calendar: Option<(TimeZone, Label)>,
    /// Every admission's time and cost.
    pub admitted: Vec<(u64, u64)>,
}

impl Model {
    pub fn new(quota: Quota) -> Self {
        Self { quota, calendar: None, admitted: Vec::new() }
    }

    pub fn by_calendar(quota: Quota, zone: &str, label: Label) -> Self {
        Self { calendar: Some((TimeZone::get(zone).unwrap(), label)), ..Self::new(quota) }
    }

    /// Makes the check too, and asserts that `decision` agrees with the model.
    #[track_caller]
    pub fn judge(&mut self, decision: &Decision, cost: u64, now: u64) {
        let fits = cost <= self.remaining(now);
        if fits {
            self.admitted.push((now, cost));
        }
        let until = |units| Duration::from_micros(self.until(units, now));
        let wait = (!fits && cost <= self.quota.burst()).then(|| until(cost));
        assert_eq!(decision.is_allowed(), fits);
        assert_eq!(decision.remaining(), self.remaining(now));
        assert_eq!(decision.retry_after(), wait);
        assert_eq!(decision.reset_after(), until(self.quota.burst()));
    }

    pub fn period(&self) -> u64 {
        self.quota.period().unwrap().as_micros() as u64
    }

    pub fn remaining(&self, now: u64) -> u64 {
        let (limit, period) = (self.quota.limit(), self.period());
        if let Some((zone, label)) = &self.calendar {
            let window = |time: u64| {
                label(
                    &Timestamp::from_microsecond(time as i64)
                        .unwrap()
                        .to_zoned_datetime(zone.clone()),
                )
            };
            let current = window(now);
            let counting =
                self.admitted.iter().rev().take_while(|(time, _)| window(*time) == current);
            return limit - counting.map(|(_, cost)| cost).sum::<u64>();
        }
        if self.quota.algorithm() == Some(BUCKET) {
            // In parts of a token so small that each microsecond refills `limit` of them.
            let [full, limit, period] =
                [self.quota.burst() * period, limit, period].map(u128::from);
            let (mut parts, mut last) = (full, 0);
            for &(time, cost) in self.admitted.iter().chain(&[(now, 0)]) {
                parts =
                    full.min(parts + u128::from(time - last) * limit) - u128::from(cost) * period;
                last = time;
            }
            return (parts / period) as u64;
        }
        let mut ends = 0;
        let counting = self.admitted.iter().filter(|&&(time, _)| {
            if self.quota.algorithm() != Some(FIXED) || time >= ends {
                ends = time + period;
            }
            now < ends
        });
        limit - counting.map(|(_, cost)| cost).sum::<u64>()
    }

    /// The time until `units` remain, found by bisection.
    pub fn until(&self, units: u64, now: u64) -> u64 {
        let (mut low, mut high) = (0, 400 * self.period());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.remaining(now + middle) >= units {
                (low, middle)
            } else {
                (middle + 1, high)
            };
        }
        low
    }
}

/// A concurrency limit. Holders are numbered in the order in which they ask.
pub struct Places {
    limit: u64,
    lease: u64,
    /// The end of each holder's lease.
    ends: Vec<u64>,
}

impl Places {
    pub fn new(limit: u64, lease: u64) -> Self {
        Self { limit, lease, ends: Vec::new() }
    }

    pub fn held(&self, now: u64) -> u64 {
        self.ends.iter().filter(|&&end| end > now).count() as u64
    }

    pub fn take(&mut self, now: u64) -> bool {
        let has_room = self.held(now) < self.limit;
        self.ends.push(if has_room { now + self.lease } else { 0 });
        has_room
    }

    pub fn renew(&mut self, holder: usize, now: u64) -> bool {
        let is_held = self.ends[holder] > now;
        if is_held {
            self.ends[holder] = now + self.lease;
        }
        is_held
    }

    pub fn release(&mut self, holder: usize) {
        self.ends[holder] = 0;
    }
}
