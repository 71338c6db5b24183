//! The counters that every request updates. Each worker has its own, to avoid contention.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

pub const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
/// In the order of [`CallResult`].
pub const CALL_RESULTS: [&str; 3] = ["ok", "over_limit", "invalid"];

/// The upper ends of the buckets, in microseconds. Envoy's default timeout is 20 ms.
#[rustfmt::skip]
const BOUNDS: [u64; 17] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

#[derive(Clone, Copy)]
pub enum CallResult {
    Ok,
    OverLimit,
    Invalid,
}

/// Aligned so that two workers' counters never share a cache line.
#[derive(Default, Debug)]
#[repr(align(128))]
pub struct Traffic {
    pub(super) classes: [AtomicU64; CLASSES.len()],
    pub(super) calls: [AtomicU64; CALL_RESULTS.len()],
    buckets: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
    refused_requests: AtomicU64,
}

impl Traffic {
    pub fn count_request(&self, status: u16, time: Duration) {
        let class = usize::from(status / 100).clamp(1, CLASSES.len());
        self.classes[class - 1].fetch_add(1, Relaxed);
        self.count_time(time);
    }

    pub fn count_refusal(&self) {
        self.refused_requests.fetch_add(1, Relaxed);
    }

    pub fn count_call(&self, result: CallResult, time: Option<Duration>) {
        self.calls[result as usize].fetch_add(1, Relaxed);
        if let Some(time) = time {
            self.count_time(time);
        }
    }

    fn count_time(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        let bucket = BOUNDS.iter().take_while(|&&bound| bound < micros).count();
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}

/// The traffic of all workers. It encodes as the histogram of their latencies.
#[derive(Debug)]
pub(super) struct AllTraffic(pub Vec<Arc<Traffic>>);

impl AllTraffic {
    pub fn refused(&self) -> u64 {
        let [requests] = self.sum(|traffic| std::array::from_ref(&traffic.refused_requests));
        requests + self.sum(|traffic| &traffic.calls)[CallResult::OverLimit as usize]
    }

    pub fn sum<const N: usize>(&self, counts: fn(&Traffic) -> &[AtomicU64; N]) -> [u64; N] {
        std::array::from_fn(|at| self.0.iter().map(|each| counts(each)[at].load(Relaxed)).sum())
    }
}

impl EncodeMetric for AllTraffic {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let counts = self.sum(|traffic| &traffic.buckets);
        let [micros] = self.sum(|traffic| std::array::from_ref(&traffic.micros));
        let bounds = BOUNDS.iter().map(|&bound| bound as f64 / 1e6).chain([f64::INFINITY]);
        let buckets: Vec<(f64, u64)> = bounds.zip(counts).collect();
        encoder.encode_histogram::<NoLabelSet>(
            micros as f64 / 1e6,
            counts.iter().sum(),
            &buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
