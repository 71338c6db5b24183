//! How long a server asks its client to wait.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

/// One wrong response must not stop a whole fleet for days.
const MAX_WAIT: Duration = Duration::from_hours(1);
const RESOURCE_EXHAUSTED: &str = "8";

/// The wait that a refusal names, of at most an hour.
pub fn wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let is_refusal =
        matches!(status.as_u16(), 429 | 503) || text("grpc-status") == Some(RESOURCE_EXHAUSTED);
    if !is_refusal {
        return None;
    }
    let time = |name: &str, per_second: f64| {
        let number = text(name)?.parse::<f64>().ok().filter(|number| number.is_finite())?;
        Duration::try_from_secs_f64((number / per_second).min(MAX_WAIT.as_secs_f64())).ok()
    };
    let date = |name: &str| httpdate::parse_http_date(text(name)?).ok();
    // Count from the server's own `Date`, since its clock may differ from ours.
    let until_date =
        || date("retry-after")?.duration_since(date("date").unwrap_or_else(SystemTime::now)).ok();

    time("retry-after-ms", 1000.0)
        .or_else(|| time("grpc-retry-pushback-ms", 1000.0))
        .or_else(|| time("retry-after", 1.0))
        .or_else(|| Some(until_date()?.min(MAX_WAIT)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_wait_is_read() {
        const DATE: &str = "date: Fri, 01 Jan 2027 00:00:00 GMT";
        for (status, lines, millis) in [
            (429, &["retry-after: 2"][..], Some(2000)),
            (503, &["retry-after: 0.25"], Some(250)),
            (429, &["retry-after: 1", "retry-after-ms: 125"], Some(125)),
            (429, &["retry-after: 1", "retry-after-ms: soon"], Some(1000)),
            (200, &["grpc-status: 8", "grpc-retry-pushback-ms: 500"], Some(500)),
            (429, &["retry-after: Fri, 01 Jan 2027 00:01:00 GMT", DATE], Some(60_000)),
            (429, &["retry-after: Fri, 01 Jan 2100 00:00:00 GMT"], Some(3_600_000)),
            (429, &["retry-after: 99999999999999999999999"], Some(3_600_000)),
            (429, &["retry-after: Thu, 31 Dec 2026 00:00:00 GMT", DATE], None),
            (200, &["grpc-status: 8", "grpc-retry-pushback-ms: -1"], None),
            (429, &["retry-after: NaN"], None),
            (429, &[], None),
            (202, &["retry-after: 2"], None),
        ] {
            let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
            let headers = pairs
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let found = wait(StatusCode::from_u16(status).unwrap(), &headers);
            assert_eq!(found, millis.map(Duration::from_millis), "{lines:?}");
        }
    }
}
