//! Threads start and stop by themselves. Alone in its process, since it counts them.

#![cfg(target_os = "linux")]

use testkit::{Redis, eventually};
use weirgate::{Limiter, MemoryStore, RedisStore};

fn await_threads(name: &str, expected: usize) {
    eventually(&format!("there are {expected} of {name}"), || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        names.filter(|found| found.trim() == name).count() == expected
    });
}

#[test]
fn cleanup_stops_on_request_or_with_the_last_handle() {
    let store = MemoryStore::new();
    let dropped = Limiter::new("api", "5/1m".parse().unwrap());
    let stopped = dropped.clone().with_store(store.clone());
    _ = (dropped.check("a").wait(), stopped.check("a").wait());
    await_threads("weirgate-sweep", 2);
    store.stop_cleanup();
    await_threads("weirgate-sweep", 1);
    drop(dropped);
    await_threads("weirgate-sweep", 0);
}

#[test]
fn the_redis_thread_ends_with_the_last_handle() {
    let redis = Redis::start();
    let store = RedisStore::open(redis.url()).unwrap();
    await_threads("weirgate-redis", 1);
    drop(store);
    await_threads("weirgate-redis", 0);
    eventually("the connection is closed", || redis.info("connected_clients") == "1");
}
