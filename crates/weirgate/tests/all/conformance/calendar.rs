//! Quotas whose windows are those of the calendar.

use std::time::Duration;

use weirgate::{Limiter, Reason};

use crate::bed::*;

const HOUR: Duration = Duration::from_hours(1);

fn limiter_on(bed: &Bed, text: &str, time: &str) -> Limiter {
    let limiter = bed.limiter(text, SLIDING);
    bed.on(time);
    limiter
}

/// Uses up a limit of 1, and returns the wait.
#[track_caller]
fn use_up(limiter: &Limiter) -> Duration {
    assert_eq!(passes(limiter, "a", 2), 1);
    limiter.check("a").wait().retry_after().unwrap()
}

pub fn a_month_ends_with_its_last_second(bed: &Bed) {
    let limiter = limiter_on(bed, "2/month", "2027-01-31T23:59:58Z");
    assert_eq!(passes(&limiter, "a", 3), 2);
    let refusal = limiter.check("a").wait();
    assert_eq!(refusal.reason(), Reason::LimitReached);
    assert_eq!(refusal.retry_after(), Some(seconds(2.0)));
    assert_eq!(refusal.reset_after(), seconds(2.0));

    bed.on("2027-01-31T23:59:59.999999Z");
    assert_eq!(passes(&limiter, "a", 1), 0);
    bed.on("2027-02-01T00:00:00Z");
    assert_eq!(limiter.peek("a").wait().reset_after(), Duration::ZERO);
    assert_eq!(passes(&limiter, "a", 3), 2);
    assert_eq!(limiter.check("a").wait().retry_after(), Some(28 * 24 * HOUR));
}

pub fn a_month_is_that_of_its_zone(bed: &Bed) {
    let limiter = limiter_on(bed, "1/month in America/New_York", "2027-02-10T12:00:00Z");
    use_up(&limiter);
    bed.on("2027-03-01T04:59:00Z");
    assert_eq!(limiter.check("a").wait().retry_after(), Some(seconds(60.0)));
    bed.on("2027-03-01T05:00:00Z");
    assert_eq!(use_up(&limiter), 31 * 24 * HOUR - HOUR);
}

pub fn a_day_is_as_long_as_the_clocks_make_it(bed: &Bed) {
    for (zone, start, hours) in [
        ("Europe/Berlin", "2026-03-29T00:00:00+01:00", 23),
        ("America/Santiago", "2026-09-06T01:00:00-03:00", 23),
        ("Europe/Berlin", "2026-10-25T00:00:00+02:00", 25),
    ] {
        let limiter = limiter_on(bed, &format!("1/calendar day in {zone}"), start);
        bed.clock.set(bed.clock.now() - seconds(1.0));
        assert_eq!(use_up(&limiter), seconds(1.0), "{start}");
        bed.on(start);
        assert_eq!(use_up(&limiter), hours * HOUR, "{start}");
    }
}

pub fn an_hour_that_comes_twice_is_two_windows(bed: &Bed) {
    let limiter = limiter_on(bed, "1/calendar hour in Europe/Berlin", "2026-10-25T02:30:00+02:00");
    assert_eq!(use_up(&limiter), HOUR / 2);
    bed.on("2026-10-25T02:00:00+01:00");
    assert_eq!(use_up(&limiter), HOUR);
}

pub fn a_start_past_a_months_end_is_its_last_day(bed: &Bed) {
    let limiter = limiter_on(bed, "1/month from 31", "2028-01-30T00:00:00Z");
    for days in [1, 29, 31, 30] {
        assert_eq!(use_up(&limiter), days * 24 * HOUR);
        bed.clock.advance(days * 24 * HOUR);
    }
}

pub fn each_unit_starts_where_it_is_told_to(bed: &Bed) {
    for (text, end) in [
        ("1/calendar second", "2027-01-06T10:20:31Z"),
        ("1/calendar minute", "2027-01-06T10:21:00Z"),
        ("1/calendar hour in Asia/Kolkata", "2027-01-06T10:30:00Z"),
        ("1/calendar day from 06:00", "2027-01-07T06:00:00Z"),
        ("1/calendar week", "2027-01-11T00:00:00Z"),
        ("1/calendar week from sunday", "2027-01-10T00:00:00Z"),
        ("1/month from 15 in America/New_York", "2027-01-15T05:00:00Z"),
        ("1/year", "2028-01-01T00:00:00Z"),
        ("1/year from april 6 in Europe/London", "2027-04-05T23:00:00Z"),
    ] {
        let limiter = limiter_on(bed, text, "2027-01-06T10:20:30.5Z");
        assert_eq!(bed.clock.now() + use_up(&limiter), unix_time(end), "{text}");
    }
}

pub fn a_refund_belongs_to_its_own_month(bed: &Bed) {
    let limiter = limiter_on(bed, "100/month", "2027-01-31T23:59:59Z");
    let reserve = || limiter.charge("a").cost(30).acquire().wait().unwrap();
    let [early, lower, higher] = [reserve(), reserve(), reserve()];
    early.settle(10).wait().unwrap();
    assert_eq!(remaining(&limiter, "a"), 30);

    bed.on("2027-02-01T00:00:01Z");
    assert_eq!(passes(&limiter, "a", 40), 40);
    through_bytes(lower, &limiter).settle(5).wait().unwrap();
    assert_eq!(remaining(&limiter, "a"), 60);
    through_bytes(higher, &limiter).settle(37).wait().unwrap();
    assert_eq!(remaining(&limiter, "a"), 53);
}

pub fn a_month_joins_a_list_and_keeps_its_use_across_plans(bed: &Bed) {
    let limiter = bed.limiter("2/1s", BUCKET).with_quota(quota("3/month", SLIDING));
    bed.on("2027-01-10T00:00:00Z");
    assert_eq!(passes(&limiter, "a", 9), 2);
    bed.on("2027-01-10T00:00:05Z");
    assert_eq!(passes(&limiter, "a", 9), 1);
    assert_eq!(used(&limiter, "a"), [1, 3]);

    let under = |plan| limiter.charge("a").plan(quota(plan, SLIDING)).peek().wait().remaining();
    assert_eq!(under("10/month"), 7);
    assert_eq!(["10/30d", "10/month from 2", "10/month in Asia/Tokyo"].map(under), [10; 3]);
    limiter.reset("a").wait().unwrap();
    assert_eq!(used(&limiter, "a"), [0, 0]);
}
