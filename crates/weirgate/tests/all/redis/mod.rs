//! The Redis store against real servers, on Redis's own clock.

mod connecting;
mod failover;
mod failures;
mod format;
mod load;
mod remembered;

use testkit::middleware::patient_store;
use weirgate::{Limiter, RedisStore};

use crate::bed::{SLIDING, quota};

fn limiter_in(store: RedisStore, text: &str) -> Limiter {
    Limiter::new("api", quota(text, SLIDING)).with_store(store)
}

fn limiter(url: &str, text: &str) -> Limiter {
    limiter_in(patient_store(url), text)
}

/// Waits until a check of `key` is decided by the store.
#[track_caller]
fn await_store(limiter: &Limiter, key: &str) {
    testkit::eventually("the store answers", || !limiter.peek(key).wait().is_degraded());
}
