//! The Redis store, against the customary sorted-set script.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use testkit::{Cluster, Redis, Relay};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use weirgate::store::RedisStoreBuilder;
use weirgate::{Algorithm, Limiter, ManualClock, RedisStore};

use crate::checks::{keys, limiter};
use crate::report::{Better, Report, in_turn, median};

const CALLERS: usize = 256;
pub const CPU: Better = Better::Lower("µs/check");
pub const RATE: Better = Better::Higher("k checks/s");

pub trait Side: Clone + Send + 'static {
    fn admits(&mut self, key: &str) -> impl Future<Output = bool> + Send;
}

impl Side for Limiter {
    async fn admits(&mut self, key: &str) -> bool {
        let decision = self.check(key).await;
        assert!(!decision.is_degraded());
        decision.is_allowed()
    }
}

/// A multiplexed connection, and the limit per minute.
#[derive(Clone)]
struct SortedSet<C>(C, u64);

impl<C: ConnectionLike + Clone + Send + 'static> Side for SortedSet<C> {
    async fn admits(&mut self, key: &str) -> bool {
        static SCRIPT: LazyLock<redis::Script> =
            LazyLock::new(|| redis::Script::new(include_str!("sorted_set.lua")));
        let mut call = SCRIPT.key(key);
        call.arg(self.1)
            .arg(60_000)
            .arg(fastrand::u64(..))
            .invoke_async::<i64>(&mut self.0)
            .await
            .unwrap()
            >= 0
    }
}

#[derive(Clone)]
struct ThreeLimits {
    user: Limiter,
    global: Limiter,
    shadow: Limiter,
}

impl Side for ThreeLimits {
    async fn admits(&mut self, key: &str) -> bool {
        let all = self.user.charge(key).and(self.global.charge("all")).and(self.shadow.charge(key));
        let decision = all.check().await;
        assert!(!decision.is_degraded());
        decision.is_allowed()
    }
}

/// A deadline that a stall of the machine does not reach. It changes nothing else.
pub fn settings() -> RedisStoreBuilder {
    RedisStore::builder().timeout(Duration::from_secs(20))
}

fn ours(settings: RedisStoreBuilder, url: &str, limit: u64) -> Limiter {
    limiter(&format!("{limit}/1m"), Algorithm::SlidingWindow)
        .with_store(settings.open(url).unwrap())
}

pub fn compare(report: &mut Report) {
    let runtime = Runtime::new().unwrap();
    let many = keys(10_000, 7, 0).into();
    on_one_server(report, &runtime, &many);
    if report.wants("Redis 1 ms away") {
        with_a_shadow(report, &runtime, &many);
    }
    if report.wants("Redis hangs") {
        let [added, back] = outage();
        let name = "Redis hangs, a check after the first, against 1 ms";
        report.add(name, Better::Lower("µs"), [added, 1000.0], 1.0);
        let name = "Redis is back, until limits are, against 2 s";
        report.add(name, Better::Lower("ms"), [back, 2000.0], 1.0);
    }
    if report.wants("Redis Cluster") {
        on_a_cluster(report, &runtime, &many);
    }
}

fn connect(runtime: &Runtime, url: &str) -> MultiplexedConnection {
    runtime.block_on(redis::Client::open(url).unwrap().get_multiplexed_async_connection()).unwrap()
}

