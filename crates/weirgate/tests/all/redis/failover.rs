use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use testkit::{Cluster, Redis, Sentinels, assert_contains, eventually};
use weirgate::store::{Batch, Reply, Store};
use weirgate::{Key, OnStoreFailure, Reason};

use super::*;
use crate::bed::{FIXED, passes};

fn slot(cluster: &Cluster, key: &str) -> u16 {
    cluster.nodes[1].query(&format!("CLUSTER KEYSLOT {}", hex::encode(Key::from(key).digest())))
}

fn key_on(cluster: &Cluster, primary: usize) -> String {
    (0..)
        .map(|n| format!("key{n}"))
        .find(|key| Cluster::first_owner(slot(cluster, key)) == primary)
        .unwrap()
}

/// Waits until a write goes through, which a read on a replica would not show.
fn await_writes(limiter: &Limiter, key: &str) {
    eventually("the store takes writes", || limiter.reset(key).wait().is_ok());
}

#[test]
fn a_demoted_primary_fails_until_it_is_promoted_again() {
    let (redis, other) = (Redis::start(), Redis::start());
    let store = patient_store(&redis.url());
    let limiter = limiter_in(store.clone(), "2/1m");
    await_store(&limiter, "a");
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", other.port));
    assert!(limiter.check("a").wait().is_degraded());
    assert_contains!(store.health().unwrap_err().to_string(), "READONLY");

    redis.run("REPLICAOF NO ONE");
    await_writes(&limiter, "a");
    assert_eq!(passes(&limiter, "a", 3), 2);
}

#[test]
fn sentinel_leads_to_the_new_primary_after_a_kill() {
    let mut servers = Sentinels::start();
    let limiter = limiter(&servers.url(), "5/1h");
    assert_eq!(passes(&limiter, "a", 3), 3);
    eventually("the use is replicated", || counters(&servers.replica).len() == 1);
    let name = counters(&servers.primary).remove(0);
    let value = |redis: &Redis| redis.query::<Vec<u8>>(&format!("GET {name}"));
    eventually("all of it is", || value(&servers.replica) == value(&servers.primary));

    servers.primary.process.kill();
    servers.await_promotion();
    await_writes(&limiter, "other");
    assert_eq!(passes(&limiter, "a", 5), 2);
}

#[test]
fn sentinel_is_followed_while_the_old_primary_still_replies() {
    let servers = Sentinels::start();
    let limiter = limiter(&servers.url(), "5/1h");
    await_store(&limiter, "a");
    servers.fail_over();
    eventually("checks reach the new primary", || {
        !limiter.peek("a").wait().is_degraded() && servers.replica.script_calls() > 0
    });
    await_writes(&limiter, "a");
    assert_eq!(passes(&limiter, "a", 6), 5);
}

#[test]
fn a_dead_shard_fails_alone_until_its_replica_takes_over() {
    let mut cluster = Cluster::with_replicas();
    let limiter = limiter(&cluster.url(), "5/1h");
    let (lost, healthy) = (key_on(&cluster, 0), key_on(&cluster, 1));
    await_store(&limiter, &lost);

    cluster.nodes[0].process.kill();
    assert!(limiter.check(&lost).wait().is_degraded());
    assert_eq!(passes(&limiter, &healthy, 20), 5);

    await_writes(&limiter, &lost);
    assert_eq!(passes(&limiter, &lost, 20), 5);
}

#[test]
fn a_plain_url_at_a_cluster_node_says_what_to_write() {
    let cluster = Cluster::start();
    let store = patient_store(&cluster.nodes[0].url());
    assert!(limiter_in(store.clone(), "5/1m").check(key_on(&cluster, 2)).wait().is_degraded());
    assert_contains!(store.health().unwrap_err().to_string(), "redis+cluster://");
}

#[test]
fn limits_hold_while_slots_migrate() {
    let cluster = Cluster::start();
    let [source, target, _] = &cluster.nodes[..] else { unreachable!() };
    let store = RedisStore::builder()
        .timeout(testkit::TIMEOUT)
        .remember_refusals(false)
        .open(cluster.url());
    let limiter = limiter_in(store.unwrap(), "20/1h")
        .with_quota(quota("30/1d", FIXED))
        .on_store_failure(OnStoreFailure::Allow);
    let keys = (0..)
        .map(|n| format!("key{n}"))
        .filter(|key| Cluster::first_owner(slot(&cluster, key)) == 0);
    for (at, key) in keys.take(8).enumerate() {
        let slot = slot(&cluster, &key);
        // Half of the clients are new when their slot starts to move.
        let admitted = AtomicU32::new(passes(&limiter, &key, at % 2 * 3) as u32);
        let load = |checks| {
            let pending: Vec<_> = (0..checks).map(|_| limiter.check(&key)).collect();
            for decision in pending.into_iter().map(|pending| pending.wait()) {
                assert!(!decision.is_degraded());
                admitted.fetch_add(decision.is_allowed().into(), Relaxed);
            }
        };
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", Cluster::id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", Cluster::id(target)));
        load(4);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..4).for_each(|_| load(1)));
            for name in source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 10")) {
                source.run(&format!("MIGRATE 127.0.0.1 {} {name} 0 5000", target.port));
                load(3);
            }
            [target, source].iter().for_each(|node| {
                node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", Cluster::id(target)));
            });
        });
        load(40);
        assert_eq!(admitted.into_inner(), 20);
    }
}

#[test]
fn a_slot_without_a_server_is_a_failure_and_not_overload() {
    let cluster = Cluster::start();
    let (orphan, healthy) = (key_on(&cluster, 0), key_on(&cluster, 1));
    cluster
        .nodes
        .iter()
        .for_each(|node| node.run(&format!("CLUSTER DELSLOTS {}", slot(&cluster, &orphan))));
    let store = patient_store(&cluster.url());
    let limiter = limiter_in(store.clone(), "1/1h");
    assert_eq!((passes(&limiter, &orphan, 3), passes(&limiter, &healthy, 3)), (1, 1));
    let decisions = [&orphan, &healthy].map(|key| limiter.check(key).wait());
    assert_eq!(decisions.map(|decision| decision.is_degraded()), [true, false]);
    assert_contains!(store.health().unwrap_err().to_string(), "no server");
}

struct Wrapper(RedisStore);

impl Store for Wrapper {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.apply(batch)
    }

    fn registry(&self) -> weirgate::Registry {
        self.0.registry()
    }
}

#[test]
fn a_wrapper_that_hides_the_slots_still_limits() {
    let cluster = Cluster::start();
    let limiter = Limiter::new("api", quota("1/1h", FIXED))
        .with_store(Wrapper(patient_store(&cluster.url())));
    let both = || limiter.charge("a").and(limiter.charge("b")).check().wait().reason();
    assert_eq!([both(), both()], [Reason::WithinLimit, Reason::LimitReached]);
}
