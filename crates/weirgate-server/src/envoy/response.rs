//! Builds the response that Envoy gets.

use std::time::Duration;

use weirgate_rules::descriptors::Unit;
use weirgate_rules::descriptors::message::{Code, Header, Limit, Response, Status};

use super::verdict::{DescriptorStatus, Verdict};

pub fn of(verdict: &Verdict<'_>, has_limit_headers: bool) -> Response {
    let statuses: Vec<Status> = verdict.statuses.iter().map(status).collect();
    let mut headers = Vec::new();
    if has_limit_headers {
        headers.extend(limit_headers(verdict, &statuses).into_iter().flatten());
    }
    let is_refusal = verdict.is_refusal();
    if is_refusal && let Some(wait) = wait(verdict) {
        headers.push(header("retry-after", seconds(wait)));
    }
    Response {
        overall_code: code(is_refusal),
        statuses,
        response_headers_to_add: headers,
        dynamic_metadata: None,
    }
}

fn status(
    DescriptorStatus { target, quota_status, is_over, wait, .. }: &DescriptorStatus<'_>,
) -> Status {
    let code = code(*is_over);
    let Some(quota_status) = quota_status else {
        let limit_remaining = if target.is_unlimited() { u32::MAX } else { 0 };
        return Status { code, limit_remaining, ..Status::default() };
    };
    let narrow = |number: u64| number.try_into().unwrap_or(u32::MAX);
    let limit = Limit {
        requests_per_unit: narrow(quota_status.limit()),
        unit: Unit::of(&quota_status.quota()).into(),
        name: target.rate_limit.map(|limit| limit.name.clone()).unwrap_or_default(),
    };
    // Envoy can make a `Retry-After` of this, and reads only the seconds.
    let reset = if *is_over && *wait < Duration::MAX { *wait } else { quota_status.reset_after() };
    Status {
        code,
        current_limit: Some(limit),
        limit_remaining: narrow(quota_status.remaining()),
        duration_until_reset: Some(prost_types::Duration { seconds: seconds(reset), nanos: 0 }),
    }
}

/// The time until every ordinary descriptor would pass, and one in quota mode too. `None` for never.
fn wait(verdict: &Verdict<'_>) -> Option<Duration> {
    let waits = |is_quota| {
        let of_kind = verdict.statuses.iter().filter(move |status| status.is_quota == is_quota);
        of_kind.map(|status| status.wait)
    };
    waits(false).chain(waits(true).min()).max().filter(|&wait| wait < Duration::MAX)
}

/// The headers describe the last ordinary descriptor that is over its limit, or else the one with least
/// remaining.
fn limit_headers(verdict: &Verdict<'_>, statuses: &[Status]) -> Option<[Header; 3]> {
    let known =
        verdict.statuses.iter().zip(statuses).filter(|(status, _)| status.quota_status.is_some());
    let over = known.clone().rfind(|(status, _)| status.is_over && !status.is_quota);
    let (_, status) = over.or_else(|| known.min_by_key(|(_, status)| status.limit_remaining))?;
    Some([
        header("RateLimit-Limit", status.current_limit.as_ref()?.requests_per_unit),
        header("RateLimit-Remaining", status.limit_remaining),
        header("RateLimit-Reset", status.duration_until_reset?.seconds),
    ])
}

fn header(name: &str, value: impl ToString) -> Header {
    Header { key: name.into(), value: value.to_string() }
}

fn code(is_over: bool) -> i32 {
    if is_over { Code::OverLimit } else { Code::Ok }.into()
}

/// Rounded up.
fn seconds(time: Duration) -> i64 {
    time.as_secs() as i64 + i64::from(time.subsec_nanos() > 0)
}
