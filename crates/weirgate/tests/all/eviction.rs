//! Which counters a full memory store forgets.

use weirgate::store::MemoryStoreBuilder;
use weirgate::{Limiter, MemoryStore};

use crate::bed::*;

fn bounded(settings: MemoryStoreBuilder) -> (Bed, MemoryStore) {
    let mut built = None;
    let settings = settings.cleanup_interval(None);
    let bed = Bed::new(|clock| built.insert(settings.clock(clock).build()).clone());
    (bed, built.unwrap())
}

fn spend(limiter: &Limiter, key: impl Into<weirgate::Key>, cost: u64) -> bool {
    limiter.charge(key).cost(cost).check().wait().is_allowed()
}

#[test]
fn a_bucket_that_has_nearly_refilled_goes_before_a_key_that_is_nearly_exhausted() {
    for others in [1, 3000] {
        let (bed, store) = bounded(MemoryStore::builder().max_keys(others + 1));
        let bucket = bed.limiter("100/100s", BUCKET);
        let window = bed.limiter("100/1h", FIXED);
        assert!(spend(&bucket, "once refused", 100) && !spend(&bucket, "once refused", 1));
        assert!((0..others).all(|key| spend(&window, key, 99)));

        bed.at(95.0);
        assert!(spend(&window, "newcomer", 1));
        assert_eq!((remaining(&bucket, "once refused"), store.evictions()), (100, 1));
    }
}

#[test]
fn a_log_that_has_nearly_emptied_goes_before_a_key_that_is_half_used() {
    let (bed, _) = bounded(MemoryStore::builder().max_keys(2));
    let log = bed.limiter("100/1m", SLIDING);
    let window = bed.limiter("100/1h", FIXED);
    assert!(spend(&log, "once refused", 99) && spend(&window, "half", 50));
    bed.at(30.0);
    assert!(spend(&log, "once refused", 1) && !spend(&log, "once refused", 1));

    bed.at(61.0);
    assert!(spend(&window, "newcomer", 1));
    assert_eq!((remaining(&log, "once refused"), remaining(&window, "half")), (100, 50));
}

#[test]
fn a_bucket_is_kept_for_as_long_as_it_refuses() {
    for (text, cost) in [("1/100s", 1), ("12/1000s", 10)] {
        let (bed, _) = bounded(MemoryStore::builder().max_keys(2));
        let bucket = bed.limiter(text, BUCKET);
        let window = bed.limiter("100/1h", FIXED);
        assert!(spend(&bucket, "refused", cost) && !spend(&bucket, "refused", cost));
        assert!(spend(&window, "busy", 99));

        bed.at(95.0);
        assert!(spend(&window, "newcomer", 1));
        assert!(!spend(&bucket, "refused", cost), "{text}");
    }
}

#[test]
fn the_order_follows_the_time_while_the_store_stays_full() {
    let (bed, store) = bounded(MemoryStore::builder().max_keys(2000));
    let bucket = bed.limiter("100/100s", BUCKET);
    let window = bed.limiter("100/1h", FIXED);
    assert!((0..100).all(|key| spend(&bucket, key, 100)));
    assert!((0..5000).all(|key| spend(&window, key, 50)));
    assert!((0..100).all(|key| remaining(&bucket, &key.to_string()) == 0));

    bed.at(95.0);
    assert!((5000..5100).all(|key| spend(&window, key, 50)));
    assert!((0..100).all(|key| remaining(&bucket, &key.to_string()) == 100));
    assert_eq!(store.keys(), 2000);
}

#[test]
fn the_least_used_go_first_however_few_they_are() {
    let (bed, store) = bounded(MemoryStore::builder().max_keys(5000));
    let limiter = bed.limiter("10/1h", FIXED);
    assert!((0..5000).all(|key| spend(&limiter, key, if key % 50 == 0 { 2 } else { 6 })));

    assert!((5000..5100).all(|key| spend(&limiter, key, 8)));
    let is_forgotten = |key: &u32| limiter.peek(*key).wait().remaining() == 10;
    let forgotten: Vec<u32> = (0..5100).filter(is_forgotten).collect();
    assert_eq!(forgotten, (0..5000).step_by(50).collect::<Vec<_>>());
    assert_eq!(store.evictions(), 100);
}
