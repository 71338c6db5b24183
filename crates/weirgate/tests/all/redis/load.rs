//! Bursts of checks: sharing calls, the bound on the queue, and the deny cache.

use testkit::Redis;
use weirgate::{Reason, RedisStore};

use super::*;
use crate::bed::{Bed, passes, seconds};

#[test]
fn a_burst_does_not_switch_the_limiter_off() {
    let redis = Redis::start();
    let limiter = limiter_in(RedisStore::open(redis.url()).unwrap(), "5/1h");
    await_store(&limiter, "a");
    let pending: Vec<_> = (0..20_000).map(|n| limiter.check(n % 2000)).collect();
    let decisions: Vec<_> = pending.into_iter().map(|pending| pending.wait()).collect();
    let admitted = decisions.iter().filter(|decision| decision.is_allowed()).count() as u64;
    assert!((1..=10_000).contains(&admitted), "{admitted} passed");

    let reader = super::limiter(&redis.url(), "5/1h");
    let charged = || {
        let peeks: Vec<_> = (0..2000).map(|n| reader.peek(n)).collect();
        peeks.into_iter().map(|peek| 5 - peek.wait().remaining()).sum::<u64>()
    };
    testkit::eventually("only admissions are charged", || charged() == admitted);
}

#[test]
fn a_full_queue_refuses_at_once() {
    let redis = Redis::start();
    let store =
        RedisStore::builder().timeout(testkit::TIMEOUT).max_queued(10).open(redis.url()).unwrap();
    let limiter = limiter_in(store, "100/1m");
    let receipt = limiter.charge("b").acquire().wait().unwrap();
    // The reset is answered only after the first job has left the queue.
    limiter.reset("c").wait().unwrap();
    redis.process.signal("STOP");
    let queued = [(); 10].map(|()| limiter.check("a"));
    assert_eq!(limiter.check("a").now().unwrap().reason(), Reason::Overloaded);
    let refund = receipt.refund();
    redis.process.signal("CONT");
    refund.wait().expect("a refund has a queue of its own");
    assert_eq!(queued.map(|pending| pending.wait().reason()), [Reason::WithinLimit; 10]);
}

/// On a busy machine the server seems far away, and up to 2,048 checks get a call each. The rest must wait.
#[test]
fn waiting_checks_share_calls_which_write_each_key_once() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url(), "600/1h");
    await_store(&limiter, "a");
    redis.process.signal("STOP");
    let pending: Vec<_> = (0..6000).map(|n| limiter.check(n % 10)).collect();
    redis.process.signal("CONT");
    assert!(pending.into_iter().all(|pending| pending.wait().is_allowed()));
    let writes: u64 = redis.info("cmdstat_set").split(['=', ',']).nth(1).unwrap().parse().unwrap();
    let calls = redis.script_calls();
    assert!(calls < 2200 && writes < 3000, "{calls} calls, {writes} writes");
    assert!(writes <= calls * 10, "each key is written once in a call");
}

#[test]
fn a_refusal_is_cached_for_a_second_and_for_the_same_charge_only() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let limiter = bed.limiter("5/1m", SLIDING);
    assert_eq!(passes(&limiter, "a", 1), 1);
    let dear = || limiter.charge("a").cost(5);
    assert!((0..1000).all(|_| !dear().check().wait().is_allowed()));
    bed.at(0.9);
    assert_eq!(dear().check().wait().retry_after(), Some(seconds(59.1)));
    assert_eq!(redis.script_calls(), 2);

    assert!(limiter.check("a").wait().is_allowed());
    assert!(dear().plan(quota("50/1m", SLIDING)).check().wait().is_allowed());
    assert!(limiter.charge("b").cost(5).check().wait().is_allowed());

    redis.run("FLUSHALL");
    bed.at(1.0);
    assert!(dear().check().wait().is_allowed());
}

#[test]
fn a_blocked_client_costs_one_call() {
    let redis = Redis::start();
    assert_eq!(
        (
            passes(&Bed::redis(&redis.url()).limiter("0/1s", SLIDING), "a", 500),
            redis.script_calls()
        ),
        (0, 1)
    );
}

#[test]
fn a_refusal_that_is_read_late_does_not_outlast_its_wait() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let limiter = bed.limiter("1/1s", SLIDING);
    assert_eq!(passes(&limiter, "a", 1), 1);
    let refusal = limiter.check("a");
    await_store(&limiter, "b");
    bed.at(1.0);
    assert_eq!((refusal.wait().is_allowed(), passes(&limiter, "a", 1)), (false, 1));
}

#[test]
fn a_user_s_limit_a_global_one_and_shadows_take_one_call() {
    let redis = Redis::start();
    let store = patient().remember_refusals(false).open(redis.url()).unwrap();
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
