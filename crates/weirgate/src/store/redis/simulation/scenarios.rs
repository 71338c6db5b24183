//! Particular delays and failures, with exact expectations.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::network::Fault;
use super::world::Answer::{self, Admitted, Overloaded, Refused, Unapplied, Unknown};
use super::world::{Deployment, LIMIT, TIMEOUT, World, simulate};
use crate::store::{Batch, Reply, Scope, Store};
use crate::{Key, Limiter, RedisStore, Registry};

/// A round trip that leaves little of the timeout to spare.
const FAR: Duration = Duration::from_millis(200);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Opens a store, and waits until it has connected.
async fn connect(world: &World) -> RedisStore {
    let store = world.open_store();
    sleep(Duration::from_secs(1)).await;
    store
}

fn count(answers: &[Answer], kind: Answer) -> usize {
    answers.iter().filter(|&&answer| answer == kind).count()
}

#[test]
fn a_distant_server_decides_every_check_from_the_start() {
    simulate(0, Deployment::Single, async |world| {
        world.network().round_trip = FAR;
        let store = world.open_store();
        let mut checks = Vec::new();
        for n in 0..600 {
            checks.push(world.check(&store, n % 100));
            sleep(millis(3)).await;
        }
        let answers = join_all(checks).await;
        assert_eq!([Admitted, Refused].map(|kind| count(&answers, kind)), [500, 100]);
    });
}

#[test]
fn checks_wait_to_share_a_call_only_if_the_server_is_near_and_may_mix_their_keys() {
    for (deployment, round_trip, expected) in [
        (Deployment::Single, millis(1), 1..=20),
        (Deployment::Single, FAR, 1000..=1000),
        (Deployment::Cluster, millis(1), 1000..=1000),
        (Deployment::ClusterAcrossSlots, millis(1), 1..=300),
    ] {
        simulate(0, deployment, async |world| {
            world.network().round_trip = round_trip;
            let store = connect(&world).await;
            assert_eq!(world.check(&store, 1000).await, Admitted);
            let before = world.network().servers.script_runs;

            // The clock stands still, so no reply comes until the last check has been made.
            let mut checks = Vec::new();
            for key in 0..1000 {
                checks.push(world.check(&store, key));
                yield_now().await;
            }
            assert_eq!(count(&join_all(checks).await, Admitted), 1000);
            let calls = world.network().servers.script_runs - before;
            assert!(expected.contains(&calls), "{calls} calls to {deployment:?} at {round_trip:?}");
        });
    }
}

#[test]
fn a_few_checks_on_a_slow_link_are_no_overload() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        world.network().round_trip = TIMEOUT - millis(10);
        let mut checks = Vec::new();
        for _ in 0..4 {
            checks.push(world.check(&store, 0));
            sleep(millis(2)).await;
        }
        assert_eq!(join_all(checks).await, [Admitted; 4]);
    });
}

#[test]
fn a_flood_that_delays_a_distant_server_is_overload_and_no_failure() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        world.network().round_trip = FAR;
        assert_eq!(world.check(&store, 0).await, Admitted);

        world.network().round_trip = TIMEOUT + FAR / 4;
        let checks = Vec::from_iter((1..=5000).map(|key| world.check(&store, key)));
        // A server that stayed this slow for the last few checks would have failed.
        sleep(TIMEOUT / 8).await;
        world.network().round_trip = FAR / 2;
        let answers = join_all(checks).await;
        let counts = [Admitted, Overloaded].map(|kind| count(&answers, kind));
        assert!(!counts.contains(&0) && counts[0] + counts[1] == 5000, "{counts:?}");
    });
}

#[test]
fn a_throttled_server_under_a_flood_keeps_no_charge_of_a_refused_check() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        world.network().time_per_word = millis(1);
        let answers = join_all((0..1000).map(|key| world.check(&store, key))).await;
        let counts = [Admitted, Overloaded].map(|kind| count(&answers, kind));
        assert!(!counts.contains(&0) && counts[0] + counts[1] == 1000, "{counts:?}");

        sleep(Duration::from_secs(10)).await;
        for (key, answer) in (0..).zip(answers) {
            let account = world.account(key);
            assert_eq!((account.charged, account.refunded), (1, u64::from(answer == Overloaded)));
        }
    });
}

