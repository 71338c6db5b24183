//! The Redis store against real servers. Delays, timeouts and lost replies are tested in simulated
//! time, in `src/store/redis/simulation`.

mod connecting;
mod deny_cache;
mod failover;
mod failures;
mod format;
mod full;
mod hosted;
mod load;
mod loss;
mod outage;
mod plans_format;
mod registry;
mod resharding;
mod tls;

use testkit::Redis;
use testkit::middleware::patient_store;
use weirgate::store::RedisStoreBuilder;
use weirgate::{Decision, Limiter, Pending, RedisStore};

use crate::bed::{SLIDING, quota};

fn patient() -> RedisStoreBuilder {
    RedisStore::builder().timeout(testkit::TIMEOUT)
}

fn limiter_in(store: RedisStore, text: &str) -> Limiter {
    Limiter::new("api", quota(text, SLIDING)).with_store(store)
}

fn limiter(url: &str, text: &str) -> Limiter {
    limiter_in(patient_store(url), text)
}

/// The names of the counters in database 0, without the registry's keys.
pub fn counters(redis: &Redis) -> Vec<String> {
    let names: Vec<String> = redis.query("KEYS *");
    names.into_iter().filter(|name| !name.contains("{registry}")).collect()
}

/// Waits until a check of `key` is decided by the store.
#[track_caller]
fn await_store(limiter: &Limiter, key: &str) {
    testkit::eventually("the store answers", || !limiter.peek(key).wait().is_degraded());
}

/// How many checks pass. The store must have decided them all.
#[track_caller]
fn admitted(pending: Vec<Pending<Decision>>) -> usize {
    let decisions: Vec<_> = pending.into_iter().map(Pending::wait).collect();
    assert_eq!(decisions.iter().find(|decision| decision.is_degraded()), None);
    decisions.iter().filter(|decision| decision.is_allowed()).count()
}
