//! Which counters a full memory store forgets.

use weirgate::store::MemoryStoreBuilder;
use weirgate::{Bans, Key, Limiter, ManualClock, MemoryStore, Override, Quota, Reason};

use crate::bed::*;

fn bounded(settings: MemoryStoreBuilder) -> (Bed, MemoryStore) {
    let mut built = None;
    let settings = settings.cleanup_interval(None);
    let bed = Bed::new(|clock| built.insert(settings.clock(clock).build()).clone());
    (bed, built.unwrap())
}

fn spend(limiter: &Limiter, key: impl Into<Key>, cost: u64) -> bool {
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

/// Gives each key a log of `entries`.
fn fill_logs(bed: &Bed, limiter: &Limiter, keys: std::ops::Range<u32>, entries: u32) {
    for key in keys {
        for _ in 0..entries {
            bed.clock.advance(seconds(0.000_001));
            assert!(spend(limiter, key, 1));
        }
    }
}

#[test]
fn a_store_keeps_to_max_bytes_whatever_it_holds() {
    const MAX_BYTES: usize = 1 << 20;
    for (keys, entries) in [(20_000, 1), (8000, 3), (1500, 100)] {
        let heap = allocation_counter::measure(|| {
            let (bed, store) = bounded(MemoryStore::builder().max_bytes(MAX_BYTES));
            // First small counters, whose tables have to shrink when logs take their room.
            let window = bed.limiter("1000/1h", FIXED);
            assert!((0..8000).all(|key| spend(&window, key, 1)));
            fill_logs(&bed, &bed.limiter("100/1h", SLIDING), 0..keys, entries);
            assert!(store.evictions() > 0 && store.keys() > 400, "{} keys", store.keys());
        });
        let most = heap.bytes_max as usize;
        assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&most), "{most} bytes, {entries} entries");
    }
}

#[test]
fn logs_that_grow_push_out_the_least_used_and_that_is_logged_once() {
    let logs = testkit::Logs::capture();
    let (bed, store) = bounded(MemoryStore::builder().max_bytes(1_000_001));
    let limiter = bed.limiter("100/1h", SLIDING);
    assert_eq!((passes(&limiter, "refused", 101), passes(&limiter, "light", 1)), (100, 1));
    fill_logs(&bed, &limiter, 0..2000, 1);
    assert_eq!((store.evictions(), logs.with("max_bytes = 1000001").len()), (0, 0));

    fill_logs(&bed, &limiter, 0..2000, 40);
    assert_eq!((remaining(&limiter, "refused"), remaining(&limiter, "light")), (0, 100));
    assert_eq!(logs.with("max_bytes = 1000001").len(), 1);
}

#[test]
fn the_room_of_logs_that_have_gone_is_used_again() {
    let (bed, store) = bounded(MemoryStore::builder().max_bytes(1 << 20));
    let limiter = bed.limiter("100/1m", SLIDING);
    for round in 0..9 {
        fill_logs(&bed, &limiter, 0..300, 40);
        match round % 3 {
            0 => (0..300).for_each(|key| limiter.reset(key).wait().unwrap()),
            1 => bed.clock.advance(seconds(60.0)),
            _ => {
                bed.clock.advance(seconds(60.0));
                store.cleanup();
            }
        }
    }
    assert_eq!((store.keys(), store.evictions()), (0, 0));
}

#[test]
fn a_list_does_not_evict_its_own_counters() {
    for quotas in 2..=3 {
        let (bed, store) = bounded(MemoryStore::builder().max_keys(quotas));
        let more = ["100/2h", "100/3h"].map(|text| quota(text, FIXED));
        let limiter = bed.limiter("100/1h", FIXED);
        let limiter = more[..quotas - 1].iter().copied().fold(limiter, Limiter::with_quota);
        assert!(spend(&limiter, "first", 90) && spend(&limiter, "second", 1));

        let after = limiter.peek("second").wait();
        assert!(after.quotas().iter().all(|quota_status| quota_status.remaining() == 99));
        assert_eq!(store.keys(), quotas);
    }
}

const CAP: u32 = 1_000_000;

#[test]
fn a_flood_on_a_sliding_window_loses_no_month_ban_override_or_slot() {
    let (bed, store) = bounded(MemoryStore::builder().max_keys(CAP as usize));
    let plans = bed.limiter("1000000/month", SLIDING).with_quota(quota("4 at once", SLIDING));
    let plans = plans;
    let _place = plans.acquire("acme").wait();
    plans.set_override("pro", quota("7/month", SLIDING), None).wait().unwrap();
    plans.ban("mallory", seconds(60.0)).wait().unwrap();

    let addresses = bed.limiter("2/1h", SLIDING);
    assert!((0..2 * CAP).all(|key| addresses.check(key).wait().is_allowed()));
    assert_eq!(store.keys(), CAP as usize);
    assert_eq!((used(&plans, "acme"), remaining(&plans, "pro")), (vec![1, 1], 7));
    assert_eq!(plans.peek("mallory").wait().reason(), Reason::Banned);
}

