//! A Redis that is far away. Times are eight times the usual ones, so that a busy machine's stalls
//! decide nothing. `patience.rs` has the table of verdicts.

use std::thread::sleep;
use std::time::Duration;

use testkit::{Cluster, Redis, Relay, eventually};
use weirgate::{OnStoreFailure, Reason};

use super::*;
use crate::bed::passes;

const DEADLINE: Duration = Duration::from_secs(2);
const FAR: Duration = Duration::from_millis(1600);

fn store(url: &str) -> RedisStore {
    RedisStore::builder().timeout(DEADLINE).remember_refusals(false).open(url).unwrap()
}

#[test]
fn steady_checks_are_all_decided_from_the_start() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, FAR);
    let limiter = limiter_in(store(&relay.url()), "3/1m");
    let check = |n: u32| {
        sleep(Duration::from_millis(16));
        limiter.check(n % 100)
    };
    assert_eq!(admitted((0..400).map(check).collect()), 300);
}

#[test]
fn a_flood_lets_no_exhausted_key_pass() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let limiter = limiter_in(store(&relay.url()), "1/1h");
    relay.set_delay(FAR);
    assert_eq!(passes(&limiter, "exhausted", 1), 1);

    // The flood slows the first answers past the deadline.
    relay.set_delay(DEADLINE + FAR / 4);
    let check = |n: u32| (limiter.check(n), limiter.check("exhausted"));
    let pending: Vec<_> = (0..5000).map(check).collect();
    // A server that stayed so slow for the last few checks would have failed.
    sleep(DEADLINE / 8);
    relay.set_delay(FAR / 2);
    let mut reasons = Vec::new();
    for (other, exhausted) in pending {
        reasons.push(other.wait().reason());
        assert!(!exhausted.wait().is_allowed());
    }
    let counts = [Reason::WithinLimit, Reason::Overloaded]
        .map(|reason| reasons.iter().filter(|&&each| each == reason).count());
    assert!(!counts.contains(&0) && counts.iter().sum::<usize>() == 5000, "{counts:?}");
}

#[test]
fn a_server_that_comes_to_miss_the_deadline_fails_and_is_no_overload() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let limiter = limiter_in(store(&relay.url()), "1000/1m").on_store_failure(OnStoreFailure::Deny);
    await_store(&limiter, "a");
    // It is never silent for long, since the delay grows step by step.
    let check = |step: u32| {
        relay.set_delay(step.min(30) * DEADLINE / 20);
        sleep(DEADLINE / 20);
        limiter.check("a")
    };
    let pending: Vec<_> = (0..60).map(check).collect();
    let mut reasons: Vec<_> = pending.into_iter().map(|pending| pending.wait().reason()).collect();
    eventually("it has failed", || limiter.check("a").wait().reason() == Reason::StoreFailed);
    reasons.retain(|&reason| reason != Reason::StoreFailed);
    reasons.dedup();
    assert_eq!(reasons, [Reason::WithinLimit]);
}

#[test]
fn a_list_on_a_distant_cluster_has_a_deadline_for_each_call() {
    let cluster = Cluster::start();
    let relays = cluster.behind_relays();
    let store = store(&cluster.url());
    let users = limiter_in(store.clone(), "1/1m");
    let site = Limiter::new("site", quota("5/1m", SLIDING)).with_store(store);
    let request = || users.charge("a").and(site.charge("all"));
    eventually("the store answers", || !request().peek().wait().is_degraded());

    relays.iter().for_each(|relay| relay.set_delay(DEADLINE * 3 / 5));
    let start = std::time::Instant::now();
    let decision = request().check().wait();
    assert!(start.elapsed() > DEADLINE, "the calls went through the relays");
    assert_eq!((decision.reason(), decision.is_degraded()), (Reason::WithinLimit, false));
}

#[test]
fn a_user_s_limit_a_global_one_and_shadows_take_one_call() {
    let redis = Redis::start();
    let store = store(&redis.url());
    let named = |name, text| Limiter::new(name, quota(text, SLIDING)).with_store(store.clone());
    let users = named("users", "3/1m");
    let site = named("site", "100/1m");
    let tight = named("tight", "1/1m").with_shadow(true);
    let loose = named("loose", "50/1m").with_shadow(true);
    let request = || {
        tight.charge("a").and(users.charge("a")).and(loose.charge("all")).and(site.charge("all"))
    };
    let passed = (0..5).filter(|_| request().check().wait().is_allowed()).count();
    assert_eq!((passed, redis.script_calls()), (3, 5));

    let left = |limiter: &Limiter, key| limiter.peek(key).wait().quotas()[0].remaining();
    assert_eq!([left(&site, "all"), left(&tight, "a"), left(&loose, "all")], [97, 0, 47]);
}

#[test]
fn a_throttled_server_under_a_flood_gives_overload_and_keeps_no_refused_charge() {
    let redis = Redis::start();
    let provider = testkit::Imitation::new(redis.port, |words| {
        sleep(DEADLINE / 400 * words.len() as u32);
        Ok(())
    });
    let limiter = limiter_in(store(&provider.url()), "1/1h");
    await_store(&limiter, "a");
    // All are sent at once, and take five seconds.
    let pending: Vec<_> = (0..1000_u32).map(|n| limiter.check(n)).collect();
    let reasons: Vec<_> = pending.into_iter().map(|pending| pending.wait().reason()).collect();
    let count = |reason| reasons.iter().filter(|&&each| each == reason).count();
    let passed = count(Reason::WithinLimit);
    assert!(passed > 0 && passed < 1000 && passed + count(Reason::Overloaded) == 1000, "{passed}");

    eventually("refused charges come back", || !redis.info("cmdstat_del").starts_with("calls=1,"));
    eventually("only admissions are charged", || redis.query::<usize>("DBSIZE") == passed);
}

/// TCP sends only so much before it waits for an acknowledgement, and the script is longer.
#[test]
fn the_script_may_take_two_round_trips_to_send() {
    let redis = Redis::start();
    let trip = DEADLINE * 3 / 5;
    let provider = testkit::Imitation::new(redis.port, move |words| {
        sleep(if words.concat().len() > 14_600 { 2 * trip } else { trip });
        Ok(())
    });
    let limiter = limiter_in(store(&provider.url()), "1/1h");
    assert_eq!(admitted(vec![limiter.check("a")]), 1);
    redis.run("SCRIPT FLUSH");
    assert_eq!(admitted(vec![limiter.check("a")]), 0);
}
