//! Bans, overrides, calendar quotas and concurrency limits, between instances that share a Redis.

use std::time::Duration;

use testkit::{Redis, Relay, Sentinels, assert_contains, eventually};
use weirgate::{Bans, Limiter, Reason};

use super::{counters, limiter};
use crate::bed::*;

pub fn instance(url: &str) -> Limiter {
    let bans = Bans::new([Duration::from_mins(5), Duration::from_hours(1)]);
    limiter(url, "2/1h").with_bans(bans)
}

pub fn raise(limiter: &Limiter, key: &str) {
    limiter.set_override(key, quota("50/1h", SLIDING), None).wait().unwrap();
}

pub fn is_raised(limiter: &Limiter, key: &str) -> bool {
    limiter.peek(key).wait().limit() == 50
}

pub fn is_banned(limiter: &Limiter, key: &str) -> bool {
    limiter.peek(key).wait().reason() == Reason::Banned
}

#[test]
fn changes_reach_other_instances_and_those_that_start_later() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| instance(&redis.url()));
    raise(&one, "acme");
    assert_eq!(passes(&one, "mallory", 3), 2);
    eventually("it is heard of", || is_raised(&other, "acme") && is_banned(&other, "mallory"));

    let later = instance(&redis.url());
    later.registry().sync().wait().unwrap();
    assert!(is_raised(&later, "acme") && is_banned(&later, "mallory"));

    assert!(other.remove_override("acme").wait().unwrap());
    assert!(other.remove_ban("mallory").wait().unwrap());
    eventually("it is heard of", || !is_raised(&one, "acme") && !is_banned(&one, "mallory"));
    assert_eq!(passes(&one, "mallory", 2), 2);
}

#[test]
fn an_admitted_check_is_one_call() {
    let redis = Redis::start();
    let limiter = instance(&redis.url());
    raise(&limiter, "acme");
    limiter.ban("mallory", Duration::from_hours(1)).wait().unwrap();
    assert_eq!(passes(&limiter, "acme", 1), 1);
    limiter.registry().sync().wait().unwrap();

    redis.run("CONFIG RESETSTAT");
    assert_eq!(passes(&limiter, "acme", 20) + passes(&limiter, "alice", 2), 22);
    eventually("time has passed", || !redis.info("cmdstat_ping").is_empty());
    assert_eq!((redis.script_calls(), &*redis.info("cmdstat_eval")), (22, ""));
}

#[test]
fn bans_and_overrides_hold_while_redis_is_down_and_a_change_then_fails() {
    let mut redis = Redis::start();
    let limiter = instance(&redis.url());
    raise(&limiter, "acme");
    assert_eq!(passes(&limiter, "mallory", 3), 2);

    redis.process.kill();
    eventually("it is noticed", || limiter.registry().health().is_err());
    assert_eq!(["acme", "mallory", "eve"].map(|key| passes(&limiter, key, 60)), [50, 0, 2]);
    assert!(is_banned(&limiter, "eve"));
    assert!(limiter.set_override("eve", quota("9/1h", SLIDING), None).wait().is_err());
    assert!(limiter.registry().overrides(None, None).wait().is_err());
}

#[test]
fn changes_that_were_missed_are_caught_up_on() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let near = instance(&redis.url());
    let store = weirgate::RedisStore::open(relay.url()).unwrap();
    let far = super::limiter_in(store, "2/1h");
    raise(&near, "before");
    eventually("it is heard of", || is_raised(&far, "before"));

    relay.forget_connections();
    raise(&near, "meanwhile");
    assert!(near.remove_override("before").wait().unwrap());
    eventually("it has caught up", || is_raised(&far, "meanwhile") && !is_raised(&far, "before"));
}

#[test]
fn bans_and_overrides_follow_a_failover() {
    let sentinels = Sentinels::start();
    let [one, other] = [(); 2].map(|()| instance(&sentinels.url()));
    raise(&one, "before");
    sentinels.fail_over();
    eventually("a change made now is heard of", || {
        let stored = one.set_override("after", quota("50/1h", SLIDING), None).wait();
        stored.is_ok() && is_raised(&other, "after")
    });
}

/// The permissions that the guide adds for bans and overrides.
fn further_permissions() -> &'static str {
    let document = include_str!("../../../../../docs/stores.md");
    document.lines().find(|line| line.starts_with("ACL SETUSER weirgate &")).unwrap()
}

