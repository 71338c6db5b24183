use std::collections::HashSet;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use testkit::{CommitFault, PgBouncer, Postgres, Relay, assert_contains, eventually};
use weirgate::{Day, OnStoreFailure};

use super::*;

const COUNTER_WRITE: &str = "counters (id";

fn with_timeout(url: &str, millis: u64) -> PostgresStore {
    patient().timeout(Duration::from_millis(millis)).open(url).unwrap()
}

#[test]
fn a_commit_whose_reply_is_lost_is_charged_once() {
    let postgres = Postgres::start();
    let relay = Relay::to(postgres.port, Duration::ZERO);
    let limiter = limiter(&Postgres::url_at(relay.port), "100/day").with_usage_record();
    let permit = limiter.charge("a").cost(10).acquire().wait().unwrap();

    relay.spoil_commit(COUNTER_WRITE, CommitFault::LoseReply);
    assert!(limiter.check("a").wait().is_degraded());
    assert_eq!(used(&limiter, "a"), 11);

    relay.spoil_commit(COUNTER_WRITE, CommitFault::LoseReply);
    assert!(permit.settle(15).wait().is_err());
    assert_eq!(used(&limiter, "a"), 16);

    relay.spoil_commit("usage_writers AS writer", CommitFault::LoseReply);
    assert!(is_admitted(limiter.check("a").wait()));
    eventually("the reply to a batch of usage is lost", || relay.has_spoiled_commit());
    weirgate::flush().wait();
    let usage = limiter.registry().usage().read("api", Day::MIN..=Day::MAX).wait().unwrap();
    assert_eq!((usage[0].requests, usage[0].units, used(&limiter, "a")), (3, 17, 17));
}

#[test]
fn an_instance_that_falls_silent_with_a_lock_fails_no_other() {
    let postgres = Postgres::start();
    let relay = Relay::to(postgres.port, Duration::ZERO);
    let [silent, other] = [Postgres::url_at(relay.port), postgres.url()]
        .map(|url| limiter_in(&with_timeout(&url, 3000), "100/1h"));
    assert_eq!([&silent, &other].map(|it| used(it, "hot")), [0, 0]);
    relay.spoil_commit(COUNTER_WRITE, CommitFault::FallSilent);
    let _pending = silent.check("hot");
    eventually("it holds the lock", || relay.has_spoiled_commit());
    let decision = other.check("hot").wait();
    assert_eq!((decision.is_degraded(), decision.remaining()), (false, 99));
}

#[test]
fn a_connection_that_the_server_has_closed_fails_no_check() {
    let postgres = Postgres::start();
    let limiter = limiter(&postgres.url(), "100/1h");
    for _ in 0..3 {
        assert!(is_admitted(limiter.check("a").wait()));
        postgres
            .query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'");
    }
    assert_eq!(used(&limiter, "a"), 3);
}

#[test]
fn a_crash_under_load_loses_nothing_that_was_confirmed() {
    let mut postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres);
    let instances = [postgres.url(), pooler.url()].map(|url| {
        limiter_in(&with_timeout(&url, 2000), "1000000/day")
            .on_store_failure(OnStoreFailure::Deny)
            .with_usage_record()
    });
    instances.iter().for_each(|it| _ = used(it, "hot"));
    let (confirmed, is_done) = ([0, 0].map(AtomicU64::new), AtomicBool::new(false));
    thread::scope(|scope| {
        for (limiter, confirmed) in instances.iter().zip(&confirmed).cycle().take(8) {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    match limiter.check("hot").wait().is_allowed() {
                        true => _ = confirmed.fetch_add(1, SeqCst),
                        false => thread::sleep(Duration::from_millis(5)),
                    }
                }
            });
        }
        let await_progress = || {
            for count in &confirmed {
                let before = count.load(SeqCst);
                eventually("checks pass", || count.load(SeqCst) > before + 100);
            }
        };
        for round in 0..2 {
            await_progress();
            eventually("the ban is stored", || instances[0].ban(round, None).wait().is_ok());
            postgres.restart();
        }
        await_progress();
        is_done.store(true, SeqCst);
    });

    // Each of the 8 callers may have had a commit under way at each crash.
    let confirmed: u64 = confirmed.iter().map(|count| count.load(SeqCst)).sum();
    let fresh = limiter(&postgres.url(), "1000000/day");
    assert!((confirmed..=confirmed + 16).contains(&used(&fresh, "hot")));
    assert_eq!(fresh.registry().bans(None, None).wait().unwrap().items.len(), 2);
    eventually("all usage is written", || {
        postgres.query("SELECT sum(requests) FROM weirgate.usage") == confirmed.to_string()
    });
}

