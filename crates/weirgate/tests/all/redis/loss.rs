//! A Redis that loses data, and the instances that write their copies back.

use std::time::Duration;

use testkit::{Logs, Redis, Relay, eventually};
use weirgate::{Limiter, Override};

use super::registry::{instance, is_banned, is_raised, raise};
use crate::bed::*;

const HOUR: Duration = Duration::from_hours(1);

fn sync(limiter: &Limiter) {
    eventually("it agrees with Redis", || limiter.registry().sync().wait().is_ok());
}

/// A new instance, which knows only what Redis has.
fn newcomer(redis: &Redis) -> Limiter {
    let limiter = instance(&redis.url());
    sync(&limiter);
    limiter
}

/// An instance with an override for acme and a ban for mallory. The override for former and the ban
/// for pardoned have been removed.
fn filled(redis: &Redis) -> Limiter {
    let limiter = instance(&redis.url());
    for (customer, offender) in [("acme", "mallory"), ("former", "pardoned")] {
        raise(&limiter, customer);
        limiter.ban(offender, HOUR).wait().unwrap();
    }
    assert!(limiter.remove_override("former").wait().unwrap());
    assert!(limiter.remove_ban("pardoned").wait().unwrap());
    sync(&limiter);
    limiter
}

fn has_what_was_filled_in(limiter: &Limiter) -> bool {
    ["acme", "former"].map(|key| is_raised(limiter, key)) == [true, false]
        && ["mallory", "pardoned"].map(|key| is_banned(limiter, key)) == [true, false]
}

fn restored(limiter: &Limiter) -> Option<(u64, u64)> {
    limiter.registry().loss().map(|loss| (loss.restored_overrides, loss.restored_bans))
}

#[test]
fn a_redis_that_restarts_empty_gets_its_records_back_and_that_is_reported_until_dismissed() {
    let logs = Logs::capture();
    let mut redis = Redis::start();
    let [one, other] = [filled(&redis), newcomer(&redis)];
    assert_eq!(one.registry().loss(), None);

    redis.restart();
    eventually("both report it", || [&one, &other].map(restored) == [Some((1, 1)); 2]);
    let later = newcomer(&redis);
    assert!([&one, &other, &later].into_iter().all(has_what_was_filled_in));
    assert_eq!(restored(&later), Some((1, 1)));
    let ttl = later.registry().find_ban("api", &"mallory".into()).unwrap().ttl();
    assert!(HOUR - Duration::from_mins(2) < ttl && ttl < HOUR, "{ttl:?}");
    assert!(!logs.with("Redis has lost data").is_empty());

    later.registry().dismiss_loss().wait().unwrap();
    assert_eq!(later.registry().loss(), None);
    eventually("it is gone everywhere", || [&one, &other].map(restored) == [None; 2]);
}

#[test]
fn a_list_after_a_flush_is_whole() {
    let redis = Redis::start();
    let limiter = filled(&redis);
    redis.run("FLUSHALL");
    assert_eq!(limiter.registry().overrides(None, None).wait().unwrap().items.len(), 1);
    assert_eq!(limiter.registry().bans(None, None).wait().unwrap().items.len(), 1);
    drop(limiter);
    assert!(has_what_was_filled_in(&newcomer(&redis)));
}

#[test]
fn an_instance_that_starts_after_a_flush_makes_the_others_look() {
    let redis = Redis::start();
    let _first = filled(&redis);
    redis.run("FLUSHALL");
    let later = newcomer(&redis);
    eventually("it has them", || has_what_was_filled_in(&later));
}

#[test]
fn a_flush_is_noticed_unasked_also_if_only_counters_were_lost() {
    let redis = Redis::start();
    let limiter = newcomer(&redis);
    redis.run("FLUSHALL");
    eventually("it is reported", || restored(&limiter) == Some((0, 0)));
}

#[test]
fn any_of_the_keys_may_be_evicted() {
    let redis = Redis::start();
    for evicted in 1..8 {
        redis.run("FLUSHALL");
        let limiter = filled(&redis);
        for (bit, suffix) in [(1, ""), (2, ":changes"), (4, ":expiries")] {
            if evicted & bit != 0 {
                redis.run(&format!(
                    "DEL weirgate:1:{{registry}}:o{suffix} weirgate:1:{{registry}}:x{suffix}"
                ));
            }
        }
        // A write that comes first must not hide the loss, nor give the keys its own short life.
        limiter.set_override("guest", quota("7/1h", SLIDING), seconds(60.0)).wait().unwrap();
        sync(&limiter);
        assert!(has_what_was_filled_in(&limiter), "{evicted:03b}");
        assert!(has_what_was_filled_in(&newcomer(&redis)), "{evicted:03b}");
        assert_eq!(redis.query::<i64>("TTL weirgate:1:{registry}:o"), -1, "{evicted:03b}");
    }
}

#[test]
fn more_than_a_page_is_restored() {
    let redis = Redis::start();
    let limiter = instance(&redis.url());
    for page in 0..3_u32 {
        let keys = 900 * page..900 * (page + 1);
        let overrides = keys.map(|key| Override::for_tier(None, key, "pro"));
        limiter.registry().set_overrides(overrides).wait().unwrap();
    }
    redis.run("FLUSHALL");
    sync(&limiter);
    assert_eq!(restored(&limiter), Some((2700, 0)));
    assert_eq!(newcomer(&redis).registry().override_count(), 2700);
}

