//! What a check returns.

use std::time::Duration;

use pyo3::prelude::*;
use weirgate::Reason;
use weirgate::http::{Headers, Rejection};

use crate::error;

/// Whether a request may pass, and the figures behind that. It is true if the request is allowed.
///
/// With several quotas, the figures are those of the one that refused with the longest wait, or else of the one
/// with least remaining. `quotas` has them all.
#[pyclass(frozen, module = "weirgate")]
pub struct Decision(pub weirgate::Decision);

impl Decision {
    /// A refusal that is the program's mistake is an exception in Python.
    #[inline]
    pub fn checked(decision: weirgate::Decision) -> PyResult<Self> {
        match decision.reason() {
            Reason::NeedsPermit => Err(error::misuse(
                "a check cannot hold a concurrency slot; use `with limiter.acquire(key):`",
            )),
            Reason::NeedsPrice => Err(error::misuse(
                "a quota of money needs a price; use `limiter.charge(key, price=...)`",
            )),
            _ => Ok(Self(decision)),
        }
    }
}

#[pymethods]
impl Decision {
    /// Whether the request may pass.
    #[getter]
    fn allowed(&self) -> bool {
        self.0.is_allowed()
    }

    fn __bool__(&self) -> bool {
        self.0.is_allowed()
    }

    /// Why it was allowed or refused, such as `"limit_reached"`, `"banned"` or `"cost_too_high"`.
    #[getter]
    fn reason(&self) -> &'static str {
        self.0.reason().as_str()
    }

    /// Whether the store failed, so that `on_store_failure` took part.
    #[getter]
    fn degraded(&self) -> bool {
        self.0.is_degraded()
    }

    /// The name of the limiter that decided.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The units per period. Money is in billionths of a dollar.
    #[getter]
    fn limit(&self) -> u64 {
        self.0.limit()
    }

    /// The units that could still pass now.
    #[getter]
    fn remaining(&self) -> u64 {
        self.0.remaining()
    }

    /// The seconds after which the same request passes. None if it has passed, or if waiting does not help.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.0.retry_after().as_ref().map(Duration::as_secs_f64)
    }

    /// The seconds until the whole quota is available again.
    #[getter]
    fn reset_after(&self) -> f64 {
        self.0.reset_after().as_secs_f64()
    }

    /// The status of each quota, in the order of the charges.
    #[getter]
    fn quotas(&self) -> Vec<QuotaStatus> {
        self.0.quotas().iter().cloned().map(QuotaStatus).collect()
    }

    /// The `RateLimit` headers for a response, with `Retry-After` on a refusal.
    #[getter]
    fn headers(&self) -> std::collections::BTreeMap<String, String> {
        let mut headers = http::HeaderMap::new();
        Headers::default().for_decision(&self.0).add_to(&mut headers);
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into();
        headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
    }

    /// The HTTP status that the middleware would give: 200, 429, or 503 if the store cannot decide.
    #[getter]
    fn status(&self) -> u16 {
        self.0.or_reject().as_ref().map_or_else(Rejection::status, |()| 200)
    }

    fn __repr__(&self) -> String {
        let wait =
            self.retry_after().map(|wait| format!(", retry after {wait:.3} s")).unwrap_or_default();
        let degraded = if self.degraded() { ", degraded" } else { "" };
        let (name, reason, remaining, limit) =
            (self.name(), self.reason(), self.remaining(), self.limit());
        format!("<Decision of {name:?}: {reason}, {remaining} of {limit} left{wait}{degraded}>")
    }
}

/// A key's use of one quota, as a decision found it.
#[pyclass(frozen, module = "weirgate")]
pub struct QuotaStatus(weirgate::QuotaStatus);

#[pymethods]
impl QuotaStatus {
    /// The name of the limiter.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The quota, such as `"100/1m"`.
    #[getter]
    fn quota(&self) -> String {
        self.0.quota().to_string()
    }

    /// The units per period. Money is in billionths of a dollar.
    #[getter]
    fn limit(&self) -> u64 {
        self.0.limit()
    }

    /// The units that could still pass now.
    #[getter]
    fn remaining(&self) -> u64 {
        self.0.remaining()
    }

    /// The units that count now, or the concurrency slots that are held. It can exceed the limit.
    #[getter]
    fn used(&self) -> u64 {
        self.0.used()
    }

    /// Whether this quota had room for the cost.
    #[getter]
    fn has_room(&self) -> bool {
        self.0.has_room()
    }

    /// The seconds until this quota has room for the cost. None if it has room now, or never will.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.0.retry_after().as_ref().map(Duration::as_secs_f64)
    }

    /// The seconds until the whole quota is available again.
    #[getter]
    fn reset_after(&self) -> f64 {
        self.0.reset_after().as_secs_f64()
    }

    fn __repr__(&self) -> String {
        format!("<QuotaStatus of {:?}: {} used of {}>", self.name(), self.used(), self.quota())
    }
}