fn on_one_server(report: &mut Report, runtime: &Runtime, many: &Arc<[String]>) {
    let redis = Redis::start();
    let connection = connect(runtime, &redis.url());
    let servers = std::slice::from_ref(&redis);
    let sides =
        |limit| (ours(settings(), &redis.url(), limit), SortedSet(connection.clone(), limit));

    let (us, peer) = sides(100);
    let name = "Redis, 256 callers, 10,000 keys";
    if report.wants(name) {
        let [rate, cpu] = in_turn(
            5,
            || load(runtime, servers, &us, many, 400_000),
            || load(runtime, servers, &peer, many, 400_000),
        );
        report.add(name, RATE, rate, 2.0);
        report.add(format!("{name}, Redis's CPU"), CPU, cpu, 1.0 / 0.7);
    }

    let name = "Redis, one caller";
    if report.wants(name) {
        let [latency, cpu] = in_turn(
            9,
            || alone(runtime, &redis, us.clone(), many, 5000),
            || alone(runtime, &redis, peer.clone(), many, 5000),
        );
        report.add(format!("{name}, median latency"), Better::Lower("µs"), latency, 0.8);
        report.add(format!("{name}, the caller's CPU"), CPU, cpu, None);
    }

    if report.wants("Redis memory") {
        let bytes = Better::Lower("bytes/key");
        let used_up = [used_up(runtime, &redis, us), used_up(runtime, &redis, peer)];
        report.add("Redis memory, 100/1m used up", bytes, used_up, 2.0);
        let largest = [largest_key(&redis), 4096.0];
        report.add("Redis memory, the largest key, against 4 KiB", bytes, largest, 1.0);
    }

    let name = "Redis, 256 callers, one hot key";
    if report.wants(name) {
        let one = keys(1, 7, 0).into();
        let (us, peer) = sides(10_000_000);
        let [rate, _] = in_turn(
            5,
            || load(runtime, servers, &us, &one, 200_000),
            || load(runtime, servers, &peer, &one, 200_000),
        );
        report.add(name, RATE, rate, 5.0);
    }

    let name = "Redis, a refused client floods";
    if report.wants(name) {
        let (us, peer) = sides(5);
        let calls = [flood(runtime, &redis, us), flood(runtime, &redis, peer)];
        report.add(name, Better::Lower("calls/M checks"), calls, 1000.0);
    }
}

/// The peer checks only the user's limit, so it shows what one round trip takes.
fn with_a_shadow(report: &mut Report, runtime: &Runtime, many: &Arc<[String]>) {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::from_millis(1));
    let url = format!("redis://127.0.0.1:{}", relay.port);
    let store = settings().open(&url).unwrap();
    let named =
        |name, quota: &str| Limiter::new(name, quota.parse().unwrap()).with_store(store.clone());
    let us = ThreeLimits {
        user: named("user", "100/1m"),
        global: named("global", "1000000/1m"),
        shadow: named("shadow", "50/1m").with_shadow(true),
    };
    let peer = SortedSet(connect(runtime, &url), 100);
    let [latency, _] = in_turn(
        21,
        || alone(runtime, &redis, us.clone(), many, 200),
        || alone(runtime, &redis, peer.clone(), many, 200),
    );
    let name = "Redis 1 ms away, a user's limit, a global one and a shadow, against one call";
    report.add(name, Better::Lower("µs"), latency, 1.0 / 1.3);
}

fn on_a_cluster(report: &mut Report, runtime: &Runtime, many: &Arc<[String]>) {
    let cluster = Cluster::start();
    let client = redis::cluster::ClusterClient::new(cluster.nodes.iter().map(Redis::url)).unwrap();
    let peer = SortedSet(runtime.block_on(client.get_async_connection()).unwrap(), 100);
    for (name, across_slots, target) in [
        ("Redis Cluster, 256 callers, 10,000 keys", false, 1.0),
        ("Redis Cluster, the same across slots", true, 1.5),
    ] {
        let us = ours(settings().across_slots(across_slots), &cluster.url(), 100);
        let [rate, cpu] = in_turn(
            7,
            || load(runtime, &cluster.nodes, &us, many, 200_000),
            || load(runtime, &cluster.nodes, &peer, many, 200_000),
        );
        report.add(name, RATE, rate, target);
        report.add(format!("{name}, Redis's CPU"), CPU, cpu, 1.0);
    }
}

/// Thousands of checks a second, and the servers' microseconds for each.
pub fn load(
    runtime: &Runtime,
    servers: &[Redis],
    side: &impl Side,
    keys: &Arc<[String]>,
    checks: usize,
) -> [f64; 2] {
    servers.iter().for_each(|server| server.run("FLUSHALL"));
    let cpu = || {
        servers
            .iter()
            .flat_map(|s| {
                ["used_cpu_sys", "used_cpu_user"].map(|name| s.info(name).parse::<f64>().unwrap())
            })
            .sum::<f64>()
    };
    let cpu_before = cpu();
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for caller in 0..CALLERS {
        let mut side = side.clone();
        let keys = keys.clone();
        let calls = async move {
            for at in (caller..checks).step_by(CALLERS) {
                assert!(side.admits(&keys[at % keys.len()]).await);
            }
        };
        callers.spawn_on(calls, runtime.handle());
    }
    runtime.block_on(callers.join_all());
    [
        checks as f64 / start.elapsed().as_secs_f64() / 1e3,
        (cpu() - cpu_before) * 1e6 / checks as f64,
    ]
}

