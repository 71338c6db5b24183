//! The usage record through failures, restarts and upgrades. `conformance` has the rest.

use std::time::Duration;

use testkit::{Redis, Relay, eventually};
use weirgate::{
    Day, Dollars, Key, KeyDigest, Limiter, ManualClock, MemoryStore, OnStoreFailure, PostgresStore,
    Quota, RedisStore,
};

use crate::bed::*;

fn monthly(quota: &str) -> Limiter {
    Limiter::new("api", quota.parse().unwrap()).with_usage_record()
}

/// Each item's day, requests and units, once the store can be read.
fn days(limiter: &Limiter) -> Vec<(String, i64, i64)> {
    let mut found = Vec::new();
    eventually("the record can be read", || {
        limiter
            .registry()
            .usage()
            .read("api", Day::MIN..=Day::MAX)
            .wait()
            .map(|it| found = it)
            .is_ok()
    });
    found.sort_by_key(|it| (it.day, it.units));
    found.iter().map(|it| (it.day.to_string(), it.requests, it.units)).collect()
}

fn clock_on(time: &str) -> ManualClock {
    let clock = ManualClock::new();
    clock.set(unix_time(time));
    clock
}

#[test]
fn quotas_of_plans_are_read_and_written() {
    for (text, written) in [
        ("$500/month", "$500/month"),
        ("$0.5 per calendar day in Europe/Berlin", "$0.50/calendar day in Europe/Berlin"),
        ("$1_000_000 TOTAL", "$1000000 total"),
        ("$2/1m burst $5.25", "$2/1m token-bucket burst $5.25"),
        ("10000/month from 17 Soft", "10000/month from 17 soft"),
        ("$5/month soft up to $7.50", "$5/month soft up to $7.50"),
        ("0 total soft", "0 total soft"),
    ] {
        let quota: Quota = text.parse().unwrap();
        assert_eq!((quota.to_string().as_str(), written.parse()), (written, Ok(quota)));
    }
    for (text, cause) in [
        ("$1000000.01/month", "from $0 to $1000000"),
        ("$-5/month", "from $0 to $1000000"),
        ("$1,000/month", "ambiguous"),
        ("$0.0000000001/month", "finer than a billionth"),
        ("$5000/30d", "write a calendar quota"),
        ("100/1m soft", "only a calendar quota or a total"),
        ("100/month soft up to 50", "above the soft limit"),
        ("$5/month soft up to 7", "both dollars and a plain number"),
        ("100 total burst 5", "no burst"),
        ("$4 at once", "not a whole number"),
    ] {
        testkit::assert_contains!(text.parse::<Quota>().unwrap_err().to_string(), cause);
    }
    assert!("$5/1m".parse::<weirgate::Capacity>().is_err());
}

#[test]
fn a_million_tiny_prices_are_forty_cents() {
    let limiter = monthly("1000000/month");
    let price: Dollars = "$0.0000004".parse().unwrap();
    (0..1_000_000).for_each(|_| _ = limiter.charge("a").price(price).check());
    let usage = limiter.registry().usage().read("api", Day::MIN..=Day::MAX).wait().unwrap();
    assert_eq!(usage.iter().map(|it| it.nanodollars).sum::<i64>(), 400_000_000);
}

#[test]
fn evicted_counters_stay_in_the_record() {
    let store = MemoryStore::builder().max_keys(10).build();
    let limiter = monthly("5/month").with_store(store.clone());
    let admitted = (0..3000).filter(|at| limiter.check(at % 100).wait().is_allowed()).count();
    assert!(store.evictions() > 100);
    assert_eq!(days(&limiter).iter().map(|it| it.1).sum::<i64>(), admitted as i64);
}

#[test]
fn a_month_that_turns_during_an_outage_or_between_two_clocks_has_each_charge_once() {
    let mut redis = Redis::on(testkit::free_port(), "appendonly yes\nappendfsync always");
    let clocks = ["2027-03-31T23:59:58Z", "2027-04-01T00:00:02Z"].map(clock_on);
    let open =
        |clock: &ManualClock| RedisStore::builder().clock(clock.clone()).open(redis.url()).unwrap();
    let behind = monthly("100/month").with_store(open(&clocks[0]));
    let ahead =
        monthly("100/month").with_store(open(&clocks[1])).on_store_failure(OnStoreFailure::Allow);
    assert_eq!([passes(&behind, "a", 3), passes(&ahead, "a", 4)], [3, 4]);
    redis.process.kill();
    assert_eq!([passes(&behind, "a", 10), passes(&ahead, "a", 20)], [10, 20]);
    clocks[0].advance(Duration::from_mins(1));
    assert_eq!(passes(&behind, "a", 40), 40);
    assert!(behind.registry().usage().read("api", Day::MIN..=Day::MAX).wait().is_err());
    redis.restart();
    days(&ahead);
    assert_eq!(days(&behind), [("2027-03-31".into(), 13, 13), ("2027-04-01".into(), 64, 64)]);
}

