//! The PostgreSQL store against real servers. Its decisions are tested in `conformance` and `properties`.

mod connecting;
mod expiry;
mod failures;
mod load;
mod registry;
mod tls;

use testkit::Postgres;
use weirgate::store::PostgresStoreBuilder;
use weirgate::{Decision, Limiter, PostgresStore};

fn patient() -> PostgresStoreBuilder {
    PostgresStore::builder().timeout(testkit::TIMEOUT)
}

fn limiter_in(store: &PostgresStore, quota: &str) -> Limiter {
    Limiter::new("api", quota.parse().unwrap()).with_store(store.clone())
}

fn limiter(url: &str, quota: &str) -> Limiter {
    limiter_in(&patient().open(url).unwrap(), quota)
}

/// Waits until the store decides, and returns what `key` has used.
#[track_caller]
fn used(limiter: &Limiter, key: &str) -> u64 {
    let mut used = None;
    testkit::eventually("the store answers", || {
        let decision = limiter.peek(key).wait();
        used = (!decision.is_degraded()).then(|| decision.quotas()[0].used());
        used.is_some()
    });
    used.unwrap()
}

#[track_caller]
fn is_admitted(decision: Decision) -> bool {
    assert!(!decision.is_degraded(), "{decision:?}");
    decision.is_allowed()
}

fn connections(postgres: &Postgres) -> u64 {
    postgres.number("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'")
}

/// The report of a diagnosis that finds no problem.
#[track_caller]
fn passes(url: &str) -> String {
    let diagnosis = patient().diagnose(url).unwrap().wait();
    assert!(diagnosis.limits_hold(), "{diagnosis}");
    diagnosis.to_string()
}

#[track_caller]
fn fails(url: &str) -> String {
    let diagnosis = patient().diagnose(url).unwrap().wait();
    assert!(!diagnosis.limits_hold() && !diagnosis.to_string().contains("hunter2"), "{diagnosis}");
    diagnosis.to_string()
}
