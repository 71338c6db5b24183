use testkit::{Logs, Redis, assert_contains};
use weirgate::RedisStore;

use super::*;
use crate::bed::passes;

#[test]
fn the_documented_acl_is_enough() {
    let redis = Redis::start();
    let acl = include_str!("../../../../../docs/stores.md")
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"));
    redis.run(acl.unwrap());
    let limiter = limiter(&format!("redis://weirgate:PASSWORD@127.0.0.1:{}/3", redis.port), "2/1m");
    assert_eq!(passes(&limiter, "a", 3), 2);
    assert_contains!(redis.info("db3"), "keys=1,expires=1");
    limiter.reset("a").wait().unwrap();
}

#[test]
fn a_refusing_server_is_named_in_the_log_without_the_password() {
    let logs = Logs::capture();
    for (setup, password, cause) in [
        ("ACL SETUSER me on >hunter2 ~* +@all", "hunter3", "WRONGPASS"),
        ("ACL SETUSER me on >hunter2 ~* +ping", "hunter2", "permission"),
        ("ACL SETUSER me on >hunter2 ~other:* +@all", "hunter2", "NOPERM"),
        ("ACL SETUSER me on >hunter2 ~* +@all -set", "hunter2", "+set"),
    ] {
        let redis = Redis::start();
        redis.run(setup);
        let store = patient_store(&format!("redis://me:{password}@127.0.0.1:{}", redis.port));
        let limiter = limiter_in(store.clone(), "1/1m");
        assert!((0..20).map(|_| limiter.check("a").wait()).all(|d| d.is_degraded()));

        let lines = logs.with(&format!("127.0.0.1:{}", redis.port));
        assert_eq!(lines.len(), 1, "{lines:?}");
        assert_contains!(lines[0], cause);
        assert!(
            !format!("{lines:?} {store} {store:?} {limiter:?} {:?}", store.health())
                .contains("hunter")
        );
    }
}

#[test]
fn a_missing_password_is_named_as_such() {
    let redis = Redis::on(testkit::free_port(), "requirepass hunter2");
    let store = patient_store(&redis.url());
    assert!(limiter_in(store.clone(), "1/1m").check("a").wait().is_degraded());
    assert_contains!(store.health().unwrap_err().to_string(), "NOAUTH", "add the password");
}

#[test]
fn prefixes_keep_applications_apart() {
    let redis = Redis::start();
    for prefix in ["one", "other"] {
        let store = RedisStore::builder()
            .timeout(testkit::TIMEOUT)
            .prefix(prefix)
            .open(redis.url())
            .unwrap();
        assert_eq!(passes(&limiter_in(store, "1/1m"), "a", 2), 1);
    }
    assert_eq!(counters(&redis).iter().filter(|name| name.starts_with("one:1:")).count(), 1);
}

#[test]
fn one_store_outlives_the_runtimes_that_use_it() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "5/1m");
    for left in [4, 3] {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(async { limiter.check("a").await }).remaining(), left);
    }
    assert_eq!(limiter.check("a").wait().remaining(), 2);
}

/// tokio lets a task use its channels only so often before it must yield.
#[test]
fn a_task_can_block_on_any_number_of_checks() {
    let redis = Redis::start();
    let limiter = super::limiter(&redis.url(), "1000/1h");
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let checks = async move { crate::bed::passes(&limiter, "a", 1000) };
    let (passed, count) = std::sync::mpsc::channel();
    std::thread::spawn(move || passed.send(runtime.block_on(checks)));
    assert_eq!(count.recv_timeout(testkit::TIMEOUT), Ok(1000));
}