#[test]
fn a_write_whose_reply_is_lost_is_not_counted_twice() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let store =
        RedisStore::builder().clock(clock_on("2027-03-20T12:00:00Z")).open(relay.url()).unwrap();
    let limiter = monthly("100/month").with_store(store);
    let usage = limiter.registry().usage();
    let mut lost = 0;
    for round in 1..=3 {
        assert_eq!(passes(&limiter, "a", 5), 5);
        relay.lose_next_reply();
        lost += usize::from(usage.read("api", Day::MIN..=Day::MAX).wait().is_err());
        assert_eq!(days(&limiter), [("2027-03-20".into(), 5 * round, 5 * round)]);
    }
    assert!(lost > 0);
}

#[test]
fn a_check_takes_no_more_round_trips_with_the_record() {
    let redis = Redis::start();
    let store =
        RedisStore::builder().clock(clock_on("2027-03-20T12:00:00Z")).timeout(testkit::TIMEOUT);
    let limiter = monthly("1000/month").with_store(store.open(redis.url()).unwrap());
    limiter.reconcile_usage().wait().unwrap();
    passes(&limiter, "warm", 1);
    let before = redis.script_calls();
    (0..200).for_each(|key| _ = limiter.check(key).wait());
    // The registry asks now and then whether Redis has lost data.
    assert!((200..205).contains(&(redis.script_calls() - before)));
}

#[test]
fn counters_from_before_the_record_carry_into_it_once() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let clock = clock_on("2027-03-20T12:00:00Z");
    let in_redis = RedisStore::builder()
        .clock(clock.clone())
        .timeout(testkit::TIMEOUT)
        .open(redis.url())
        .unwrap();
    let in_file = MemoryStore::builder().clock(clock).open(folder.path().join("state")).unwrap();
    let attach: [&dyn Fn(Limiter) -> Limiter; 2] =
        [&|it| it.with_store(in_redis.clone()), &|it| it.with_store(in_file.clone())];
    for attach in attach {
        let earlier = |name| attach(Limiter::new(name, "100/month".parse().unwrap()));
        assert_eq!([passes(&earlier("api"), "a", 8), passes(&earlier("other"), "b", 30)], [8, 30]);
        let limiter = attach(monthly("100/month"));
        // The first request comes before the carry, as when the store fails at the start.
        for _ in 0..2 {
            assert_eq!(passes(&limiter, "a", 1), 1);
            limiter.reconcile_usage().wait().unwrap();
        }
        assert_eq!(days(&limiter), [("2027-03-20".into(), 2, 10)]);

        let moved = attach(monthly("100/month in America/New_York"));
        moved.reconcile_usage().wait().unwrap();
        assert_eq!(used(&moved, "a"), [10]);
    }
}

/// Stores one of each form that billing has.
fn fill(limiter: &Limiter) {
    limiter.reconcile_usage().wait().unwrap();
    let change = |it: weirgate::Account| {
        it.with_keys([KeyDigest::of("sk-1")]).with_tier(Some("pro")).with_billing_day(17)
    };
    let acme = limiter.registry().update_account("acme", change).wait().unwrap();
    assert!(limiter.charge(&acme).price("$20".parse().unwrap()).credit("inv_81").wait().unwrap());
    let charge = limiter.charge(&acme).model("large").cost(7).price("$400000.25".parse().unwrap());
    assert!(charge.check().wait().is_allowed());
    limiter.ban("mallory", None).wait().unwrap();
    days(limiter);
}

fn assert_filled(limiter: &Limiter) {
    let registry = limiter.registry();
    registry.sync().wait().unwrap();
    let acme = registry.find_account("sk-1").unwrap();
    assert_eq!(
        (acme.name(), acme.tier(), acme.key()),
        ("acme", Some("pro"), Key::from_account("acme"))
    );
    let status = limiter.peek(&acme).wait().quotas()[0].clone();
    assert_eq!(
        (status.quota().to_string().as_str(), status.used()),
        ("$500020/month from 17", 400_000_250_000_000)
    );
    assert!(registry.find_ban("api", &"mallory".into()).unwrap().is_permanent());
    let [usage] = &registry.usage().read("api", Day::MIN..=Day::MAX).wait().unwrap()[..] else {
        panic!()
    };
    let shown = format!(
        "{} {} {:?} {} {} {}",
        usage.client(),
        usage.day,
        usage.model,
        usage.requests,
        usage.units,
        usage.nanodollars
    );
    assert_eq!(shown, r#"acme 2027-03-20 Some("large") 1 7 400000250000000"#);
}

#[test]
fn a_state_file_with_usage_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let open = |name| {
        let store = MemoryStore::builder().clock(clock_on("2027-03-20T12:00:00Z"));
        monthly("$500000/month").with_store(store.open(folder.path().join(name)).unwrap())
    };
    fill(&open("new"));
    assert_filled(&open("new"));
    std::fs::write(folder.path().join("kept"), include_bytes!("usage-version-1.redb")).unwrap();
    assert_filled(&open("kept"));
}

