use std::time::Duration;

use testkit::assert_contains;
use weirgate::{Algorithm, Quota};

use crate::bed::Decided;

#[test]
fn quotas_are_read_as_people_type_them() {
    let per_minute = [
        "100/1m",
        "100/m",
        "100/min",
        "100/minute",
        "100 per minute",
        "100 / 60s",
        "100r/m",
        "100/MINUTE",
        " 100 requests PER minute\r\n",
    ];
    let others = [
        ("1_000/1h", 1000, 3_600_000),
        ("5 per 10 seconds", 5, 10_000),
        ("10/1h30m", 10, 5_400_000),
        ("5/1.5s", 5, 1500),
        ("2/500ms", 2, 500),
    ];
    for (text, limit, millis) in
        per_minute.map(|text| (text, 100, 60_000)).into_iter().chain(others)
    {
        let quota: Quota = text.parse().unwrap();
        assert_eq!(
            (quota.limit(), quota.period().unwrap()),
            (limit, Duration::from_millis(millis)),
            "{text}"
        );
        assert_eq!(quota.to_string().parse(), Ok(quota));
    }
}

#[test]
fn a_bad_quota_gets_its_cause_and_an_example() {
    for (text, fault) in [
        ("100/1M", "ambiguous, a minute or a month; write 1m or 30d"),
        ("1,000/h", "1000 or 1_000"),
        ("1.5/s", "3/2s"),
        ("100", "no period"),
        ("/1m", "no limit"),
        ("-1/s", "negative"),
        ("5/0s", "shorter than 1ms"),
        ("5/400d", "longer than 366d"),
        ("5/10", "no unit"),
        ("99999999999999999999999/1d", "limit is over"),
        ("2000000000/1s", "rate is over"),
    ] {
        assert_contains!(text.parse::<Quota>().unwrap_err().to_string(), fault, "100/1m");
    }
}

#[test]
fn calendar_and_concurrency_quotas_are_read_as_people_type_them() {
    for (text, clean) in [
        ("10000/month", "10000/month"),
        (
            " 10_000 / Month  IN america/new_york FROM 15th",
            "10000/month from 15 in America/New_York",
        ),
        ("5/calendar month from 1 in utc", "5/month"),
        ("500/Calendar Day in Europe/Berlin", "500/calendar day in Europe/Berlin"),
        ("500/calendar day from 6:00", "500/calendar day from 06:00"),
        ("70/calendar week from Sun", "70/calendar week from sunday"),
        ("9/year from 6 April", "9/year from april 6"),
        ("4 at once", "4 at once"),
        (" 4  AT Once ", "4 at once"),
    ] {
        let quota: Quota = text.parse().unwrap();
        assert_eq!(quota.to_string(), clean);
        assert_eq!(clean.parse(), Ok(quota));
        assert_eq!(quota.with_algorithm(weirgate::Algorithm::TokenBucket), quota);
        assert!(quota.with_burst(9).is_err());
    }
    assert!(!"100/day".parse::<Quota>().unwrap().is_calendar());
}

#[test]
fn a_bad_calendar_or_concurrency_quota_gets_its_cause() {
    for (text, fault) in [
        ("10/month in Mars/Olympus", "\"Mars/Olympus\" is not a time zone"),
        ("10/month in", "not a time zone"),
        ("10/month from 32", "a day from 1 to 31"),
        ("10/month from 0", "a day from 1 to 31"),
        ("10/month from 1 from 2", "out of place"),
        ("10/calendar week from 3", "such as sunday"),
        ("10/calendar hour from 5", "no start to choose"),
        ("10/calendar fortnight", "not a unit of the calendar"),
        ("10/day in Europe/Berlin", "calendar day"),
        ("10/2 months", "month"),
        ("10001 at once", "10,000"),
        ("at once", "no limit"),
    ] {
        assert_contains!(text.parse::<Quota>().unwrap_err().to_string(), fault);
    }
}

#[test]
fn names_are_read_in_any_letter_case() {
    assert_eq!("Token_Bucket".parse(), Ok(Algorithm::TokenBucket));
    assert_contains!(
        "leaky".parse::<Algorithm>().unwrap_err().to_string(),
        "sliding-window, fixed-window"
    );
}

#[test]
fn a_text_may_name_a_burst_or_an_algorithm() {
    let bucket = Quota::per_second(10).with_burst(50).unwrap();
    let fixed = Quota::per_minute(10).with_algorithm(Algorithm::FixedWindow);
    for (text, expected) in [
        ("10/1s burst 50", bucket),
        ("10 per second  BURST 5_0", bucket),
        ("10/1s token-bucket burst 50", bucket),
        ("10/1s burst 50 Token Bucket", bucket),
        ("10/1m fixed-window", fixed),
        ("10/min fixed_window\r\n", fixed),
        ("10/1h sliding-window", Quota::per_hour(10)),
    ] {
        assert_eq!(text.parse(), Ok(expected), "{text}");
    }
    for (text, fault) in [
        ("10/1s burst", "burst takes a whole number"),
        ("10/1s burst -1", "burst takes a whole number"),
        ("10/1s fixed-window burst 50", "a fixed-window has no burst"),
        ("10/month burst 50", "for a rate"),
        ("4 at once token-bucket", "for a rate"),
        ("10/1s leaky-bucket", "not a length of time"),
    ] {
        assert_contains!(text.parse::<Quota>().unwrap_err().to_string(), fault);
    }
}

#[test]
fn every_quota_has_a_text_that_parses_back() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut any = |most: u64| random.u64(..=most) >> random.u32(..40);
    let mut tried = 0;
    for _ in 0..5000 {
        let period = Duration::from_micros(any(366 * 86_400_000_000));
        let Ok(rate) = Quota::new(any(1_000_000_000_000), period) else { continue };
        let with_burst = rate.with_burst(any(1_000_000_000_000)).ok();
        for quota in crate::bed::ALL.map(|it| rate.with_algorithm(it)).into_iter().chain(with_burst)
        {
            assert_eq!(format!("{quota:#}").parse(), Ok(quota));
            tried += 1;
        }
    }
    assert!(tried > 10_000);
}

#[test]
fn a_constant_quota_stays_within_the_bounds() {
    const HIGHEST: [Quota; 2] = [Quota::per_second(u64::MAX), Quota::per_day(u64::MAX)];
    assert_eq!(HIGHEST, ["1_000_000_000/1s", "1_000_000_000_000/1d"].map(|it| it.parse().unwrap()));
}

#[test]
fn a_concurrency_limit_gives_the_decisions_figures_only_when_it_refuses() {
    let limiter = weirgate::Limiter::new("api", "1 at once".parse().unwrap())
        .with_quota("100/1h".parse().unwrap());
    let permit = limiter.acquire("a").wait();
    let first = permit.decided();
    assert_eq!((first.limit(), first.remaining()), (100, 99));
    let second = limiter.acquire("a").wait().decided();
    assert_eq!((second.limit(), second.remaining()), (1, 0));
}
