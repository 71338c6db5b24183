use std::time::Duration;

use testkit::assert_contains;
use weirgate::{Algorithm, Quota};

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
            (quota.limit(), quota.period()),
            (limit, Duration::from_millis(millis)),
            "{text}"
        );
        assert_eq!(quota.to_string().parse(), Ok(quota));
    }
}

#[test]
fn a_bad_quota_gets_its_fault_and_an_example() {
    for (text, fault) in [
        ("100/1M", "ambiguous, a minute or a month; write 1m or 30d"),
        ("100/month", "write 30d"),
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
fn names_are_read_in_any_letter_case() {
    assert_eq!("Token_Bucket".parse(), Ok(Algorithm::TokenBucket));
    assert_contains!(
        "leaky".parse::<Algorithm>().unwrap_err().to_string(),
        "sliding-window, fixed-window"
    );
}