#[test]
fn redis_with_usage_of_version_1_opens_whole() {
    let [new, kept] = [(); 2].map(|()| Redis::start());
    let open = |redis: &Redis| {
        let store =
            RedisStore::builder().clock(clock_on("2027-03-20T12:00:00Z")).timeout(testkit::TIMEOUT);
        monthly("$500000/month").with_store(store.open(redis.url()).unwrap())
    };
    fill(&open(&new));
    assert_filled(&open(&new));
    // A command on each line, whose words have `%` escapes.
    for line in include_str!("redis/usage-version-1.txt").lines() {
        let words =
            line.split(' ').map(|word| percent_encoding::percent_decode_str(word).collect());
        kept.try_query::<()>(words.collect::<Vec<Vec<u8>>>()).unwrap();
    }
    assert_filled(&open(&kept));
}

#[test]
fn a_postgres_schema_of_version_1_opens_whole() {
    let postgres = testkit::Postgres::start();
    let quotas = ["10/1h", "10/1h fixed-window", "10/1h burst 20", "3 at once"];
    let open = || {
        let clock = clock_on("2027-03-20T12:00:00Z");
        let store = PostgresStore::builder()
            .clock(clock)
            .timeout(testkit::TIMEOUT)
            .open(postgres.url())
            .unwrap();
        let others = quotas
            .map(|quota| Limiter::new("other", quota.parse().unwrap()).with_store(store.clone()));
        (monthly("$500000/month").with_store(store), others)
    };
    let assert_whole = || {
        let (limiter, others) = open();
        assert_filled(&limiter);
        assert_eq!(others.map(|other| other.peek("a").wait().remaining()), [9, 9, 19, 2]);
    };
    let (limiter, others) = open();
    fill(&limiter);
    others.iter().for_each(|other| _ = other.acquire("a").wait().unwrap().into_bytes());
    assert_whole();
    postgres.query(&format!(
        "DROP SCHEMA weirgate CASCADE; {}",
        include_str!("postgres/version-1.sql")
    ));
    assert_whole();
}

#[test]
fn a_shared_file_of_version_1_opens_whole() {
    let [new, kept] = [(); 2].map(|()| crate::file::Place::new());
    let quotas = ["10/1h", "10/1h fixed-window", "10/1h burst 20", "3 at once"];
    let open = |place: &crate::file::Place| {
        let store = weirgate::FileStore::builder().clock(clock_on("2027-03-20T12:00:00Z"));
        let store = store.timeout(testkit::TIMEOUT).open(&place.path).unwrap();
        let other = |quota: &str| Limiter::new("other", quota.parse().unwrap());
        let others = quotas.map(|quota| other(quota).with_store(store.clone()));
        (monthly("$500000/month").with_store(store), others)
    };
    let (limiter, others) = open(&new);
    fill(&limiter);
    others.iter().for_each(|other| _ = other.acquire("a").wait().unwrap().into_bytes());
    std::fs::write(&kept.path, include_bytes!("file/version-1.db")).unwrap();
    for (limiter, others) in [&new, &kept].map(open) {
        assert_filled(&limiter);
        assert_eq!(others.map(|other| other.peek("a").wait().remaining()), [9, 9, 19, 2]);
    }
}

#[test]
fn a_spool_of_version_1_is_taken_over_and_a_damaged_one_is_kept() {
    let spool = "weirgate spool 1\n7\t1\t617069\t20897\t44f5b5a1f050162fa6ec4b9b0f8cff5c\ttrue\t1\tacme\t00000002+\t3\t9\t0\n";
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    for (name, text) in [("a.spool", spool), ("copy.spool", spool), ("cut.spool", &spool[..60])] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let store = RedisStore::builder().clock(clock_on("2027-03-20T12:00:00Z"));
    let limiter = monthly("100/month").with_store(store.open(redis.url()).unwrap());
    limiter.registry().usage().spool_to(folder.path());
    assert_eq!(days(&limiter), [("2027-03-20".into(), 3, 9)]);
    let left = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(Vec::from_iter(left), ["cut.damaged"]);
}
