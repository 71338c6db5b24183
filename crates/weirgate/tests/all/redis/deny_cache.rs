//! The deny cache: refusals that do not reach Redis.

use std::time::Duration;

use testkit::Redis;

use crate::bed::*;

#[test]
fn a_cached_refusal_follows_what_is_spent_after_it() {
    let redis = Redis::start();
    for bed in [Bed::memory(), Bed::redis(&redis.url())] {
        let limiter = bed.limiter("10/10s", BUCKET);
        let spend = |cost| limiter.charge("a").cost(cost).check().wait();
        assert_eq!([7, 5, 3].map(|cost| spend(cost).is_allowed()), [true, false, true]);

        let refusal = spend(5);
        assert_eq!((refusal.retry_after(), refusal.remaining()), (Some(seconds(5.0)), 0));
    }
}

#[test]
fn a_cached_refusal_follows_what_comes_free() {
    let redis = Redis::start();
    for (algorithm, free) in [(BUCKET, 9), (SLIDING, 5)] {
        let bed = Bed::redis(&redis.url());
        let limiter = bed.limiter("10/1s", algorithm);
        let spend = |cost| limiter.charge("a").cost(cost).check().wait();
        assert!(spend(5).is_allowed());
        bed.at(0.9);
        assert!(spend(if algorithm == BUCKET { 3 } else { 5 }).is_allowed());
        assert!(!spend(10).is_allowed());

        bed.at(1.1);
        assert_eq!(spend(10).remaining(), free, "{algorithm}");
    }
}

#[test]
fn a_flood_stays_away_from_redis_while_others_use_a_limit_that_it_shares() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let users = bed.limiter("1/1m", SLIDING);
    let site = bed.limiter("1000/1m", SLIDING);
    let request = |user: u64| users.charge(user).and(site.charge("all")).check().wait();
    assert!(request(0).is_allowed() && !request(0).is_allowed());

    for user in 1..=50 {
        assert!(request(user).is_allowed());
        assert_eq!(request(0).quotas()[1].remaining(), 999 - user);
    }
    assert_eq!(redis.script_calls(), 52);
}

#[test]
fn a_flood_stays_away_from_redis_while_a_limit_that_it_shares_keeps_coming_free() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let users = bed.limiter("1/1m", SLIDING);
    let site = bed.limiter("1000/1s", SLIDING);
    let request = |user: u64| users.charge(user).and(site.charge("all")).check().wait();
    for user in 0..100 {
        bed.clock.advance(seconds(0.01));
        assert!(request(user).is_allowed());
    }

    // One of the earlier charges expires between any two of these requests.
    for step in 1..=90 {
        bed.clock.advance(seconds(0.01));
        let refusal = request(99);
        assert_eq!(refusal.retry_after(), Some(Duration::from_millis(60_000 - 10 * step)));
        assert!(refusal.quotas()[1].remaining() <= 900 + step);
    }
    assert_eq!(redis.script_calls(), 100 + 16);
}
