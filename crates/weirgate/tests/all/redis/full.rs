//! A Redis at its `maxmemory`.

use testkit::{Logs, Redis, assert_contains, eventually};
use weirgate::{OnStoreFailure, Reason};

use super::*;
use crate::bed::{ALL, passes};

fn store(redis: &Redis) -> RedisStore {
    patient().remember_refusals(false).open(redis.url()).unwrap()
}

#[test]
fn the_exhausted_stay_refused_and_the_new_are_counted_locally() {
    for algorithm in ALL {
        let redis = Redis::start();
        let limiter = Limiter::new("api", quota("3/1h", algorithm)).with_store(store(&redis));
        assert_eq!(passes(&limiter, "exhausted", 3), 3);
        redis.run("CONFIG SET maxmemory 1");

        // While Redis is stopped the checks queue up, and so share calls.
        redis.process.signal("STOP");
        let check = |n: u32| (limiter.check(n), limiter.check("exhausted"), limiter.check("new"));
        let pending: Vec<_> = (0..50).map(check).collect();
        redis.process.signal("CONT");
        let mut new_passes = 0;
        for (other, exhausted, new) in pending {
            let other = other.wait();
            assert!(other.is_allowed() && other.is_degraded());
            let exhausted = exhausted.wait();
            assert_eq!(
                (exhausted.reason(), exhausted.is_degraded()),
                (Reason::LimitReached, false)
            );
            new_passes += usize::from(new.wait().is_allowed());
        }
        assert_eq!(new_passes + passes(&limiter, "new", 50), 3, "{algorithm}");
        assert_eq!(counters(&redis).len(), 1);
    }
}

#[test]
fn a_full_redis_shows_until_a_write_is_taken_again() {
    let logs = Logs::capture();
    let redis = Redis::start();
    // Redacting the password `O` must not hide the `OOM` from the store.
    redis.run("ACL SETUSER me on >O ~* +@all");
    let url = format!("redis://me:O@127.0.0.1:{}", redis.port);
    let store = patient().remember_refusals(false).open(url).unwrap();
    let limiter = limiter_in(store.clone(), "1/1h");
    assert_eq!(passes(&limiter, "exhausted", 1), 1);
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(passes(&limiter, "new", 20), 1);
    assert_eq!(passes(&limiter, "exhausted", 20), 0);
    assert!(store.health().is_err_and(|error| error.is_full()));
    let lines = logs.with(&format!("127.0.0.1:{}", redis.port));
    assert_eq!(lines.len(), 1, "{lines:#?}");
    assert_contains!(lines[0], "Redis is full", "maxmemory", "more memory");

    redis.run("CONFIG SET maxmemory 0");
    let mut keys = 0_u32..;
    eventually("it has room again", || {
        !limiter.check(keys.next().unwrap()).wait().is_degraded() && store.health().is_ok()
    });
}

#[test]
fn deny_refuses_what_cannot_be_recorded() {
    let redis = Redis::start();
    redis.run("CONFIG SET maxmemory 1");
    let limiter = limiter_in(store(&redis), "1/1h").on_store_failure(OnStoreFailure::Deny);
    assert_eq!(limiter.check("a").wait().reason(), Reason::StoreFailed);
}

#[test]
fn a_reset_works_beside_checks_that_cannot_be_recorded() {
    let redis = Redis::start();
    let limiter = limiter_in(store(&redis), "1/1h");
    assert_eq!(passes(&limiter, "a", 1), 1);
    redis.run("CONFIG SET maxmemory 1");
    redis.process.signal("STOP");
    let before: Vec<_> = (0..20_u32).map(|n| limiter.check(n)).collect();
    let reset = limiter.reset("a");
    let after = limiter.check("b");
    redis.process.signal("CONT");
    assert_eq!(reset.wait(), Ok(()));
    assert!(before.into_iter().chain([after]).all(|pending| pending.wait().is_degraded()));
    assert_eq!(counters(&redis).len(), 0);
}