#[test]
fn a_frozen_server_hangs_no_check_and_what_was_counted_meanwhile_is_added() {
    let postgres = Postgres::start();
    let store = with_timeout(&postgres.url(), 500);
    let limiter = limiter_in(&store, "10/day");
    used(&limiter, "a");
    postgres.signal("STOP");
    // Its commit is never sent, so this one is added too.
    assert!(limiter.check("a").wait().is_degraded());
    assert_contains!(store.health().unwrap_err().to_string(), "no answer within");
    assert_eq!((0..20).filter(|_| limiter.check("a").wait().is_allowed()).count(), 9);
    postgres.signal("CONT");
    eventually("the counter has caught up", || used(&limiter, "a") == 10);
}

/// Calls `check` until the store has made several new connections.
fn while_it_tries_again(postgres: &Postgres, check: impl Fn()) {
    let mut seen = HashSet::new();
    eventually("it has tried again", || {
        check();
        let backends = postgres.query("SELECT pid FROM pg_stat_activity WHERE usename = 'app'");
        seen.extend(backends.lines().map(str::to_owned));
        seen.len() > 5
    });
}

#[test]
fn a_locked_table_piles_up_no_connections() {
    let postgres = Postgres::start();
    let store = with_timeout(&postgres.url(), 100);
    let limiter = limiter_in(&store, "10/1h");
    used(&limiter, "a");
    let mut holder = postgres.psql();
    let mut holder = holder
        .args(["-c", "BEGIN; LOCK weirgate.counters", "-f-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("the table is locked", || {
        postgres.number("SELECT count(*) FROM pg_locks WHERE mode = 'AccessExclusiveLock'") > 0
    });
    while_it_tries_again(&postgres, || {
        assert!(limiter.peek("a").wait().is_degraded());
        assert!(connections(&postgres) <= 4);
    });
    drop(holder.stdin.take());
    holder.wait().unwrap();
    assert_eq!(used(&limiter, "a"), 0);
}

#[test]
fn commits_that_wait_for_a_lost_standby_pile_up_no_connections() {
    let postgres = Postgres::start();
    let limiter = limiter_in(&with_timeout(&postgres.url(), 100), "10/1h");
    used(&limiter, "a");
    let name_standbys = |names: &str| {
        postgres.query(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        postgres.query("SELECT pg_reload_conf()");
    };
    let waiting =
        || postgres.number("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    name_standbys("lost");
    eventually("a commit hangs", || {
        limiter.check(fastrand::u64(..)).wait().is_degraded() && waiting() > 0
    });
    while_it_tries_again(&postgres, || {
        assert!(limiter.check(fastrand::u64(..)).wait().is_degraded());
        assert_eq!(waiting(), 1);
    });
    name_standbys("");
    assert_eq!(used(&limiter, "a"), 0);
}

#[test]
fn a_right_that_is_taken_away_fails_checks_on_the_same_connection() {
    let postgres = Postgres::start();
    let store = patient().open(postgres.url()).unwrap();
    let limiter = limiter_in(&store, "10/day");
    used(&limiter, "a");
    let backends =
        || postgres.query("SELECT pid FROM pg_stat_activity WHERE usename = 'app' ORDER BY pid");
    let before = backends();
    postgres.query("REVOKE INSERT ON weirgate.counters FROM app");
    assert!((0..5).all(|_| limiter.check("a").wait().is_degraded()));
    assert_contains!(store.health().unwrap_err().to_string(), "permission denied");
    assert_eq!(backends(), before);
    postgres.query("GRANT INSERT ON weirgate.counters TO app");
    eventually("the counter has caught up", || used(&limiter, "a") == 5);
}

#[test]
fn a_full_disk_shows_and_limits_go_on() {
    let postgres = Postgres::start();
    let store = patient().open(postgres.url()).unwrap();
    let limiter = limiter_in(&store, "2/day").on_store_failure(OnStoreFailure::Allow);
    used(&limiter, "a");
    postgres.query(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER no_room BEFORE INSERT ON weirgate.counters EXECUTE FUNCTION fail()",
    );
    assert_eq!([(); 3].map(|()| limiter.check("a").wait().is_allowed()), [true, true, false]);
    assert!(store.health().unwrap_err().is_full());
    postgres.query("DROP TRIGGER no_room ON weirgate.counters");
    eventually("the counter has caught up", || used(&limiter, "a") == 2);
}

#[test]
fn a_dropped_schema_is_made_again_and_a_damaged_counter_stops_no_other() {
    let postgres = Postgres::start();
    let limiter = limiter(&postgres.url(), "10/1h");
    assert!(is_admitted(limiter.check("a").wait()));
    postgres.query("UPDATE weirgate.counters SET state = 'damaged'");
    assert_eq!(limiter.check("a").wait().remaining(), 9);
    postgres.query("DROP SCHEMA weirgate CASCADE");
    assert_eq!(used(&limiter, "a"), 0);
}
