//! Reading the `limit` and `burst` of a rule or a tier.

use weirgate::{Algorithm, Quota};

use super::error::ConfigError;
use super::table::Table;
use super::values::Number;
use crate::rules::{MAX_QUOTAS, WrittenQuota};

pub(super) const MAX_UNITS: u64 = 1_000_000_000_000;

/// Without a `fallback`, the table must have a limit.
pub(super) fn read(
    table: &Table,
    algorithm: Algorithm,
    fallback: Option<&[Quota]>,
) -> Result<Vec<Quota>, ConfigError> {
    let written: Vec<WrittenQuota> = table.list("limit")?;
    let mut quotas: Vec<Quota> = written.iter().map(|it| it.or_by(algorithm)).collect();
    if written.iter().any(|it| it.has_burst) {
        table.forbid(&["burst"], "with a burst in the limit; remove one")?;
    }
    if !quotas.is_empty() && !quotas.iter().any(Quota::is_rate) {
        table.forbid(
            &["burst"],
            "on a calendar quota or a concurrency limit; it is for a rate such as 10/1s",
        )?;
    }
    let is_bucket = |quota: &Quota| quota.algorithm() == Some(Algorithm::TokenBucket);
    if !quotas.iter().any(is_bucket) && !quotas.is_empty() {
        table.forbid(&["burst"], "on a window; set algorithm to token-bucket")?;
    }
    if quotas.is_empty() {
        let why = "this needs a limit, as in limit = \"100/1m\", or the rule a capacity, as in capacity = \"auto\"";
        let fallback = fallback.ok_or_else(|| table.error("name", why))?;
        table.forbid(&["burst"], "without a limit")?;
        return Ok(fallback.to_vec());
    }
    if quotas.len() > MAX_QUOTAS {
        return Err(table.error("limit", format!("there are more than {MAX_QUOTAS} quotas")));
    }
    let Some(Number::<0, MAX_UNITS>(burst)) = table.one("burst")? else { return Ok(quotas) };
    let mut buckets = quotas.iter_mut().filter(|quota| is_bucket(quota));
    match (buckets.next(), buckets.next()) {
        (Some(bucket), None) if bucket.is_money() => {
            Err(table.error("burst", "write a burst of money in its quota, as in $1/1m burst $5"))
        }
        (Some(bucket), None) => {
            *bucket = bucket.with_burst(burst).map_err(|error| table.error("burst", error))?;
            Ok(quotas)
        }
        _ => Err(table.error(
            "burst",
            "it is unclear which quota has this burst; write it there, as in 10/1s burst 50",
        )),
    }
}
