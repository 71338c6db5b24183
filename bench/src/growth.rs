//! Growing to a million keys: the heap that it takes, and the slowest checks on the way.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use weirgate::{Algorithm, Limiter, ManualClock, MemoryStore};

use crate::checks::{check, governor, keys, limiter};
use crate::report::{Better, Report, in_turn};

const KEYS: usize = 1_000_000;

pub fn compare(report: &mut Report) {
    let keys = keys(KEYS, 7, 0);
    for (algorithm, target) in [
        (Algorithm::TokenBucket, 1.0),
        (Algorithm::FixedWindow, 1.0),
        (Algorithm::SlidingWindow, 1.0 / 1.5),
    ] {
        let ours = limiter("100/1d", algorithm);
        let peer = governor(100, governor::Quota::per_hour);
        let bytes =
            [heap(&keys, |key| check(&ours, key)), heap(&keys, |key| peer.check_key(key).is_ok())];
        report.add(
            format!("heap at 1,000,000 keys, {algorithm}"),
            Better::Lower("bytes/key"),
            bytes,
            target,
        );
    }

    // Each key lives for 1.5 s: long enough for all to be held, and then they are cleaned up.
    let [own, waited, slowest] = in_turn(
        3,
        || {
            let store = MemoryStore::builder().cleanup_interval(None).build();
            let ours = limiter("1/1500ms", Algorithm::TokenBucket).with_store(store.clone());
            latencies(&keys, |key| check(&ours, key), || store.cleanup())
        },
        || {
            let peer =
                governor(1, |_| governor::Quota::with_period(Duration::from_millis(750)).unwrap());
            // governor keeps a key for one more period than we do.
            latencies(
                &keys,
                |key| peer.check_key(key).is_ok(),
                || {
                    peer.retain_recent();
                    peer.shrink_to_fit();
                },
            )
        },
    );
    let name = |what| format!("growing to 1,000,000 keys and cleaning up, {what}");
    report.add(name("99.99th percentile of a check's own time"), Better::Lower("µs"), own, 1.0);
    report.add(name("99.99th percentile from when it was due"), Better::Lower("µs"), waited, 1.0);
    report.add(name("slowest check"), Better::Lower("µs"), slowest, None);

    for cap in [10_000, KEYS] {
        flood(report, cap);
    }
    full_logs(report);
}

/// New keys at the cap, against the same limiter's new keys on the way there.
fn flood(report: &mut Report, cap: usize) {
    let fresh = keys(2 * KEYS, 7, 1);
    let two_windows = || {
        let store = MemoryStore::builder().max_keys(cap).build();
        let hourly = "100/1h".parse().unwrap();
        limiter("5/10s", Algorithm::SlidingWindow).with_quota(hourly).with_store(store)
    };
    let nanos_each = |limiter: &Limiter, keys: &[String]| {
        let start = Instant::now();
        assert!(keys.iter().all(|key| check(limiter, key)));
        [start.elapsed().as_secs_f64() * 1e9 / keys.len() as f64]
    };
    // Each key has two counters.
    let (fitting, beyond) = fresh.split_at(cap / 2);
    let at_cap = || {
        let limiter = two_windows();
        nanos_each(&limiter, fitting);
        nanos_each(&limiter, beyond)
    };
    let [times] = in_turn(5, at_cap, || nanos_each(&two_windows(), fitting));
    let name = format!("a new key at a cap of {cap}, against one below it");
    report.add(name, Better::Lower("ns"), times, 1.0 / 3.0);
}

/// The most heap that a store with the default settings takes, against its `max_bytes`.
fn full_logs(report: &mut Report) {
    const MIB: f64 = (1 << 20) as f64;
    let clock = ManualClock::new();
    let store = MemoryStore::builder().clock(clock.clone()).cleanup_interval(None).build();
    let limiter = limiter("128/1d", Algorithm::SlidingWindow).with_store(store);
    let heap = allocation_counter::measure(|| {
        for key in 0..KEYS {
            for _ in 0..128 {
                clock.advance(Duration::from_micros(1));
                assert!(limiter.check(key).wait().is_allowed());
            }
        }
    });
    let sizes = [heap.bytes_max as f64 / MIB, 256.0];
    report.add(
        "heap with 1,000,000 full logs, against max_bytes",
        Better::Lower("MiB"),
        sizes,
        1.0,
    );
}

fn heap(keys: &[String], check: impl Fn(&String) -> bool) -> f64 {
    allocation_counter::measure(|| assert!(keys.iter().all(check))).bytes_current as f64
        / keys.len() as f64
}

/// A new key is due every microsecond for a second, and a few known ones for two more. Another
/// thread cleans up four times a second.
fn latencies(
    keys: &[String],
    check: impl Fn(&String) -> bool,
    clean_up: impl Fn() + Sync,
) -> [f64; 3] {
    let mut own = vec![1.0; 3 * KEYS];
    let mut waited = vec![1.0; 3 * KEYS];
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(250));
                clean_up();
            }
        });
        let start = Instant::now();
        for (at, key) in keys.iter().chain(keys[..1000].iter().cycle()).take(3 * KEYS).enumerate() {
            let due = start + Duration::from_micros(at as u64);
            let began = std::iter::repeat_with(Instant::now).find(|&now| now >= due).unwrap();
            check(key);
            let ended = Instant::now();
            [own[at], waited[at]] = [began, due].map(|from| (ended - from).as_secs_f64() * 1e6);
        }
        done.store(true, Relaxed);
    });
    [&mut own, &mut waited].into_iter().for_each(|times| times.sort_unstable_by(f64::total_cmp));
    let percentile = own.len() - own.len() / 10_000;
    [own[percentile], waited[percentile], own[own.len() - 1]]
}
