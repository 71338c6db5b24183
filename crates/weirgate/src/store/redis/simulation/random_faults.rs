//! Two instances under random load, while the network and the servers fail at random.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::network::Fault;
use super::world::{Answer, Deployment, LIMIT, TIMEOUT, World, simulate};
use crate::RedisStore;
use crate::algorithm::Operation;

/// Keys below this are checked again and again. Each other key is used once, so its counter shows
/// exactly what became of that call.
const HOT_KEYS: u64 = 3;
/// The timeout is for each reply. A check can wait for a connection, in the queue and in flight, and
/// each of those can take up to two timeouts.
const CHECK_DEADLINE: Duration = TIMEOUT.saturating_mul(6);
/// A settlement is never refused for waiting too long, so it may have to outlast a whole flood.
const SETTLEMENT_DEADLINE: Duration = Duration::from_secs(10);

struct Call {
    key: u64,
    /// `None` if the deadline passed first.
    answer: Option<Answer>,
    time: Duration,
}

fn millis_up_to(max: u64) -> Duration {
    Duration::from_millis(fastrand::u64(0..=max))
}

fn random_fault() -> Fault {
    match fastrand::u8(..8) {
        0 => Fault::LostRequest,
        1 | 2 => Fault::LostReply,
        3 => Fault::BlackHole,
        4 => Fault::Loading,
        5 => Fault::ProxyError,
        _ => Fault::Stall(millis_up_to(600)),
    }
}

/// Has one incident after another, and leaves the servers healthy.
async fn disturb_servers(world: &World) {
    for _ in 0..3 {
        sleep(millis_up_to(200)).await;
        world.network().servers.replicate();
        sleep(millis_up_to(200)).await;
        let shard = fastrand::usize(..world.network().servers.primaries.len());
        let primary = world.network().servers.primaries[shard];
        let is_cluster = world.network().servers.is_cluster();
        let incident = || sleep(millis_up_to(400));
        match fastrand::u8(..if is_cluster { 8 } else { 6 }) {
            0 => world.network().servers.all[primary].has_script = false,
            1 => {
                world.network().servers.all[primary].is_full = true;
                incident().await;
            }
            2 => {
                world.network().servers.all[primary].crash();
                incident().await;
            }
            3 => {
                world.network().servers.all[primary].crash();
                incident().await;
                world.network().servers.promote_replica(shard);
            }
            4 | 5 => {
                world.network().servers.promote_replica(shard);
                incident().await;
            }
            _ => {
                world.network().servers.migrate(fastrand::bool);
                incident().await;
                world.network().servers.finish_migration();
            }
        }
        let servers = &mut world.network().servers;
        let is_primary = servers.primaries[shard] == primary;
        let server = &mut servers.all[primary];
        (server.is_primary, server.is_down, server.is_full) = (is_primary, false, false);
    }
}

/// Makes single calls and bursts. One run in four also has a flood that the servers cannot keep up with.
async fn make_calls(world: &World, stores: &[RedisStore; 2]) -> Vec<Call> {
    let mut calls = Vec::new();
    let flood_round = fastrand::u32(..120);
    for round in 0..30 {
        sleep(millis_up_to(100)).await;
        let mut size = if fastrand::bool() { 1 } else { fastrand::u32(1..5) };
        if round == flood_round {
            world.network().time_per_word = Duration::from_millis(3);
            size = 200;
        }
        let store = &stores[fastrand::usize(..2)];
        for _ in 0..size {
            let unique = HOT_KEYS + calls.len() as u64;
            let (key, operation) = match fastrand::u8(..10) {
                0 => (unique, Operation::spend(1)),
                1..5 if size < 200 => (fastrand::u64(..HOT_KEYS), Operation::Check(1)),
                _ => (unique, Operation::Check(1)),
            };
            let start = Instant::now();
            let deadline = if operation.is_check() { CHECK_DEADLINE } else { SETTLEMENT_DEADLINE };
            let answer = timeout(deadline, world.apply(store, key, operation));
            calls.push(tokio::spawn(async move {
                Call { key, answer: answer.await.ok(), time: start.elapsed() }
            }));
        }
    }
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

async fn run(world: World, seed: u64) -> Vec<Call> {
    {
        let mut network = world.network();
        network.round_trip = Duration::from_millis([1, 1, 10, 60][fastrand::usize(..4)]);
        network.jitter = millis_up_to(20);
        let rate = fastrand::f64() / 8.0;
        network.faults = (0..200).map(|_| (fastrand::f64() < rate).then(random_fault)).collect();
    }
    let stores = [world.open_store(), world.open_store()];
    let (calls, ()) = tokio::join!(biased; make_calls(&world, &stores), disturb_servers(&world));

    world.network().faults.clear();
    sleep(Duration::from_secs(4)).await;
    assert_promises(&world, &calls, seed);
    for (store, key) in stores.iter().zip([u64::MAX, u64::MAX - 1]) {
        // An idle store learns of a failover from its next call.
        world.check(store, key).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(world.check(store, key).await, Answer::Admitted, "seed {seed}: no recovery");
    }
    calls
}

fn assert_promises(world: &World, calls: &[Call], seed: u64) {
    let mut answers: BTreeMap<u64, Vec<Answer>> = BTreeMap::new();
    for Call { key, answer, time } in calls {
        let Some(answer) = answer else {
            panic!("seed {seed}: key {key} has no answer after {time:?}")
        };
        answers.entry(*key).or_default().push(*answer);
    }
    for (key, answers) in answers {
        let count = |kind| answers.iter().filter(|&&answer| answer == kind).count() as u64;
        let account = world.account(key);
        let case = || format!("seed {seed}, key {key}: {answers:?}, {account:?}");
        let admitted = count(Answer::Admitted);
        assert!(admitted <= LIMIT + account.lost, "over the limit: {}", case());
        let chargeable = admitted + count(Answer::Unknown) + count(Answer::Overloaded);
        assert!(account.charged <= chargeable, "charged twice, or though refused: {}", case());
        assert!(account.charged >= admitted + account.refunded, "admitted for free: {}", case());
    }
}

fn keeps_its_promises(deployment: Deployment, seeds: u64) {
    let calls = (0..seeds)
        .flat_map(|seed| simulate(seed, deployment, async |world| run(world, seed).await));
    let answers: BTreeSet<_> = calls.filter_map(|call| call.answer).collect();
    assert_eq!(answers.len(), 5, "the faults must bring about every kind of answer: {answers:?}");
}

#[test]
fn one_server_is_never_over_never_charged_twice_and_on_time() {
    keeps_its_promises(Deployment::Single, 80);
}

#[test]
fn sentinel_is_never_over_never_charged_twice_and_on_time() {
    keeps_its_promises(Deployment::Sentinel, 80);
}

#[test]
fn a_cluster_is_never_over_never_charged_twice_and_on_time() {
    keeps_its_promises(Deployment::Cluster, 40);
}

#[test]
fn calls_across_slots_are_never_over_never_charged_twice_and_on_time() {
    keeps_its_promises(Deployment::ClusterAcrossSlots, 40);
}

#[test]
fn a_seed_replays_exactly() {
    let replay = || {
        let calls = simulate(7, Deployment::Cluster, async |world| run(world, 7).await);
        Vec::from_iter(calls.iter().map(|call| (call.key, call.answer, call.time)))
    };
    assert_eq!(replay(), replay());
}
