//! Finds a calendar window. The windows of one schedule have no gaps and no overlaps.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::unit::Unit;

/// The window that contains `second`, in Unix time. A window that began before 1970 starts at 0.
pub(super) fn around(second: u64, unit: Unit, zone: &TimeZone) -> Option<Range<u64>> {
    let now = Timestamp::from_second(second.try_into().ok()?).ok()?;
    let window = match unit {
        Unit::Second | Unit::Minute | Unit::Hour => by_the_clock(now, unit, zone)?,
        _ => by_the_date(now, unit, zone)?,
    };
    Some(window.start.max(0) as u64..window.end as u64)
}

/// A change of the UTC offset ends a window, so an hour that repeats is two windows.
fn by_the_clock(now: Timestamp, unit: Unit, zone: &TimeZone) -> Option<Range<i64>> {
    let length = unit.usual_length().as_secs() as i64;
    let local = now.as_second() + i64::from(zone.to_offset(now).seconds());
    let start = now.as_second() - local.rem_euclid(length);
    let last_change = zone.preceding(now.checked_add(1.second()).ok()?).next();
    let next_change = zone.following(now).next();
    let since = last_change.map_or(i64::MIN, |change| change.timestamp().as_second());
    let until = next_change.map_or(i64::MAX, |change| change.timestamp().as_second());
    Some(start.max(since)..(start + length).min(until))
}

/// A start that a change of offset skips moves later by the gap. A start that repeats counts the
/// first time.
fn by_the_date(now: Timestamp, unit: Unit, zone: &TimeZone) -> Option<Range<i64>> {
    let today = zone.to_datetime(now).date();
    let instant = |steps| Some(zone.to_timestamp(start(today, unit, steps)?).ok()?.as_second());
    let starts: Vec<i64> = (-2..=2).map(instant).collect::<Option<_>>()?;
    let next = starts.iter().position(|&start| start > now.as_second())?;
    Some(starts[next.checked_sub(1)?]..starts[next])
}

/// The start that lies in the unit of `today`, or `steps` units from there.
fn start(today: Date, unit: Unit, steps: i64) -> Option<DateTime> {
    // A day past a month's end means its last.
    let on_day = |month: Date, day: i8| month.with().day(day.min(month.days_in_month())).build();
    let date = match unit {
        Unit::Second | Unit::Minute | Unit::Hour => return None,
        Unit::Day { hour, minute } => {
            return Some(today.checked_add(steps.days()).ok()?.at(hour, minute, 0, 0));
        }
        Unit::Week { weekday } => {
            let days = i64::from(weekday - today.weekday().to_monday_one_offset());
            today.checked_add((7 * steps + days).days())
        }
        Unit::Month { day } => {
            on_day(today.first_of_month().checked_add(steps.months()).ok()?, day)
        }
        Unit::Year { month, day } => {
            on_day(Date::new(today.year() + steps as i16, month, 1).ok()?, day)
        }
    };
    Some(date.ok()?.at(0, 0, 0, 0))
}
