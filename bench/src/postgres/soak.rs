//! Steady load on a database with its default settings, under which the tables must stop growing.

use std::time::{Duration, Instant};

use testkit::Postgres;
use weirgate::{Bans, Limiter, Pending, PostgresStore};

const TICK: Duration = Duration::from_millis(10);
const SIZES: &str = "SELECT (SELECT count(*) FROM weirgate.counters), pg_total_relation_size('weirgate.counters') >> 10,
    (SELECT count(*) FROM weirgate.records), pg_total_relation_size('weirgate.records') >> 10,
    pg_total_relation_size('weirgate.usage') >> 10";

pub fn run(minutes: u64) {
    let postgres = Postgres::start();
    let instances = [(); 3].map(|()| {
        let store = PostgresStore::open(postgres.url()).unwrap();
        let named = |name, quota: &str| {
            Limiter::new(name, quota.parse().unwrap()).with_store(store.clone())
        };
        let second = Duration::from_secs(1);
        let logins = named("logins", "1/10s").with_bans(Bans::new([second]).memory(second));
        [
            named("visitors", "10/10s"),
            named("customers", "100000000/month").with_usage_record(),
            logins,
        ]
    });
    let (mut serial, mut checks, mut degraded, mut totals) = (0_u64, 0, 0, Vec::new());
    println!("| Minute | Counters | KiB | Records | KiB | Usage, KiB |\n|---|---|---|---|---|---|");
    let start = Instant::now();
    for (minute, ticks) in (1..=minutes).map(|minute| (minute, (minute - 1) * 6000..minute * 6000))
    {
        for tick in ticks {
            std::thread::sleep(
                (start + TICK * tick as u32).saturating_duration_since(Instant::now()),
            );
            let [visitors, customers, logins] = &instances[tick as usize % 3];
            // Each second has 1,000 clients that never return, 1,000 checks of 2,000 customers, and 10 bans.
            let mut pending = Vec::new();
            for _ in 0..10 {
                serial += 1;
                pending.extend([visitors.check(serial), customers.check(fastrand::u32(..2000))]);
            }
            pending.extend((0..2).filter(|_| tick % 10 == 0).map(|_| logins.check(serial)));
            checks += pending.len();
            degraded +=
                pending.into_iter().map(Pending::wait).filter(|it| it.is_degraded()).count();
        }
        let sizes = postgres.query(SIZES);
        println!("| {minute} | {} |", sizes.replace('|', " | "));
        let numbers = Vec::from_iter(sizes.split('|').map(|number| number.parse::<u64>().unwrap()));
        totals.push(numbers[1] + numbers[3] + numbers[4]);
    }
    println!("\n{degraded} of {checks} checks were not decided by the database");
    let [middle, last] = [2, 3].map(|thirds| totals[(totals.len() * thirds / 3).max(1) - 1]);
    assert!(last <= middle + middle / 10, "the tables have grown from {middle} KiB to {last} KiB");
}
