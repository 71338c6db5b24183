//! Version 1 of the stored format. Instances of different releases share one Redis, so these bytes
//! must stay readable: never change the fixture.

use testkit::Redis;
use weirgate::Limiter;

use super::counters;
use crate::bed::*;

const VERSION_1: &str = include_str!("version-1.txt");

fn limiters(bed: &Bed) -> [Limiter; 4] {
    [("10/1m", SLIDING), ("1000/30d", SLIDING), ("10/1m", FIXED), ("7/1m", BUCKET)]
        .map(|(text, algorithm)| bed.named("api", quota(text, algorithm)))
}

fn fixture() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    VERSION_1
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, value)| (name, hex::decode(value).unwrap()))
}

#[test]
fn version_1_is_read() {
    let redis = Redis::start();
    fixture().for_each(|(name, value)| redis.try_query(("SET", name, value)).unwrap());
    let bed = Bed::redis(&redis.url());
    bed.at(5.0);
    let expected = [
        (4, 57.0, 55.0),
        (994, 2_591_997.0, 2_591_995.0),
        (4, 55.0, 55.0),
        (1, 46.428_572, 3.571_429),
    ];
    for (limiter, (remaining, reset, wait)) in limiters(&bed).iter().zip(expected) {
        let refusal = limiter.charge("alice").cost(remaining + 1).check().wait();
        assert_eq!(
            (refusal.remaining(), refusal.reset_after(), refusal.retry_after()),
            (remaining, seconds(reset), Some(seconds(wait)))
        );
    }
}

#[test]
fn version_1_is_written() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    for time in 0..3_u32 {
        bed.at(time.into());
        limiters(&bed)
            .iter()
            .for_each(|limiter| _ = limiter.charge("alice").cost((time + 1).into()).check().wait());
    }
    for name in counters(&redis) {
        println!("{name} {}", hex::encode(redis.query::<Vec<u8>>(&format!("GET {name}"))));
    }
    assert_eq!(counters(&redis).len(), fixture().count());
    for (name, expected) in fixture() {
        let found: Vec<u8> = redis.query(&format!("GET {name}"));
        // Bytes 1 and 2 are the generation, which is random.
        assert_eq!((found[0], &found[3..]), (expected[0], &expected[3..]), "{name}");
    }
}

#[test]
fn a_key_stays_under_4_kib_and_expires_on_its_own() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let limiter = bed.limiter("1000000000/300d", SLIDING);
    for step in 0..600 {
        bed.clock.advance(seconds(if step < 150 { 1.0 } else { 57_000.0 }));
        assert!(limiter.charge("sk-secret").cost(100_000).check().wait().is_allowed());
    }
    let name = counters(&redis).remove(0);
    assert!((3000..4096).contains(&redis.query::<u32>(&format!("MEMORY USAGE {name}"))));
    assert!(!name.contains("secret"));

    redis.run("FLUSHALL");
    assert_eq!(passes(&super::limiter(&redis.url(), "5/200ms"), "a", 1), 1);
    testkit::eventually("the key has expired", || counters(&redis).is_empty());
}
