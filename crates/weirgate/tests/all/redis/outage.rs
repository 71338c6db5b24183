//! Limiters with the default failure policy, while Redis is away and after it is back.

use testkit::{Redis, eventually, free_port};
use weirgate::{Limiter, Reason};

use super::{await_store, limiter, patient};
use crate::bed::*;

fn await_outage(limiter: &Limiter) {
    eventually("Redis is missed", || limiter.peek("nobody").wait().is_degraded());
}

#[test]
fn keys_that_were_out_of_quota_stay_refused_until_their_wait_ends() {
    for algorithm in ALL {
        let mut redis = Redis::start();
        let bed = Bed::redis(&redis.url());
        let limiter = bed.limiter("5/1h", algorithm);
        assert_eq!(passes(&limiter, "refused", 6), 5);
        assert_eq!(passes(&limiter, "used up", 5), 5);
        let wait = limiter.peek("refused").wait().retry_after().unwrap();

        redis.process.kill();
        bed.at(2.0);
        let keys = ["refused", "used up", "new"];
        assert_eq!(keys.map(|key| passes(&limiter, key, 20)), [0, 0, 5], "{algorithm}");
        let refusal = limiter.check("refused").wait();
        assert_eq!((refusal.reason(), refusal.is_degraded()), (Reason::LimitReached, true));
        assert_eq!(refusal.retry_after(), Some(wait - seconds(2.0)));

        bed.at(wait.as_secs_f64());
        assert_eq!(passes(&limiter, "refused", 1), 1, "{algorithm}");
    }
}

#[test]
fn a_key_that_was_reset_refunded_or_upgraded_is_not_held_to_its_refusal() {
    let mut redis = Redis::start();
    let limiter = limiter(&redis.url(), "5/1h");
    for key in ["reset", "reset by digest", "upgraded"] {
        assert_eq!(passes(&limiter, key, 6), 5);
    }
    limiter.reset("reset").wait().unwrap();
    let digest = weirgate::Key::from("reset by digest").digest();
    limiter.reset(weirgate::Key::from_digest(digest)).wait().unwrap();
    limiter.charge("refunded").cost(5).acquire().wait().unwrap().refund().wait().unwrap();

    redis.process.kill();
    assert_eq!(
        ["reset", "reset by digest", "refunded"].map(|key| passes(&limiter, key, 9)),
        [5; 3]
    );
    assert!(limiter.charge("upgraded").plan(quota("50/1h", SLIDING)).check().wait().is_allowed());
}

#[test]
fn a_cached_refusal_charges_nothing_else_of_its_list() {
    let mut redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let [users, site] = [("users", "1/1h"), ("site", "9/1h")]
        .map(|(name, text)| bed.named(name, quota(text, SLIDING)));
    assert_eq!(passes(&users, "a", 2), 1);
    redis.process.kill();
    assert!(!site.charge("all").and(users.charge("a")).check().wait().is_allowed());
    assert_eq!(remaining(&site, "all"), 9);
}

#[test]
fn a_months_use_during_an_outage_is_added_afterwards_once() {
    let port = free_port();
    let limiter = limiter(&format!("redis://127.0.0.1:{port}"), "9/1h")
        .with_quota(quota("1000/month", SLIDING));
    await_outage(&limiter);
    assert_eq!(passes(&limiter, "a", 20), 9);
    let [first, second] = [(); 2].map(|()| limiter.charge("b").cost(4).acquire().wait().unwrap());
    first.settle(1).wait().unwrap();
    for (charged, refunded) in [(3, 50), (4, 1)] {
        assert!(limiter.charge("c").cost(charged).check().wait().is_allowed());
        assert!(limiter.charge("c").cost(refunded).refund().wait().is_degraded());
    }

    let _redis = Redis::on(port, "");
    await_store(&limiter, "a");
    eventually("it is added", || used(&limiter, "a") == [0, 9] && used(&limiter, "b") == [0, 5]);
    eventually("less its refunds", || used(&limiter, "c") == [0, 3]);
    second.settle(2).wait().unwrap();
    eventually("a late refund follows", || used(&limiter, "b") == [0, 3]);
    assert_eq!(used(&limiter, "a"), [0, 9]);
}

#[test]
fn a_settlement_during_an_outage_is_made_afterwards() {
    let mut redis = Redis::start();
    let limiter = limiter(&redis.url(), "100000/1h");
    let [more, less] =
        ["more", "less"].map(|key| limiter.charge(key).cost(1000).acquire().wait().unwrap());
    redis.run("SAVE");
    redis.process.kill();
    await_outage(&limiter);
    assert!(more.settle(90_000).wait().is_err() && less.settle(30).wait().is_err());

    redis.restart();
    await_store(&limiter, "a");
    eventually("both are made", || {
        ["more", "less"].map(|key| used(&limiter, key)[0]) == [90_000, 30]
    });
}

#[test]
fn a_full_redis_frees_slots_at_once_and_takes_an_overage_when_it_has_room() {
    let redis = Redis::start();
    let store = patient().open(redis.url()).unwrap();
    let [slots, tokens] =
        ["2 at once", "100000/1h"].map(|text| super::limiter_in(store.clone(), text));
    let holders = [(); 2].map(|()| slots.charge("a").acquire().wait().unwrap());
    let [more, less] =
        ["more", "less"].map(|key| tokens.charge(key).cost(1000).acquire().wait().unwrap());

    redis.run("CONFIG SET maxmemory 1");
    drop(holders);
    assert_eq!(used(&slots, "a"), [0]);
    less.settle(30).wait().unwrap();
    assert!(more.settle(90_000).wait().unwrap_err().is_full());
    assert_eq!(["more", "less"].map(|key| used(&tokens, key)[0]), [1000, 30]);

    redis.run("CONFIG SET maxmemory 0");
    eventually("it is charged", || used(&tokens, "more") == [90_000]);
}

#[test]
fn a_key_that_was_refused_a_large_cost_keeps_its_figures_and_its_room() {
    let mut redis = Redis::start();
    let limiter = limiter(&redis.url(), "1000/1h");
    let check = |cost| limiter.charge("a").cost(cost).check().wait().is_allowed();
    assert_eq!([900, 500].map(check), [true, false]);
    redis.process.kill();
    assert_eq!(limiter.charge("a").cost(0).peek().wait().remaining(), 100);
    assert_eq!([500, 100].map(check), [false, true]);
}