#[test]
fn the_permissions_of_release_0_1_serve_all_quotas_and_the_rest_says_what_it_needs() {
    const OF_0_1: &str = "on >PASSWORD ~weirgate:* +eval +evalsha +time +mget +set +del +select \
        +asking +cluster|slots +role";
    let redis = Redis::start();
    redis.run(&format!("ACL SETUSER weirgate {OF_0_1}"));
    let url = format!("redis://weirgate:PASSWORD@127.0.0.1:{}", redis.port);
    let limiter = instance(&url).with_quota(quota("9/month", SLIDING));
    let limiter = limiter.with_quota(quota("4 at once", SLIDING));

    let decisions = [(); 3].map(|()| limiter.acquire("a").wait().decided());
    assert!(decisions.iter().all(|decision| !decision.is_degraded()));
    assert_eq!(decisions[2].reason(), Reason::Banned);
    assert_eq!(used(&limiter, "a"), [2, 2, 0]);
    let error = limiter.set_override("a", quota("50/1h", SLIDING), None).wait().unwrap_err();
    assert_contains!(error.to_string(), "+subscribe", "&weirgate:*");

    redis.run(further_permissions());
    redis.run("ACL LOG RESET");
    raise(&limiter, "b");
    limiter.ban("b", Duration::from_hours(1)).wait().unwrap();
    assert!(
        limiter.remove_ban("b").wait().unwrap() && limiter.remove_override("b").wait().unwrap()
    );
    assert!(redis.query::<Vec<redis::Value>>("ACL LOG").is_empty());
}

#[test]
fn a_change_is_not_failed_by_an_attempt_that_began_before_it() {
    let redis = Redis::start();
    redis.run("ACL SETUSER default -subscribe");
    let relay = Relay::to(redis.port, seconds(0.3));
    let limiter = instance(&relay.url());
    let refusals = || redis.query::<Vec<redis::Value>>("ACL LOG").len();
    eventually("a refusal is on its way", || refusals() > 0);
    redis.run("ACL SETUSER default +subscribe");
    raise(&limiter, "acme");
    assert!(is_raised(&limiter, "acme"));
}

#[test]
fn clocks_that_are_50_s_apart_put_neither_month_over() {
    let redis = Redis::start();
    let [ahead, behind] = [(); 2].map(|()| Bed::redis(&redis.url()));
    let limiters = [&ahead, &behind].map(|bed| bed.named("api", quota("5/month", SLIDING)));
    let end = unix_time("2027-02-01T00:00:00Z");
    let mut admitted = [0, 0];
    for second in 0..200 {
        behind.clock.set(end - seconds(100.0) + seconds(second.into()));
        ahead.clock.set(behind.clock.now() + seconds(50.0));
        for (bed, limiter) in [&ahead, &behind].into_iter().zip(&limiters) {
            admitted[usize::from(bed.clock.now() >= end)] += passes(limiter, "a", 1);
        }
    }
    assert_eq!(admitted, [5, 5]);
}

#[test]
fn a_windows_counter_outlives_it_by_more_than_a_minute() {
    let redis = Redis::start();
    let decision = limiter(&redis.url(), "5/calendar hour").check("a").wait();
    let ttl = redis.query::<u64>(&format!("TTL {}", counters(&redis)[0]));
    assert!((70..140).contains(&(ttl - decision.reset_after().as_secs())), "{ttl}");
}

#[test]
fn a_concurrency_slot_that_redis_has_lost_is_taken_again() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "1 at once").with_lease(seconds(0.4));
    let permit = limiter.acquire("a").wait();
    redis.run("FLUSHALL");
    eventually("it is renewed", || used(&limiter, "a") == [1]);
    drop(permit);
    eventually("its key is gone", || counters(&redis).is_empty());
}

#[test]
fn a_concurrency_slot_that_a_stalled_redis_takes_late_is_given_back() {
    let redis = Redis::start();
    let limiter = super::limiter_in(weirgate::RedisStore::open(redis.url()).unwrap(), "2 at once");
    let limiter = limiter.with_lease(Duration::from_hours(1));
    super::await_store(&limiter, "a");
    redis.process.signal("STOP");
    let pending = [limiter.acquire("a"), limiter.acquire("a")];
    assert!(pending.into_iter().all(|pending| pending.wait().decided().is_degraded()));
    redis.process.signal("CONT");
    super::await_store(&limiter, "a");
    eventually("they are free", || counters(&redis).is_empty());
}

#[test]
fn a_release_that_fails_is_made_again() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "2 at once").with_lease(Duration::from_hours(1));
    let [first, _second] = [(); 2].map(|()| limiter.charge("a").acquire().wait().unwrap());
    redis.run("ACL SETUSER default -set");
    drop(first);
    assert_eq!(used(&limiter, "a"), [2], "the release has failed");
    redis.run("ACL SETUSER default +set");
    eventually("it is free", || used(&limiter, "a") == [1]);
}

