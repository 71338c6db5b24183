//! The PostgreSQL store, against the usual hand-written limiter. Both commit to disk.

pub mod soak;

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool};
use testkit::{PgBouncer, Postgres, Relay};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use weirgate::{Algorithm, Limiter, PostgresStore};

use crate::checks::{keys, limiter};
use crate::redis::{RATE, Side};
use crate::report::{Better, Report, in_turn, median};

const CALLERS: usize = 64;
const LIMIT: i64 = 100_000_000;
const TABLE: &str = "SET ROLE app; CREATE TABLE limits (key text PRIMARY KEY, used bigint NOT NULL, ends timestamptz NOT NULL)";
const UPSERT: &str = "INSERT INTO limits AS old VALUES ($1, 1, now() + interval '1 hour') ON CONFLICT (key) DO UPDATE
    SET used = CASE WHEN old.ends <= now() THEN 1 ELSE old.used + 1 END,
        ends = CASE WHEN old.ends <= now() THEN excluded.ends ELSE old.ends END
    RETURNING used";

/// A fixed window in one prepared statement, through a pool.
#[derive(Clone)]
struct Upsert(Pool);

impl Upsert {
    fn new(url: &str, connections: usize) -> Self {
        Self(
            Pool::builder(Manager::new(url.parse().unwrap(), NoTls))
                .max_size(connections)
                .build()
                .unwrap(),
        )
    }
}

impl Side for Upsert {
    async fn admits(&mut self, key: &str) -> bool {
        let client = self.0.get().await.unwrap();
        let statement = client.prepare_cached(UPSERT).await.unwrap();
        client.query_one(&statement, &[&key]).await.unwrap().get::<_, i64>(0) <= LIMIT
    }
}

/// With a deadline that a stall of the machine does not reach. That changes nothing else.
fn ours(url: &str, schema: &str, algorithm: Algorithm) -> Limiter {
    let store = PostgresStore::builder().schema(schema).timeout(Duration::from_secs(20));
    let limiter = limiter(&format!("{LIMIT}/1h"), algorithm).with_store(store.open(url).unwrap());
    assert!(!limiter.peek("any").wait().is_degraded());
    limiter
}

pub fn compare(report: &mut Report) {
    let (runtime, postgres) = (Runtime::new().unwrap(), Postgres::start());
    let (url, many) = (postgres.url(), keys(10_000, 7, 0).into());
    postgres.query(TABLE);
    let load_of = |us: &[Limiter], keys| load(&runtime, us, keys, 50_000);

    for (name, keys, instances, target) in [
        ("PostgreSQL, 64 callers, 10,000 keys", &many, 1, Some(2.0)),
        ("PostgreSQL, 64 callers, one hot key", &keys(1, 7, 0).into(), 1, Some(5.0)),
        ("PostgreSQL, 64 callers on 4 instances, 10,000 keys", &many, 4, None),
        ("PostgreSQL, 64 callers on 4 instances, one hot key", &keys(1, 7, 0).into(), 4, None),
        ("PostgreSQL, 64 callers on 16 instances, one hot key", &keys(1, 7, 0).into(), 16, None),
    ] {
        if !report.wants(name) {
            continue;
        }
        // The peer gets the size of pool that suits it best.
        let rate = |size| (load(&runtime, &[Upsert::new(&url, size)], keys, 5000)[0], size);
        let (_, size) =
            [2, 4, 8, 16, 32].map(rate).into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let peer = [Upsert::new(&url, size)];
        let us = Vec::from_iter((0..instances).map(|_| ours(&url, name, Algorithm::SlidingWindow)));
        let [rates] = in_turn(
            5,
            || load(&runtime, &us, keys, 30_000),
            || load(&runtime, &peer, keys, 10_000),
        );
        report.add(format!("{name}, against a pool of {size}"), RATE, rates, target);
    }

    let relay = Relay::to(postgres.port, Duration::from_millis(1));
    for (name, url, checks, target) in [
        ("PostgreSQL, one caller", &url, 2000, Some(0.5)),
        ("PostgreSQL, one caller, 1 ms away", &Postgres::url_at(relay.port), 200, None),
    ] {
        if report.wants(name) {
            let (us, peer) = (ours(url, name, Algorithm::SlidingWindow), Upsert::new(url, 1));
            let [latency] = in_turn(
                11,
                || alone(&runtime, us.clone(), &many, checks),
                || alone(&runtime, peer.clone(), &many, checks),
            );
            report.add(format!("{name}, median latency"), Better::Lower("µs"), latency, target);
        }
    }

    let name = "PostgreSQL, a million live keys, against ourselves with 10,000";
    if report.wants(name) {
        // With a fixed window, a counter's size does not depend on how often it is checked.
        let million: Arc<[String]> = keys(1_000_000, 7, 0).into();
        let [large, small] =
            ["large", "small"].map(|schema| [ours(&url, schema, Algorithm::FixedWindow)]);
        fill(&runtime, &large[0], &million);
        let size = postgres.number("SELECT pg_total_relation_size('large.counters')");
        report.note(format!(
            "PostgreSQL has {} bytes for each of a million keys, with the indexes\n",
            size / 1_000_000
        ));
        let [rates] = in_turn(5, || load_of(&large, &million), || load_of(&small, &many));
        report.add(name, RATE, rates, None);
    }

    let name = "PostgreSQL, the slowest of 40 changes to reach another instance through PgBouncer, against 1 s";
    if report.wants(name) {
        report.add(name, Better::Lower("ms"), [slowest_change(&postgres), 1000.0], 1.0);
    }
}

