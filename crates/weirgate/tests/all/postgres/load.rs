use std::thread;

use testkit::{PgBouncer, Postgres};
use weirgate::{Charge, Day, Pending};

use super::*;
use crate::bed::Bed;

#[test]
fn instances_that_start_together_admit_exactly_the_limit_on_three_connections_each() {
    let postgres = Postgres::start();
    let instances = [(); 4].map(|()| limiter(&postgres.url(), "500/1h").with_usage_record());
    let pending = Vec::from_iter(instances.iter().cycle().take(2000).map(|it| it.check("hot")));
    assert_eq!(
        pending.into_iter().map(Pending::wait).filter(|it| is_admitted(it.clone())).count(),
        500
    );

    weirgate::flush().wait();
    let usage = instances[0].registry().usage().read("api", Day::MIN..=Day::MAX).wait().unwrap();
    assert_eq!(usage.iter().map(|it| it.requests).sum::<i64>(), 500);
    assert!(connections(&postgres) <= 12);
    assert_eq!(postgres.query("SELECT version FROM weirgate.schema_version"), "1");
}

#[test]
fn lists_in_any_order_never_deadlock_and_are_all_or_nothing() {
    let postgres = Postgres::start();
    postgres.query("ALTER ROLE app SET lock_timeout = 1; ALTER ROLE app SET bytea_output = escape");
    let pooler = PgBouncer::start(&postgres);
    let urls = [postgres.url(), postgres.url(), pooler.url(), pooler.url(), pooler.url()];
    let instances = urls.map(|url| limiter(&url, "150/1h"));
    let charged = thread::scope(|scope| {
        let threads = Vec::from_iter(instances.iter().zip(1..).map(|(limiter, seed)| {
            scope.spawn(move || {
                let (mut random, mut charged) = (fastrand::Rng::with_seed(seed), Vec::new());
                for _ in 0..100 {
                    let mut keys = Vec::from_iter((0..12).map(|key| key.to_string()));
                    random.shuffle(&mut keys);
                    keys.truncate(random.usize(2..=8));
                    let list = Charge::all(keys.iter().map(|key| limiter.charge(key))).unwrap();
                    if is_admitted(list.check().wait()) {
                        charged.extend(keys);
                    }
                }
                charged
            })
        }));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    for key in (0..12).map(|key| key.to_string()) {
        assert_eq!(
            used(&instances[0], &key),
            charged.iter().filter(|it| **it == key).count() as u64
        );
    }
}

#[test]
fn waiting_checks_share_a_transaction_and_a_refusal_writes_nothing() {
    let postgres = Postgres::start();
    let limiter =
        limiter_in(&patient().remember_refusals(false).open(postgres.url()).unwrap(), "1/1h");
    used(&limiter, "any");
    let check_all = || {
        postgres.signal("STOP");
        let pending = Vec::from_iter((0..2000).map(|key| limiter.check(key)));
        postgres.signal("CONT");
        pending.into_iter().map(Pending::wait).filter(|it| is_admitted(it.clone())).count()
    };
    let writers =
        || postgres.query("SELECT string_agg(DISTINCT xmin::text, ' ') FROM weirgate.counters");
    assert_eq!(check_all(), 2000);
    let before = writers();
    assert!((2000 / 256..100).contains(&before.split(' ').count()), "{before}");
    assert_eq!((check_all(), writers()), (0, before));
}

#[test]
fn a_flood_from_a_refused_key_needs_no_database() {
    let postgres = Postgres::start();
    let bed = Bed::postgres(patient(), &postgres.url());
    let limiter = bed.named("api", "1/1h".parse().unwrap());
    assert_eq!([(); 2].map(|()| is_admitted(limiter.check("a").wait())), [true, false]);
    postgres.signal("STOP");
    assert!((0..1000).all(|_| !is_admitted(limiter.check("a").wait())));
}

#[test]
fn any_name_is_only_text() {
    let postgres = Postgres::start();
    let store = patient().schema("a \"b\".c'; $$ weirgate.").open(postgres.url()).unwrap();
    let long = String::from_iter((0..9000).map(|_| fastrand::alphanumeric()));
    let names =
        ["'); DROP TABLE x; --", "a\0b", "a\0c", "\\ {\"$$\", é} weirgate.usage", "", &long];
    for name in names {
        let limiter = Limiter::new(name, "1/day".parse().unwrap())
            .with_store(store.clone())
            .with_usage_record();
        let check = || is_admitted(limiter.charge("a").label(name).model(name).check().wait());
        assert_eq!([check(), check()], [true, false]);
        let usage = limiter.registry().usage().read(name, Day::MIN..=Day::MAX).wait().unwrap();
        assert_eq!(Vec::from_iter(usage.iter().map(|it| it.requests)), [1]);
        limiter.ban("b", None).wait().unwrap();
        assert!(!is_admitted(limiter.check("b").wait()));
    }
}
