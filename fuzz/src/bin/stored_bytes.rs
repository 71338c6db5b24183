//! Any bytes are a counter that can be used, or a receipt that can be settled, or are refused.

#![no_main]

use std::time::Duration;

use weirgate::store::{Batch, Counter, Reply, Store};
use weirgate::{Algorithm, Limiter, Permit, Quota};

struct Holding(Counter, Duration);

impl Store for Holding {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        Reply::ready(Ok(batch.decide(self.1, &mut vec![self.0.clone(); batch.entries().len()])))
    }

    fn registry(&self) -> weirgate::Registry {
        weirgate::Registry::default()
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, u32, &[u8])| {
    let (cost, time, bytes) = input;
    let counter = Counter::from_bytes(bytes).unwrap_or_default();
    let rate = "700/1m".parse::<Quota>().unwrap();
    let rates = [Algorithm::SlidingWindow, Algorithm::FixedWindow, Algorithm::TokenBucket]
        .map(|algorithm| rate.with_algorithm(algorithm));
    let others = ["700/month", "7 at once"].map(|text| text.parse().unwrap());
    for quota in rates.into_iter().chain(others) {
        let limiter = Limiter::new("fuzz", quota)
            .with_store(Holding(counter.clone(), Duration::from_micros(time.into())));
        if let Ok(permit) = limiter.charge("a").cost(cost.into()).acquire().wait() {
            // A slot is no charge to refund.
            assert_eq!(permit.refund().wait().is_ok(), !quota.is_concurrency());
        }
        if let Ok(receipt) = Permit::from_bytes(bytes, |_| Some(limiter.clone())) {
            _ = format!("{receipt:?}");
            receipt.settle(cost.into());
        }
    }
});