#[test]
fn a_record_that_a_short_one_has_replaced_is_gone_everywhere() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let [near, far] = [redis.url(), relay.url()].map(|url| instance(&url));
    raise(&near, "acme");
    eventually("it is heard of", || is_raised(&far, "acme"));

    relay.set_delay(Duration::from_millis(300));
    near.set_override("acme", quota("7/1h", SLIDING), Duration::from_micros(1)).wait().unwrap();
    raise(&near, "other");
    relay.set_delay(Duration::ZERO);
    far.registry().sync().wait().unwrap();
    assert_eq!(remaining(&far, "acme"), 2);
}

#[test]
fn a_record_that_cannot_be_read_ends_the_one_before_it() {
    let redis = Redis::start();
    let limiter = instance(&redis.url());
    raise(&limiter, "acme");
    limiter.registry().sync().wait().unwrap();
    let field = format!("{}:api", hex::encode(weirgate::Key::from("acme").digest()));
    redis.run(&format!("HSET weirgate:1:{{registry}}:o {field} 2\tlater"));
    redis.run(&format!("ZINCRBY weirgate:1:{{registry}}:o:changes 1 {field}"));
    limiter.registry().sync().wait().unwrap();
    assert!(!is_raised(&limiter, "acme"));
}

#[test]
fn a_ban_that_a_full_redis_did_not_take_ends_within_a_minute() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let limiter = bed.limiter("1/1m", SLIDING).with_bans(Bans::new([Duration::from_hours(1)]));
    assert_eq!(passes(&limiter, "a", 1), 1);
    limiter.registry().sync().wait().unwrap();
    redis.run("CONFIG SET maxmemory 1");
    assert_eq!(limiter.check("a").wait().reason(), Reason::Banned);
    redis.run("CONFIG SET maxmemory 0");
    bed.at(60.0);
    eventually("it has ended", || !is_banned(&limiter, "a"));
}

/// The script by itself, since it takes its cap as an argument.
#[test]
fn at_the_cap_ended_bans_give_way_also_behind_live_ones() {
    let redis = Redis::start();
    let offend = |now: u64, field: u32, length: u64, memory: u64| {
        let script = include_str!("../../../src/store/redis/registry/registry.lua");
        let call =
            ("EVAL", script, 3, &["x", "x:changes", "x:expiries"], "offend", now, "news", 40);
        redis.try_query::<Vec<String>>((call, (field, "", "ban", memory, length))).unwrap()[2]
            == "1"
    };
    let hour = 3_600_000_000;
    assert!((0..20).all(|field| offend(hour, field, hour, 0)));
    assert!((20..40).all(|field| offend(hour, field, 1000, 24 * hour)));
    assert!(!offend(hour, 40, hour, 0));
    assert!((40..50).filter(|&field| offend(hour + 1000, field, hour, 0)).count() > 0);
}

fn is_paused_for_long(limiter: &Limiter) -> bool {
    limiter.registry().sync().wait().unwrap();
    limiter.peek("a").wait().retry_after() > Some(Duration::from_mins(50))
}

#[test]
fn a_short_pause_does_not_cut_a_long_one_that_it_has_not_heard_of() {
    let redis = Redis::start();
    let slow = Relay::to(redis.port, Duration::from_millis(100));
    let [near, far] = [redis.url(), slow.url()].map(|url| limiter(&url, "9/1s"));
    far.registry().sync().wait().unwrap();

    near.pause("a", Duration::from_hours(1)).wait().unwrap();
    far.pause("a", Duration::from_secs(1)).wait().unwrap();
    assert_eq!([&near, &far].map(is_paused_for_long), [true; 2]);
}

#[test]
fn a_pause_from_an_outage_outlasts_it() {
    let port = testkit::free_port();
    let limiter = limiter(&format!("redis://127.0.0.1:{port}"), "9/1s");
    assert!(limiter.pause("a", Duration::from_hours(1)).wait().is_err());

    let _redis = Redis::on(port, "");
    eventually("Redis is read", || limiter.registry().sync().wait().is_ok());
    assert!(is_paused_for_long(&limiter));
}

#[test]
fn a_change_is_stored_also_if_its_result_and_its_limiter_are_dropped() {
    let redis = Redis::start();
    drop(instance(&redis.url()).ban("mallory", Duration::from_hours(1)));
    let other = instance(&redis.url());
    eventually("it is heard of", || is_banned(&other, "mallory"));
}
