//! Any text is a quota that survives being written and enforced, or is an error.

#![no_main]

use weirgate::{Algorithm, Dollars, Limiter, ManualClock, MemoryStore, Quota};

libfuzzer_sys::fuzz_target!(|input: (u64, u64, &str)| {
    let (cost, burst, text) = input;
    let Ok(quota) = text.parse::<Quota>() else { return };
    assert_eq!(quota.to_string().parse(), Ok(quota));

    let bucket = quota.with_burst(burst).unwrap_or(quota.with_algorithm(Algorithm::TokenBucket));
    for quota in [quota, quota.with_algorithm(Algorithm::FixedWindow), bucket] {
        let store = MemoryStore::builder().clock(ManualClock::new()).cleanup_interval(None).build();
        let limiter = Limiter::new("fuzz", quota).with_store(store);
        let asked = if quota.is_concurrency() { 1 } else { cost };
        let charge = limiter.charge("a").cost(cost).price(Dollars::from_nanos(cost));
        let acquired = charge.acquire().wait();
        assert_eq!(acquired.is_ok(), asked <= quota.burst());
        _ = acquired.map(|permit| permit.settle_priced(burst, Dollars::from_nanos(burst)));
        assert!(limiter.peek("a").wait().remaining() <= quota.burst());
    }
});
