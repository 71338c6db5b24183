//! Dates, as numbers.

use crate::quota::{DAY, SECOND, Schedule};

/// A date, in the time zone of the limiter that has recorded it. With the feature `calendar`, it is written
/// and read as `2026-11-17`.
///
/// ```
/// let day: weirgate::Day = "2026-11-30".parse()?;
/// assert_eq!(day.plus(1).to_string(), "2026-12-01");
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub(crate) u32);

impl Day {
    /// 1 January 1970.
    pub const MIN: Self = Self(0);
    /// 31 December 2199.
    pub const MAX: Self = Self(84_005);

    /// So many days later, or earlier if it is negative.
    #[must_use]
    pub fn plus(self, days: i32) -> Self {
        Self(self.0.saturating_add_signed(days)).min(Self::MAX)
    }

    /// The date at a Unix time in microseconds, in the zone of `schedule`, or else in UTC.
    pub(crate) fn at(time: u64, schedule: Option<Schedule>) -> Self {
        let offset = schedule.map_or(0, |schedule| schedule.offset_at(time / SECOND));
        Self((time.saturating_add_signed(offset * SECOND as i64) / DAY) as u32)
    }
}

#[cfg(feature = "calendar")]
mod text {
    use std::fmt;
    use std::str::FromStr;

    use jiff::ToSpan;
    use jiff::civil::{Date, date};

    use super::Day;
    use crate::Error;

    const EPOCH: Date = date(1970, 1, 1);

    impl fmt::Display for Day {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            EPOCH.saturating_add(i64::from(self.min(&Self::MAX).0).days()).fmt(f)
        }
    }

    impl FromStr for Day {
        type Err = Error;

        fn from_str(text: &str) -> Result<Self, Error> {
            let days = Date::strptime("%Y-%m-%d", text).ok().map(|date| (date - EPOCH).get_days());
            let day = days.and_then(|days| days.try_into().ok()).map(Self);
            day.filter(|day| *day <= Self::MAX)
                .ok_or_else(|| Error::new(format!("{text:?} is not a date such as 2026-11-17")))
        }
    }
}
