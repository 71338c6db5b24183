//! Version 1 of the stored format of calendar quotas, concurrency limits, bans and overrides.
//! Instances of different releases share one Redis, so never change the fixture.

use std::time::Duration;

use testkit::Redis;
use weirgate::{Bans, Limiter, Override, Reason};

use crate::bed::*;

/// Each line has a key's name, and then its value in hex, or a field and its value.
const VERSION_1: &str = include_str!("plans-version-1.txt");

fn limiter(bed: &Bed) -> Limiter {
    bed.named("api", quota("10/month from 15 in America/New_York", SLIDING))
        .with_quota(quota("4 at once", SLIDING))
        .with_bans(Bans::new([Duration::from_mins(5)]))
}

fn lines() -> impl Iterator<Item = Vec<&'static str>> {
    VERSION_1.lines().map(|line| line.splitn(3, ' ').collect())
}

#[test]
fn version_1_is_read() {
    let redis = Redis::start();
    for (version, line) in (1..).zip(lines()) {
        match line[..] {
            [name, value] => redis.try_query(("SET", name, hex::decode(value).unwrap())).unwrap(),
            [name, field, value] => {
                redis.try_query::<()>(("HSET", name, field, value)).unwrap();
                redis.run(&format!("ZADD {name}:changes {version} {field}"));
            }
            _ => unreachable!(),
        }
    }
    let bed = Bed::redis(&redis.url());
    let limiter = limiter(&bed);
    limiter.registry().sync().wait().unwrap();
    bed.at(20.0);
    assert_eq!(used(&limiter, "alice"), [6, 2]);
    bed.at(30.0);
    assert_eq!(used(&limiter, "alice"), [6, 1]);
    assert_eq!(limiter.peek("bob").wait().quotas()[0].quota().burst(), 20);
    let acme = limiter.registry().find_override("any", &"acme".into()).unwrap();
    assert_eq!((acme.tier(), acme.ttl()), (Some("pro"), Some(seconds(71.0))));
    let ban = limiter.registry().find_ban("api", &address().into()).unwrap();
    assert_eq!((&*ban.client(), ban.offences(), ban.ttl()), ("192.0.2.1", 1, seconds(271.0)));
}

fn address() -> std::net::IpAddr {
    [192, 0, 2, 1].into()
}

#[test]
fn version_1_is_written() {
    let redis = Redis::start();
    let bed = Bed::redis(&redis.url());
    let limiter = limiter(&bed);
    for time in [0.0, 1.0] {
        bed.at(time);
        limiter.charge("alice").cost(3).acquire().wait().unwrap().into_bytes();
    }
    let own = [quota("7/1m", BUCKET).with_burst(20).unwrap(), quota("2 at once", SLIDING)];
    let overrides = [
        Override::new("api", "bob", own),
        Override::for_tier(None, "acme", "pro").with_ttl(seconds(100.0)),
    ];
    limiter.registry().set_overrides(overrides).wait().unwrap();
    let offend = || {
        limiter.charge(address()).plan(quota("1/1m", SLIDING)).acquire().wait().decided().reason()
    };
    assert_eq!([offend(), offend()], [Reason::WithinLimit, Reason::Banned]);
    limiter.charge(address()).plan(quota("1/1m", SLIDING)).reset().wait().unwrap();
    limiter.registry().sync().wait().unwrap();

    // Two counters, three keys each for the overrides and the bans, and the marker.
    assert_eq!(redis.query::<usize>("DBSIZE"), 9);
    for line in lines() {
        let name = line[0];
        if let [_, field, value] = line[..] {
            assert_eq!(redis.query::<String>(&format!("HGET {name} {field}")), value);
            continue;
        }
        // A generation and a holder are random.
        let is_fixed = |at: usize| {
            if name.ends_with(":p") { at == 0 || (at - 1) % 14 < 7 } else { !(1..3).contains(&at) }
        };
        let fixed = |bytes: Vec<u8>| -> Vec<u8> {
            bytes
                .into_iter()
                .enumerate()
                .map(|(at, byte)| if is_fixed(at) { byte } else { 0 })
                .collect()
        };
        assert_eq!(
            fixed(redis.query(&format!("GET {name}"))),
            fixed(hex::decode(line[1]).unwrap())
        );
    }
}