#[test]
fn a_stale_copy_brings_back_nothing_that_was_removed_or_replaced() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let [near, far] = [redis.url(), relay.url()].map(|url| instance(&url));
    ["removed", "lowered", "cut short", "kept"].iter().for_each(|key| raise(&near, key));
    sync(&far);

    relay.set_delay(seconds(2.0));
    assert!(near.remove_override("removed").wait().unwrap());
    near.set_override("lowered", quota("7/1h", SLIDING), None).wait().unwrap();
    near.set_override("cut short", quota("7/1h", SLIDING), seconds(0.001)).wait().unwrap();
    sync(&near);
    redis.run("FLUSHALL");
    relay.set_delay(Duration::ZERO);

    for limiter in [&far, &near, &far] {
        sync(limiter);
    }
    for limiter in [&near, &far, &newcomer(&redis)] {
        let limits = ["removed", "lowered", "cut short", "kept"].map(|key| remaining(limiter, key));
        assert_eq!(limits, [2, 7, 2, 50]);
    }
}

#[test]
fn a_record_that_is_removed_just_after_a_flush_stays_removed() {
    let redis = Redis::start();
    let [one, other] = [filled(&redis), newcomer(&redis)];
    redis.run("FLUSHALL");
    assert!(one.remove_override("acme").wait().unwrap());
    for limiter in [&other, &one, &newcomer(&redis)] {
        sync(limiter);
        assert!(!is_raised(limiter, "acme"));
    }
}

#[test]
fn a_redis_that_restarts_from_an_old_snapshot_is_brought_up_to_date() {
    let mut redis = Redis::start();
    let limiter = instance(&redis.url());
    raise(&limiter, "former");
    sync(&limiter);
    redis.run("SAVE");
    assert!(limiter.remove_override("former").wait().unwrap());
    raise(&limiter, "acme");
    limiter.ban("mallory", HOUR).wait().unwrap();
    sync(&limiter);

    redis.restart();
    eventually("it is reported", || restored(&limiter) == Some((1, 1)));
    assert!(has_what_was_filled_in(&limiter) && has_what_was_filled_in(&newcomer(&redis)));
}

#[test]
fn what_a_full_redis_does_not_take_back_still_holds_and_is_reported() {
    let redis = Redis::start();
    let limiter = filled(&redis);
    redis.run("CONFIG SET maxmemory 1");
    redis.run("FLUSHALL");
    sync(&limiter);
    assert!(limiter.registry().loss().is_some_and(|loss| loss.unrestored >= 2));
    assert!(has_what_was_filled_in(&limiter));

    redis.run("CONFIG SET maxmemory 0");
    sync(&limiter);
    assert_eq!(limiter.registry().loss().map(|loss| loss.unrestored), Some(0));
    assert!(has_what_was_filled_in(&newcomer(&redis)));
}

#[test]
fn a_ban_that_was_earned_during_an_outage_outlasts_it() {
    let port = testkit::free_port();
    let limiter = instance(&format!("redis://127.0.0.1:{port}"));
    assert_eq!(passes(&limiter, "mallory", 3), 2);

    let redis = Redis::on(port, "");
    sync(&limiter);
    assert!(is_banned(&limiter, "mallory") && is_banned(&newcomer(&redis), "mallory"));
    assert_eq!(limiter.registry().loss(), None);
}

#[test]
fn a_ban_from_an_outage_that_was_lifted_is_not_brought_back_by_a_late_instance() {
    let redis = Redis::start();
    redis.run("ACL SETUSER late off >secret ~* &* +@all");
    let late = instance(&format!("redis://late:secret@127.0.0.1:{}", redis.port));
    let early = newcomer(&redis);
    assert_eq!([&late, &early].map(|limiter| passes(limiter, "mallory", 3)), [2; 2]);
    assert!(is_banned(&late, "mallory") && early.remove_ban("mallory").wait().unwrap());

    redis.run("ACL SETUSER late on");
    for limiter in [&late, &early] {
        sync(limiter);
        assert!(!is_banned(limiter, "mallory"));
    }
}

#[test]
fn the_offences_of_a_ban_that_has_ended_are_restored_too() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let bans = weirgate::Bans::new([Duration::from_mins(5), HOUR]);
    let limiter = bed.limiter("1/1m", SLIDING).with_bans(bans);
    assert_eq!(passes(&limiter, "mallory", 2), 1);
    bed.at(400.0);
    redis.run("FLUSHALL");
    sync(&limiter);
    assert_eq!(passes(&limiter, "mallory", 2), 1);
    assert_eq!(limiter.peek("mallory").wait().retry_after(), Some(HOUR));
}

#[test]
fn a_rollback_of_only_counters_is_reported() {
    let mut redis = Redis::start();
    let [idle, busy] = [(); 2].map(|()| newcomer(&redis));
    redis.run("SAVE");
    sync(&busy);
    redis.restart();
    eventually("it is reported", || restored(&idle) == Some((0, 0)));
}
