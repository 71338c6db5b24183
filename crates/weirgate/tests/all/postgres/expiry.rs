use std::time::Duration;

use testkit::{Postgres, eventually};
use weirgate::{Day, ManualClock, Pending};

use super::*;
use crate::bed::unix_time;

/// Notes in the table `deleted` how many rows each statement deletes from `table`.
fn watch_deletions(postgres: &Postgres, table: &str) {
    postgres.query(&format!(
        "CREATE TABLE deleted (count bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
            AS 'BEGIN INSERT INTO public.deleted SELECT count(*) FROM gone; RETURN NULL; END';
         CREATE TRIGGER note AFTER DELETE ON weirgate.{table} REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note()"
    ));
}

fn open(postgres: &Postgres) -> (PostgresStore, ManualClock) {
    let clock = ManualClock::new();
    clock.set(unix_time("2027-03-20T12:00:00Z"));
    (patient().clock(clock.clone()).open(postgres.url()).unwrap(), clock)
}

fn check_keys(limiter: &Limiter, keys: u32) {
    let pending = Vec::from_iter((0..keys).map(|key| limiter.check(key)));
    assert!(pending.into_iter().map(Pending::wait).all(is_admitted));
}

#[test]
fn expired_rows_go_in_bounded_batches_and_live_ones_stay() {
    let postgres = Postgres::start();
    let (store, clock) = open(&postgres);
    let [short, long] = ["5/1m", "5/2h"].map(|quota| limiter_in(&store, quota));
    check_keys(&short, 2500);
    check_keys(&long, 3);
    short.ban("short", Duration::from_secs(60)).wait().unwrap();
    short.ban("long", None).wait().unwrap();
    watch_deletions(&postgres, "counters");

    clock.advance(Duration::from_secs(3600));
    let rows =
        "SELECT (SELECT count(*) FROM weirgate.counters), (SELECT count(*) FROM weirgate.records)";
    eventually("only the live rows are left", || postgres.query(rows) == "3|1");
    assert_eq!(postgres.query("SELECT max(count), sum(count) FROM deleted"), "1000|2500");
    assert_eq!(long.peek(0_u32).wait().remaining(), 4);
}

#[test]
fn old_usage_goes_in_bounded_batches() {
    let postgres = Postgres::start();
    let (store, clock) = open(&postgres);
    let limiter = limiter_in(&store, "5/day").with_usage_record();
    let usage = limiter.registry().usage();
    let read = || usage.read("api", Day::MIN..=Day::MAX).wait().unwrap().len();
    check_keys(&limiter, 1);
    assert_eq!(read(), 1);
    postgres.query(
        "INSERT INTO weirgate.usage SELECT day, rule, decode(md5(n::text), 'hex'), client, model, 1, 1, 0, false, source
         FROM weirgate.usage, generate_series(1, 7000) n",
    );
    watch_deletions(&postgres, "usage");

    clock.advance(Duration::from_secs(500 * 86_400));
    for _ in 0..2 {
        check_keys(&limiter, 1);
        read();
    }
    assert_eq!(postgres.query("SELECT max(count), sum(count) FROM deleted"), "5000|7001");
    assert_eq!((read(), postgres.number("SELECT count(*) FROM weirgate.usage_days")), (1, 1));
}