/// Runs as a task, as a request's handler does.
fn in_task<T: Send + 'static>(
    runtime: &Runtime,
    redis: &Redis,
    task: impl Future<Output = T> + Send + 'static,
) -> T {
    redis.run("FLUSHALL");
    runtime.block_on(runtime.spawn(task)).unwrap()
}

/// The median microseconds of a check, and this process's microseconds of CPU for each.
fn alone(
    runtime: &Runtime,
    redis: &Redis,
    mut side: impl Side,
    keys: &Arc<[String]>,
    checks: usize,
) -> [f64; 2] {
    let keys = keys.clone();
    in_task(runtime, redis, async move {
        let cpu_before = own_cpu_micros();
        let mut times = Vec::new();
        for key in &keys[..checks] {
            let start = Instant::now();
            assert!(side.admits(key).await);
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        [median(times), (own_cpu_micros() - cpu_before) / checks as f64]
    })
}

/// The CPU time of all the threads that are running now.
fn own_cpu_micros() -> f64 {
    let nanos = std::fs::read_dir("/proc/self/task").unwrap().filter_map(|task| {
        let figures = std::fs::read_to_string(task.ok()?.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<f64>().ok()
    });
    nanos.sum::<f64>() / 1e3
}

fn flood(runtime: &Runtime, redis: &Redis, mut side: impl Side) -> f64 {
    let before = redis.script_calls();
    let start = Instant::now();
    let checks = in_task(runtime, redis, async move {
        let mut checks = 0;
        while start.elapsed() < Duration::from_secs(3) {
            assert_eq!(side.admits("flooder").await, checks < 5);
            checks += 1;
        }
        f64::from(checks)
    });
    (redis.script_calls() - before) as f64 * 1e6 / checks
}

/// The mean microseconds of a check while Redis hangs, and the milliseconds to recover from a restart.
fn outage() -> [f64; 2] {
    let mut redis = Redis::start();
    let limiter = limiter("100/1m", Algorithm::SlidingWindow)
        .with_store(RedisStore::open(redis.url()).unwrap());
    let is_degraded = || limiter.check("user-0000001").wait().is_degraded();
    testkit::eventually("Redis replies", || !is_degraded());
    redis.process.signal("STOP");
    assert!(is_degraded());
    let start = Instant::now();
    assert!((0..20_000).all(|_| is_degraded()));
    let added = start.elapsed().as_secs_f64() * 1e6 / 20_000.0;

    redis.restart();
    let start = Instant::now();
    testkit::eventually("Redis replies", || !is_degraded());
    [added, start.elapsed().as_secs_f64() * 1e3]
}

fn only_key_size(redis: &Redis) -> f64 {
    redis.query(&format!("MEMORY USAGE {} SAMPLES 0", redis.query::<String>("RANDOMKEY")))
}

fn used_up(runtime: &Runtime, redis: &Redis, mut side: impl Side) -> f64 {
    in_task(runtime, redis, async move { while side.admits("user-0000001").await {} });
    only_key_size(redis)
}

/// A full log of the widest entries.
fn largest_key(redis: &Redis) -> f64 {
    redis.run("FLUSHALL");
    let clock = ManualClock::new();
    let store = RedisStore::builder().clock(clock.clone()).open(redis.url()).unwrap();
    let limiter = limiter("1_000_000_000_000/128d", Algorithm::SlidingWindow).with_store(store);
    for step in 0..255 {
        clock.advance(Duration::from_secs(if step < 128 { 1 } else { 86_400 }));
        assert!(limiter.charge("user-0000001").cost(1_000_000).check().wait().is_allowed());
    }
    only_key_size(redis)
}
