//! However a value in a real Redis is damaged, the script replies, and a reset heals the key.
//!
//! The fuzzer cannot see into Lua, so it starts from a sound value and damages that. It needs an empty
//! Redis at `REDIS_URL`.

#![no_main]

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use redis::Commands;
use weirgate::{Algorithm, Limiter, ManualClock, Quota, RedisStore};

static BED: LazyLock<(ManualClock, RedisStore, Mutex<redis::Connection>)> = LazyLock::new(|| {
    let url = std::env::var("REDIS_URL").expect("REDIS_URL");
    let clock = ManualClock::new();
    let store = RedisStore::builder()
        .prefix("fuzz")
        .timeout(Duration::from_secs(20))
        .remember_refusals(false);
    let connection = redis::Client::open(&*url).unwrap().get_connection().unwrap();
    (clock.clone(), store.clock(clock).open(url).unwrap(), connection.into())
});

libfuzzer_sys::fuzz_target!(|input: (u8, [u16; 3], u8, u8, Vec<(u8, u8)>)| {
    let ((algorithm, costs, pause, length, edits), (clock, store, redis)) = (input, &*BED);
    let algorithm = [Algorithm::SlidingWindow, Algorithm::FixedWindow, Algorithm::TokenBucket]
        [usize::from(algorithm % 3)];
    let limiter = Limiter::new("a", "1000/1m".parse::<Quota>().unwrap().with_algorithm(algorithm))
        .with_store(store.clone());
    clock.set(Duration::from_secs(1_800_000_000));
    let receipts = costs.map(|cost| {
        clock.advance(Duration::from_secs(1));
        limiter.charge("a").cost((cost % 333 + 1).into()).acquire().wait()
    });

    let mut redis = redis.lock().unwrap();
    let name = redis.keys::<_, Vec<String>>("fuzz:*}:a:*").unwrap().remove(0);
    let mut value: Vec<u8> = redis.get(&name).unwrap();
    edits.into_iter().for_each(|(at, byte)| {
        value.get_mut(usize::from(at % 48)).into_iter().for_each(|old| *old = byte)
    });
    value.resize(if length < 64 { length.into() } else { value.len() }, 1);
    redis.set::<_, _, ()>(&name, value).unwrap();

    clock.advance(Duration::from_secs((pause % 64).into()));
    for (receipt, cost) in receipts.into_iter().zip(costs) {
        assert!(!limiter.charge("a").cost((cost / 50).into()).check().wait().is_degraded());
        if let Ok(permit) = receipt {
            permit.settle((cost % 7 * 60).into()).wait().unwrap();
        }
    }
    limiter.reset("a").wait().unwrap();
    assert_eq!(limiter.peek("a").wait().remaining(), 1000);
});
