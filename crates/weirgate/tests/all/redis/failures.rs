use std::time::Duration;

use testkit::{Logs, Redis, Relay, eventually, free_port};
use weirgate::{OnStoreFailure, Reason, RedisStore};

use super::*;
use crate::bed::{passes, remaining};

#[test]
fn a_flushed_script_is_sent_again_and_charges_once() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "5/1m");
    for left in [4, 3, 2] {
        let decision = limiter.check("a").wait();
        assert_eq!((decision.remaining(), decision.is_degraded()), (left, false));
        redis.run("SCRIPT FLUSH");
    }
}

#[test]
fn limits_start_when_redis_does_and_come_back_after_a_kill() {
    let (logs, port) = (Logs::capture(), free_port());
    let limiter = limiter(&format!("redis://127.0.0.1:{port}"), "2/1m");
    let limiter = limiter.on_store_failure(OnStoreFailure::Allow);
    for _ in 0..2 {
        assert_eq!(passes(&limiter, "a", 50), 50);
        let _redis = Redis::on(port, "");
        await_store(&limiter, "a");
        assert_eq!(passes(&limiter, "a", 2), 2);
        assert!(!limiter.peek("a").wait().is_allowed());
    }
    let lines = logs.with(&format!("127.0.0.1:{port}"));
    assert!((4..=6).contains(&lines.len()), "only changes of state are logged: {lines:#?}");
}

#[test]
fn a_server_that_never_replies_is_a_failure_from_the_start() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let store = RedisStore::open(format!("redis://{}", silent.local_addr().unwrap())).unwrap();
    let limiter = limiter_in(store, "3/1m").on_store_failure(OnStoreFailure::Local);
    assert_eq!(passes(&limiter, "a", 5000), 3);
}

#[test]
fn a_call_whose_reply_was_lost_is_not_sent_again() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let limiter = limiter(&format!("redis://127.0.0.1:{}", relay.port), "5/1m");
    await_store(&limiter, "a");
    relay.lose_next_reply();
    assert!(limiter.check("a").wait().is_degraded());
    await_store(&limiter, "a");
    assert_eq!(remaining(&limiter, "a"), 4);
}

#[test]
fn a_closed_idle_connection_fails_no_check() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "5/1m");
    await_store(&limiter, "a");
    redis.run("CLIENT KILL TYPE normal");
    eventually("it has reconnected", || redis.query::<String>("CLIENT LIST").contains("cmd=eval "));
    assert!(!limiter.check("a").wait().is_degraded());
}

#[test]
fn a_damaged_key_heals_and_harms_no_other() {
    let redis = Redis::start();
    for algorithm in crate::bed::ALL {
        for damage in [
            "SET KEY garbage",
            "SET KEY s",
            "APPEND KEY tail",
            "DEL KEY; LPUSH KEY item",
            "PERSIST KEY",
        ] {
            redis.run("FLUSHALL");
            let limiter = limiter(&redis.url(), "5/1h");
            limiter.set_quotas(quota("5/1h", algorithm));
            assert_eq!(passes(&limiter, "damaged", 1), 1);
            let key = counters(&redis).remove(0);
            damage.split("; ").for_each(|line| redis.run(&line.replace("KEY", &key)));

            let [before, damaged, after] =
                ["before", "damaged", "after"].map(|key| limiter.check(key)).map(|d| d.wait());
            assert_eq!(
                (before.remaining(), damaged.reason(), after.remaining()),
                (4, Reason::WithinLimit, 4)
            );
            assert_eq!(passes(&limiter, "damaged", 9) as u64, damaged.remaining(), "{damage}");
            assert!(redis.query::<i64>(&format!("PTTL {key}")) > 0, "{damage}");
        }
    }
}

#[test]
fn cancelled_callers_leave_the_others_their_own_replies() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "1000/1m");
    await_store(&limiter, "a");
    let pending: Vec<_> = (1..=600_u64)
        .map(|n| (n, limiter.charge(n).cost(n).check()))
        .filter(|(n, _)| n % 3 == 0)
        .collect();
    assert!(pending.into_iter().all(|(n, decision)| decision.wait().remaining() == 1000 - n));
}