#[test]
fn a_server_that_slows_down_past_the_timeout_fails_and_is_no_overload() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        let mut checks = Vec::new();
        // The server is never silent for long, since the delay grows step by step.
        for step in 0..80 {
            world.network().round_trip = step.min(30) * TIMEOUT / 20;
            checks.push(world.check(&store, step.into()));
            sleep(TIMEOUT / 20).await;
        }
        let mut answers = join_all(checks).await;
        answers.dedup();
        assert_eq!(answers, [Admitted, Unknown, Unapplied]);
    });
}

#[test]
fn a_hung_server_fails_at_the_timeout_and_then_fails_fast_until_it_is_back() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        world.network().faults.extend([Some(Fault::BlackHole); 2]);
        let start = Instant::now();
        assert_eq!(world.check(&store, 0).await, Unknown);
        let failed_after = start.elapsed();
        assert!((TIMEOUT..=TIMEOUT + TIMEOUT / 10).contains(&failed_after), "{failed_after:?}");
        testkit::assert_contains!(
            store.health().unwrap_err().to_string(),
            "no answer within 250ms"
        );

        assert_eq!(join_all([0; 100].map(|key| world.check(&store, key))).await, [Unapplied; 100]);
        assert_eq!(start.elapsed(), failed_after);

        sleep(2 * TIMEOUT).await;
        assert_eq!((world.check(&store, 0).await, store.health()), (Admitted, Ok(())));
    });
}

#[test]
fn a_silently_dropped_connection_is_replaced_before_a_check_needs_it() {
    simulate(0, Deployment::Single, async |world| {
        let store = connect(&world).await;
        world.network().faults.push_back(Some(Fault::BlackHole));
        sleep(Duration::from_secs(3)).await;
        assert_eq!(world.network().connections, 2);
        assert_eq!(world.check(&store, 0).await, Admitted);
    });
}

#[test]
fn the_script_may_take_two_round_trips_to_send() {
    simulate(0, Deployment::Single, async |world| {
        world.network().round_trip = FAR;
        let store = world.open_store();
        assert_eq!(world.check(&store, 0).await, Admitted);
        world.network().servers.all[0].has_script = false;
        assert_eq!(world.check(&store, 0).await, Admitted);
        assert_eq!(world.account(0).charged, 2);
    });
}

#[test]
fn a_call_across_slots_is_not_resent_after_the_error_of_a_proxy() {
    simulate(0, Deployment::ClusterAcrossSlots, async |world| {
        let store = connect(&world).await;
        world.network().faults.extend([Some(Fault::ProxyError); 3]);
        assert_eq!(join_all((0..20).map(|key| world.check(&store, key))).await, [Unknown; 20]);
        assert!((0..20).all(|key| world.account(key).charged == 1));
    });
}

/// Leaves out the Redis registry, whose thread would run outside the simulation.
struct CountersOnly(RedisStore, Registry);

impl Store for CountersOnly {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        self.0.apply(batch)
    }

    fn scope(&self, key: &Key) -> Scope {
        self.0.scope(key)
    }

    fn registry(&self) -> Registry {
        self.1.clone()
    }
}

#[test]
fn joined_charges_on_a_distant_cluster_have_a_timeout_for_each_call() {
    simulate(0, Deployment::Cluster, async |world| {
        let limiter = Limiter::new("api", format!("{LIMIT}/1h").parse().unwrap());
        let limiter = limiter.with_store(CountersOnly(connect(&world).await, Registry::default()));
        world.network().round_trip = FAR;
        let start = Instant::now();
        let decision = limiter.charge("a").and(limiter.charge("b")).check().await;
        assert!(start.elapsed() >= 2 * FAR, "each key takes a call");
        assert!(decision.is_allowed() && !decision.is_degraded());
    });
}