/// Thousands of checks a second, on random keys. The callers are spread over the sides.
fn load(runtime: &Runtime, sides: &[impl Side], keys: &Arc<[String]>, checks: usize) -> [f64; 1] {
    let (start, mut callers) = (Instant::now(), JoinSet::new());
    for mut side in sides.iter().cloned().cycle().take(CALLERS) {
        let keys = keys.clone();
        let calls = async move {
            for _ in 0..checks / CALLERS {
                assert!(side.admits(&keys[fastrand::usize(..keys.len())]).await);
            }
        };
        callers.spawn_on(calls, runtime.handle());
    }
    runtime.block_on(callers.join_all());
    [(checks / CALLERS * CALLERS) as f64 / start.elapsed().as_secs_f64() / 1e3]
}

fn fill(runtime: &Runtime, limiter: &Limiter, keys: &[String]) {
    for some in keys.chunks(2000) {
        let decisions = runtime
            .block_on(futures_util::future::join_all(some.iter().map(|key| limiter.check(key))));
        assert!(decisions.iter().all(|decision| decision.is_allowed() && !decision.is_degraded()));
    }
}

/// The median microseconds of a check, from a task, as a request's handler makes it.
fn alone(runtime: &Runtime, mut side: impl Side, keys: &Arc<[String]>, checks: usize) -> [f64; 1] {
    let keys = keys.clone();
    let task = runtime.spawn(async move {
        let mut times = Vec::new();
        for _ in 0..checks {
            let (key, start) = (&keys[fastrand::usize(..keys.len())], Instant::now());
            assert!(side.admits(key).await);
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        [median(times)]
    });
    runtime.block_on(task).unwrap()
}

fn slowest_change(postgres: &Postgres) -> f64 {
    let pooler = PgBouncer::start(postgres);
    let [one, other] = [(); 2].map(|()| ours(&pooler.url(), "changes", Algorithm::SlidingWindow));
    let millis = (0..40_u32).map(|key| {
        let start = Instant::now();
        one.ban(key, None).wait().unwrap();
        testkit::eventually("the ban arrives", || other.registry().ban_count() > key as usize);
        start.elapsed().as_secs_f64() * 1e3
    });
    millis.fold(0.0, f64::max)
}
