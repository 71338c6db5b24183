//! Calls within one slot and across slots, while slots and primaries change under load.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use testkit::{Cluster, Redis, eventually};

use super::*;
use crate::bed::FIXED;

const CLIENTS: u32 = 200;
const LIMIT: usize = 10_000;

/// Checks all clients again and again while `change` runs. Each admission must have been recorded once.
fn stays_exact(cluster: &Cluster, across_slots: bool, change: impl FnOnce(&dyn Fn())) {
    let store = patient().across_slots(across_slots).open(cluster.url()).unwrap();
    let one_quota = limiter_in(store.clone(), &format!("{LIMIT}/1h"));
    let two_quotas = Limiter::new("both", quota(&format!("{LIMIT}/1h"), SLIDING))
        .with_quota(quota(&format!("{LIMIT}/1d"), FIXED))
        .with_store(store);
    let limiter = |client: u32| if client.is_multiple_of(4) { &two_quotas } else { &one_quota };
    let rounds = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let checks = (0..CLIENTS).map(|client| limiter(client).check(client));
                assert_eq!(admitted(checks.collect()), CLIENTS as usize);
                rounds.fetch_add(1, SeqCst);
            }
        });
        let await_round = || {
            let before = rounds.load(SeqCst);
            eventually("a round ends", || rounds.load(SeqCst) > before || load.is_finished());
        };
        let changed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            await_round();
            change(&await_round);
            await_round();
        }));
        is_over.store(true, SeqCst);
        changed.unwrap();
    });
    for client in 0..CLIENTS {
        for quota_status in limiter(client).peek(client).wait().quotas() {
            assert_eq!(quota_status.remaining() as usize, LIMIT - rounds.load(SeqCst), "{client}");
        }
    }
}

fn move_slots(cluster: &Cluster, await_round: &dyn Fn()) {
    let [source, target, _] = &cluster.nodes[..] else { unreachable!() };
    for name in source.query::<Vec<String>>("KEYS *:both:f*").iter().take(6) {
        let slot: u16 = source.query(&format!("CLUSTER KEYSLOT {name}"));
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", Cluster::id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", Cluster::id(target)));
        for name in source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 10")) {
            source.run(&format!("MIGRATE 127.0.0.1 {} {name} 0 5000", target.port));
            await_round();
        }
        for node in [target, source] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", Cluster::id(target)));
        }
    }
}

/// A planned failover loses no write.
fn fail_over(replica: &Redis) {
    eventually("the replica has taken over", || {
        let is_primary = replica.info("role") == "master";
        if !is_primary {
            // A failover may time out on a busy machine, so keep asking for one.
            _ = replica.try_query::<()>(&["CLUSTER", "FAILOVER"]);
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        is_primary
    });
}

#[test]
fn resharding_under_load_is_exact() {
    for across_slots in [false, true] {
        let cluster = Cluster::start();
        stays_exact(&cluster, across_slots, |await_round| move_slots(&cluster, await_round));
    }
}

#[test]
fn a_failover_under_load_is_exact() {
    for across_slots in [false, true] {
        let cluster = Cluster::with_patient_replicas();
        stays_exact(&cluster, across_slots, |_| fail_over(&cluster.nodes[3]));
        assert!(cluster.nodes[3].script_calls() > 0);
    }
}

/// On a busy machine the nodes seem far away, and up to 2,048 checks for each get a call of their own.
#[test]
fn checks_share_calls_across_slots_only_if_asked_to() {
    let cluster = Cluster::start();
    let calls = || cluster.nodes.iter().map(Redis::script_calls).sum::<u64>();
    for (across_slots, expected) in [(false, 7500..=7500), (true, 1..=6400)] {
        let store = patient().prefix(across_slots.to_string()).across_slots(across_slots);
        let limiter = limiter_in(store.open(cluster.url()).unwrap(), "1/1h");
        (0..30).for_each(|n| await_store(&limiter, &n.to_string()));
        let before = calls();
        cluster.nodes.iter().for_each(|node| node.process.signal("STOP"));
        let pending = (0..7500).map(|n| limiter.check(n)).collect();
        cluster.nodes.iter().for_each(|node| node.process.signal("CONT"));
        assert_eq!(admitted(pending), 7500);
        assert!(expected.contains(&(calls() - before)), "{}", calls() - before);
        assert_eq!(admitted((0..900).map(|n| limiter.check(n)).collect()), 0);
    }
}

#[test]
fn a_node_that_insists_on_declared_keys_gets_them() {
    let cluster = Cluster::start();
    let providers = cluster.behind(|node| {
        let provider = testkit::Imitation::needing_keys(node.port);
        (provider.port(), provider)
    });
    let store = patient().across_slots(true).open(cluster.url()).unwrap();
    let limiter = limiter_in(store, "2/1h");
    assert_eq!(admitted((0..900).map(|n| limiter.check(n % 300)).collect()), 600);
    let calls: u64 = cluster.nodes.iter().map(Redis::script_calls).sum();
    assert!(calls >= 300, "{calls} calls, through {} endpoints", providers.len());
}
