//! What is particular to the memory store: allocation, cleanup and the cap.

use std::task::{Context, Waker};
use std::time::Duration;

use allocation_counter::measure;
use testkit::eventually;
use weirgate::store::MemoryStoreBuilder;
use weirgate::{Limiter, ManualClock, MemoryStore};

use crate::bed::*;

fn store(settings: MemoryStoreBuilder, text: &str) -> (MemoryStore, Limiter, ManualClock) {
    let clock = ManualClock::new();
    let store = settings.clock(clock.clone()).build();
    (store.clone(), Limiter::new("api", quota(text, SLIDING)).with_store(store), clock)
}

fn by_hand() -> MemoryStoreBuilder {
    MemoryStore::builder().cleanup_interval(None)
}

fn flood(limiter: &Limiter, keys: std::ops::Range<u32>) {
    keys.for_each(|key| assert!(limiter.check(key).wait().is_allowed()));
}

fn poll_once(future: impl Future) {
    assert!(std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

#[test]
fn a_known_key_is_checked_without_allocating() {
    let (bed, long_key) = (Bed::memory(), "k".repeat(5000));
    for algorithm in ALL {
        let one = bed.limiter("50/1h", algorithm);
        let two = bed.limiter("50/1h", algorithm).with_quota(quota("9/1m", BUCKET));
        let checks = || {
            for key in ["alice", &long_key] {
                _ = one.check(key).wait();
                poll_once(async { one.check(key).await });
                poll_once(async { two.charge(key).and(one.charge("all")).cost(2).check().await });
            }
        };
        checks();
        assert_eq!(measure(|| (0..100).for_each(|_| checks())).count_total, 0);
    }
}

#[test]
fn a_long_key_takes_no_more_room_than_a_short_one() {
    let held = |length: usize| {
        let (_store, limiter, _) = store(by_hand(), "5/1m");
        let keys: Vec<_> = (0..2000).map(|key| format!("{key:0length$}")).collect();
        measure(|| keys.iter().for_each(|key| _ = limiter.check(key).wait())).bytes_current
    };
    assert!(held(2000) < held(4) * 3 / 2);
}

#[test]
fn cleanup_keeps_what_matters_and_gives_the_rest_back() {
    let (store, limiter, clock) = store(by_hand(), "5/1h");
    let spike = measure(|| flood(&limiter, 0..50_000)).bytes_current;
    clock.advance(Duration::from_secs(3000));
    assert_eq!(passes(&limiter, "alice", 6), 5);

    clock.advance(Duration::from_secs(600));
    let freed = -measure(|| store.cleanup()).bytes_current;
    assert!(freed > spike * 9 / 10, "{freed} of {spike} bytes");
    assert_eq!((store.keys(), store.evictions(), passes(&limiter, "alice", 1)), (1, 0, 0));
}

#[test]
fn memory_stays_flat_while_keys_come_and_end() {
    let (store, limiter, clock) = store(by_hand(), "5/10s");
    let heap_over = |seconds: std::ops::Range<u32>| {
        let pass = |second| {
            flood(&limiter, second * 7500..(second + 1) * 7500);
            clock.advance(Duration::from_secs(1));
            store.cleanup();
        };
        measure(|| seconds.for_each(pass)).bytes_current
    };
    let (full, later) = (heap_over(0..10), heap_over(10..60));
    assert!(later < full / 5, "{full} bytes, then {later} more");
}

#[test]
fn memory_stays_flat_at_the_cap() {
    let (_store, limiter, _) = store(by_hand().max_keys(20_000), "5/1m");
    let [full, later] =
        [0..20_000, 20_000..50_000].map(|keys| measure(|| flood(&limiter, keys)).bytes_current);
    assert!(later < full / 5, "{full} bytes, then {later} more");
}

#[test]
fn cleanup_starts_by_itself() {
    let (store, limiter, clock) =
        store(MemoryStore::builder().cleanup_interval(Duration::from_millis(1)), "5/1s");
    flood(&limiter, 0..100);
    clock.advance(Duration::from_secs(1));
    eventually("the keys are gone", || store.keys() == 0);
}

#[test]
fn refusals_peeks_and_free_checks_store_nothing() {
    let (store, limiter, _) = store(by_hand(), "5/1m");
    _ = (
        limiter.peek("a").wait(),
        [0, 6].map(|cost| limiter.charge("b").cost(cost).check().wait()),
    );
    limiter.charge("c").acquire().wait().unwrap().refund().wait().unwrap();
    assert_eq!(store.keys(), 0);
}

#[test]
fn nothing_is_evicted_below_the_cap() {
    let (store, limiter, _) = store(by_hand().max_keys(1000), "5/1m");
    flood(&limiter, 0..1000);
    assert_eq!((store.keys(), store.evictions()), (1000, 0));
}

#[test]
fn expired_keys_are_evicted_first() {
    let (store, limiter, clock) = store(by_hand().max_keys(1000), "5/1m");
    flood(&limiter, 0..500);
    clock.advance(Duration::from_secs(30));
    flood(&limiter, 500..1000);
    clock.advance(Duration::from_secs(30));
    flood(&limiter, 1000..1500);
    assert_eq!((store.keys(), store.evictions()), (1000, 0));
}

#[test]
fn a_flood_neither_resets_refused_keys_nor_shuts_out_new_keys() {
    for cap in [3, 1000] {
        let (store, limiter, _) = store(by_hand().max_keys(cap), "5/1m");
        assert_eq!((passes(&limiter, "refused", 6), passes(&limiter, "busy", 3)), (5, 3));
        std::thread::scope(|scope| {
            scope.spawn(|| flood(&limiter, 0..5000));
            // With room for only one more key, two new keys at once would push out a third.
            if cap > 3 {
                flood(&limiter, 5000..10_000);
            }
        });
        assert!(store.keys() == cap && store.evictions() >= 4999);
        assert_eq!((remaining(&limiter, "refused"), remaining(&limiter, "busy")), (0, 2));
        assert_eq!(passes(&limiter, "newcomer", 9), 5);
    }
}

#[test]
fn a_new_key_is_counted_even_when_every_key_is_exhausted() {
    let (store, limiter, _) = store(by_hand().max_keys(100), "1/1m");
    assert_eq!(passes(&limiter, "refused", 2), 1);
    flood(&limiter, 0..1000);
    assert_eq!(
        (passes(&limiter, "newcomer", 3), passes(&limiter, "refused", 1), store.keys()),
        (1, 0, 100)
    );
}

#[test]
fn a_refund_does_not_reach_what_was_charged_after_a_reset() {
    for algorithm in ALL {
        let limiter = Bed::memory().limiter("5/1m", algorithm);
        let receipt = limiter.charge("a").cost(3).acquire().wait().unwrap();
        limiter.reset("a").wait().unwrap();
        assert_eq!(passes(&limiter, "a", 5), 5);
        receipt.refund().wait().unwrap();
        assert_eq!(remaining(&limiter, "a"), 0);
    }
}

#[test]
fn the_system_clock_keeps_real_time() {
    let clock = weirgate::Clock::default();
    let (outer, start, inner) = (std::time::Instant::now(), clock.now(), std::time::Instant::now());
    std::thread::sleep(Duration::from_millis(50));
    let (at_least, measured, at_most) = (inner.elapsed(), clock.now() - start, outer.elapsed());
    assert!((at_least.mul_f64(0.999)..at_most.mul_f64(1.001)).contains(&measured));
}

#[test]
fn a_log_stays_small_whatever_its_costs() {
    for costs in [&[3000][..], &[3000, 1, 3000], &[1]] {
        let (_store, limiter, clock) = store(by_hand(), "100000000/1m");
        let charges = [1]
            .iter()
            .chain(costs.iter().cycle())
            .take(40_000)
            .inspect(|_| clock.advance(seconds(0.4)));
        let heap = measure(|| {
            charges.for_each(|&cost| {
                assert!(limiter.charge("a").cost(cost).check().wait().is_allowed());
            });
        });
        assert!(heap.bytes_current < 10_000, "{} bytes", heap.bytes_current);
    }
}
