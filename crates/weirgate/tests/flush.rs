//! `flush` covers the whole process, so its test has a process to itself.

use std::time::Duration;

use testkit::middleware::patient_store;
use testkit::{Redis, Relay};
use weirgate::Limiter;

#[test]
fn flush_waits_for_refunds_that_were_dropped() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::from_millis(100));
    let [near, far] = [redis.port, relay.port].map(|port| {
        let store = patient_store(&format!("redis://127.0.0.1:{port}"));
        Limiter::new("api", "200/1h".parse().unwrap()).with_store(store)
    });
    let reserving: Vec<_> = (0..200).map(|_| far.charge("a").acquire()).collect();
    let permits: Vec<_> = reserving.into_iter().map(|pending| pending.wait().unwrap()).collect();
    assert_eq!(near.peek("a").wait().remaining(), 0);

    permits.into_iter().for_each(|permit| _ = permit.refund());
    weirgate::flush().wait();
    assert_eq!(near.peek("a").wait().remaining(), 200);
}

#[test]
fn flush_saves_a_state_file_whose_store_lives_on() {
    let folder = tempfile::TempDir::new().unwrap();
    let open = |name| {
        let store = weirgate::MemoryStore::builder().open(folder.path().join(name)).unwrap();
        Limiter::new("api", "200/1h".parse().unwrap()).with_store(store)
    };
    let limiter = open("live");
    assert!(limiter.check("a").wait().is_allowed());

    weirgate::flush().wait();
    std::fs::copy(folder.path().join("live"), folder.path().join("copy")).unwrap();
    assert_eq!(open("copy").peek("a").wait().remaining(), 199);
}