#[test]
fn a_flood_of_months_keeps_the_cap_the_customer_and_room_for_rates() {
    let (bed, store) = bounded(MemoryStore::builder().max_keys(CAP as usize));
    let month = bed.limiter("10/month", SLIDING);
    let customer = || month.charge("acme").plan(quota("1000000/month", SLIDING));
    assert!(customer().cost(5000).check().wait().is_allowed());

    assert!((0..2 * CAP).all(|key| month.check(key).wait().is_allowed()));
    assert_eq!(store.keys(), CAP as usize);
    assert_eq!(customer().peek().wait().remaining(), 995_000);
    assert_eq!(passes(&month, "newcomer", 20), 10);

    let rate = bed.limiter("1/1h", SLIDING);
    let admitted = || (0..10_000).filter(|&key| spend(&rate, key, 1)).count();
    assert_eq!([admitted(), admitted()], [10_000, 0]);
}

#[test]
fn a_store_that_is_full_of_slots_still_serves_and_drops_none() {
    let (bed, store) = bounded(MemoryStore::builder().max_keys(10));
    let limiter = bed.limiter("1 at once", SLIDING);
    let places: Vec<_> = (0..20).map(|key| limiter.acquire(key).wait().unwrap()).collect();
    assert!(places.iter().all(|place| place.holds_slot()));
    assert!((0..20).all(|key| !limiter.peek(key).wait().is_allowed()));
    drop(places);
    assert_eq!(store.keys(), 0);
}

#[test]
fn earned_bans_have_a_cap_that_leaves_room_for_manual_bans() {
    let bed = Bed::memory();
    let limiter = bed.limiter("1/1m", FIXED).with_bans(Bans::new([seconds(300.0)]));
    let offend = |key: u32| [(); 2].map(|()| limiter.check(key).wait().reason())[1];
    assert!((0..200_000).all(|key| offend(key) == Reason::Banned));
    assert_eq!(offend(200_000), Reason::LimitReached);
    limiter.ban("mallory", seconds(60.0)).wait().unwrap();
    bed.at(300.0);
    assert_eq!(offend(200_001), Reason::Banned);
}

#[test]
fn a_million_overrides_fit_and_a_call_past_that_stores_nothing() {
    let registry = Bed::memory().limiter("1/1m", FIXED).registry();
    let set = |keys: std::ops::Range<u32>| {
        let digest = |key: u32| Key::from_digest(u128::from(key).to_le_bytes());
        registry.set_overrides(keys.map(|key| Override::for_tier(None, digest(key), "pro"))).wait()
    };
    (0..CAP).step_by(1000).for_each(|first| set(first..first + 1000).unwrap());
    assert!(set(CAP - 5..CAP + 1).unwrap_err().is_full());
    set(0..5).unwrap();
    assert_eq!(registry.override_count(), CAP as usize);
}

#[test]
fn invented_keys_do_not_push_out_the_long_quota_of_a_plan_or_an_override() {
    for (period, spent) in [("month", 10), ("30d", 90), ("1d token-bucket", 3)] {
        let store = MemoryStore::builder().clock(ManualClock::new()).max_keys(1000).build();
        let quota = |limit| format!("{limit}/{period}").parse::<Quota>().unwrap();
        let [free, paid] = [15, 10_000].map(quota);
        let limiter = Limiter::new("api", free).with_store(store.clone());
        limiter.set_override("overridden", paid, None).wait().unwrap();
        let charges = || [limiter.charge("customer").plan(paid), limiter.charge("overridden")];
        charges().into_iter().for_each(|charge| _ = charge.cost(spent).check().wait());

        for key in 0..5000_u32 {
            assert!(limiter.charge(key).cost(15).check().wait().is_allowed());
        }
        assert_eq!(store.keys(), 1000);
        let left = charges().map(|charge| charge.peek().wait().remaining());
        assert_eq!(left, [10_000 - spent; 2], "{period}");
    }
}

#[test]
fn a_store_that_is_full_of_plans_still_limits_other_keys() {
    let store = MemoryStore::builder().clock(ManualClock::new()).max_keys(1000).build();
    let limiter = Limiter::new("api", Quota::per_hour(1)).with_store(store.clone());
    (0..3000_u32).for_each(|key| _ = limiter.charge(key).plan(Quota::per_day(9)).check().wait());
    let passed = || (5000..5100_u32).filter(|&key| limiter.check(key).wait().is_allowed()).count();
    assert_eq!((passed(), passed(), store.keys()), (100, 0, 1000));
}
