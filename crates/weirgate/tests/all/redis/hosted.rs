//! Endpoints as providers run them: real servers behind imitations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::{Cluster, Imitation, Redis, free_port};
use weirgate::{OnStoreFailure, Reason};

use super::*;
use crate::bed::{Bed, passes};
use crate::properties::decides_as_memory;

#[test]
fn each_form_of_url_connects() {
    let folder = std::env::temp_dir().join(format!("weirgate-{}", free_port()));
    std::fs::create_dir_all(&folder).unwrap();
    let socket = folder.join("redis.sock").display().to_string();
    let redis = Redis::on(free_port(), &format!("unixsocket {socket}"));
    let port = redis.port;
    for (url, database) in [
        (format!("valkey://127.0.0.1:{port}"), 0),
        (format!("redis://127.0.0.1:{port}?db=2"), 2),
        (format!("redis://localhost:{port}/?protocol=3&family=0"), 0),
        (format!("redis://localhost:{port}/1?family=4"), 1),
        (format!("unix://{socket}"), 0),
        (format!("redis+unix://{socket}?db=3"), 3),
    ] {
        redis.run("FLUSHALL");
        assert_eq!(passes(&limiter(&url, "2/1m"), "a", 3), 2, "{url}");
        // Of the keys, only the counter expires.
        assert!(redis.info(&format!("db{database}")).contains(",expires=1,"), "{url}");
    }
    let wrong_family = limiter(&format!("redis://127.0.0.1:{port}?family=6"), "2/1m");
    assert!(wrong_family.check("a").wait().is_degraded());
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_server_that_rejects_scripts_without_keys_limits() {
    let redis = Redis::start();
    let provider = Imitation::needing_keys(redis.port);
    assert_eq!(passes(&limiter(&provider.url(), "2/1m"), "a", 5), 2);
}

#[test]
fn shards_behind_one_endpoint_limit_from_the_first_check_on() {
    let redis = Redis::start();
    let provider = Imitation::with_hidden_shards(redis.port);
    let limiter = limiter(&provider.url(), "4/1m");
    limiter.registry().sync().wait().unwrap();
    let pending: Vec<_> = (0..1000).map(|n| limiter.check(n % 10)).collect();
    assert_eq!(admitted(pending), 40);

    // A new store does not know of the shards when these lists are made.
    let store = patient_store(&provider.url());
    let users = Limiter::new("users", quota("3/1m", SLIDING)).with_store(store.clone());
    let site = Limiter::new("site", quota("40/1m", SLIDING)).with_store(store);
    users.registry().sync().wait().unwrap();
    let request = |user: u32| users.charge(user).and(site.charge("all")).check();
    assert_eq!(admitted((0..1000).map(request).collect()), 40);
    let used: u64 = (0..1000).map(|user| 3 - users.peek(user).wait().remaining()).sum();
    assert_eq!(used, 40, "a refusal charges no user");
}

#[test]
fn numbers_that_come_back_as_floats_are_read() {
    let redis = Redis::start();
    let provider = Imitation::with_floats(redis.port);
    decides_as_memory(&Bed::redis(&provider.url()), 4, true);
}

#[test]
fn a_lua_without_libraries_decides_the_same() {
    let redis = Redis::start();
    let provider = Imitation::without_struct(redis.port);
    decides_as_memory(&Bed::redis(&provider.url()), 4, true);
    assert_eq!(passes(&limiter(&provider.url(), "2/1m"), "a", 5), 2);
}

#[test]
fn a_server_that_has_lost_its_primary_is_left() {
    let redis = Redis::start();
    let is_demoted = Arc::new(AtomicBool::new(false));
    let provider = Imitation::new(redis.port, {
        let is_demoted = is_demoted.clone();
        move |words| {
            // Only a new connection, which starts with `EVAL`, leads to the new primary.
            if words[0] == b"EVAL" {
                is_demoted.store(false, SeqCst);
            }
            if is_demoted.load(SeqCst) {
                Err("MASTERDOWN Link with MASTER is down")
            } else {
                Ok(())
            }
        }
    });
    let limiter = limiter(&provider.url(), "2/1m");
    assert_eq!(passes(&limiter, "a", 1), 1);
    is_demoted.store(true, SeqCst);
    assert!(limiter.check("a").wait().is_degraded());
    await_store(&limiter, "a");
    assert_eq!(passes(&limiter, "a", 5), 1);
}

#[test]
fn a_cluster_that_announces_unknown_names_is_reached() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.run("CONFIG SET cluster-preferred-endpoint-type hostname");
    }
    assert!(format!("{:?}", cluster.nodes[0].try_query::<()>(("GET", "a"))).contains("?:"));
    let limiter = limiter(&cluster.url(), "2/1m");
    assert_eq!(admitted((0..150).map(|n| limiter.check(n % 50)).collect()), 100);
}

#[test]
fn a_plan_that_is_used_up_does_not_switch_limits_off() {
    let redis = Redis::start();
    let provider =
        Imitation::new(redis.port, |_| Err("ERR max requests limit exceeded. Limit: 500000"));
    let limiter = limiter(&provider.url(), "2/1m");
    assert_eq!(passes(&limiter, "a", 50), 2);
    let strict = limiter.on_store_failure(OnStoreFailure::Deny);
    assert_eq!(strict.check("b").wait().reason(), Reason::StoreFailed);
}

#[test]
fn one_stray_error_does_not_pass_for_shards() {
    let redis = Redis::start();
    let is_busy = AtomicBool::new(true);
    let provider = Imitation::new(redis.port, move |words| {
        let has_no_keys = words[0] == b"EVAL" && words[2] == b"0";
        if has_no_keys && is_busy.swap(false, SeqCst) { Err("BUSY Redis is busy") } else { Ok(()) }
    });
    let limiter = limiter(&provider.url(), "2/1m");
    assert_eq!(admitted(vec![limiter.charge("a").and(limiter.charge("b")).check()]), 1);
    assert_eq!(redis.script_calls(), 1);
}
