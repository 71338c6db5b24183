//! Lists whose counters are all in memory, under the system's clock and its secret hashes.

use std::sync::Arc;

use allocation_counter::measure;
use weirgate::store::Store;
use weirgate::{Charge, Limiter, MemoryStore};

use crate::bed::*;

fn own_store(name: &str, text: &str) -> Limiter {
    Limiter::new(name, quota(text, FIXED))
}

#[test]
fn lists_across_stores_are_exact_in_any_order_and_from_many_threads() {
    for length in 2..=3 {
        let limiters = ["3000/1h", "2000/1h", "4000/1h"].map(|text| own_store("api", text));
        let limiters = &limiters[..length];
        let race = |first: usize| {
            let charges = limiters.iter().cycle().skip(first).take(length);
            let list = || Charge::all(charges.clone().map(|limiter| limiter.charge("a")));
            (0..100).filter(|_| list().unwrap().check().wait().is_allowed()).count()
        };
        let admitted: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..40).map(|first| scope.spawn(move || race(first))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!((admitted, remaining(&limiters[0], "a")), (2000, 1000));
    }
}

#[test]
fn two_counters_are_charged_together_also_when_they_share_a_lock() {
    // One pair in 1,024 shares a lock.
    let limiter = own_store("api", "9/1m").with_quota(quota("1/1h", FIXED));
    for key in 0..20_000 {
        assert!(limiter.check(key).wait().is_allowed());
        let refusal = limiter.check(key).wait();
        assert_eq!((refusal.is_allowed(), refusal.quotas()[0].remaining()), (false, 8));
    }
}

#[test]
fn long_keys_that_differ_in_one_bit_have_their_own_counters() {
    let limiter = own_store("api", "1/1h");
    for len in 15..=65 {
        for bit in 0..len * 8 {
            let mut key = vec![0_u8; len];
            key[bit / 8] = 1 << (bit % 8);
            assert_eq!([(); 2].map(|()| limiter.check(&key).wait().is_allowed()), [true, false]);
        }
    }
}

#[test]
fn an_owned_charge_outlives_its_limiter_and_its_thread() {
    let limiter = own_store("api", "5/1h");
    let elsewhere = std::thread::scope(|scope| {
        scope.spawn(|| limiter.charge("a").into_owned()).join().unwrap()
    });
    let both = limiter.charge("a").and(elsewhere).into_owned();
    drop(limiter);
    assert_eq!(both.check().wait().remaining(), 3);
}

/// A limiter tracks any other store for outages, which takes memory for each key.
#[test]
fn a_memory_store_in_an_arc_keeps_its_fast_path() {
    let memory_for_keys = |limiter: Limiter| {
        measure(|| (0..5000).for_each(|key| _ = limiter.check(key).wait())).bytes_current
    };
    let limiter = || own_store("api", "1/1h");
    let bare = memory_for_keys(limiter());
    let erased: Arc<dyn Store> = Arc::new(MemoryStore::new());
    for wrapped in
        [limiter().with_store(Arc::new(MemoryStore::new())), limiter().with_store(erased)]
    {
        assert!(memory_for_keys(wrapped) < bare * 3 / 2);
    }
}

#[test]
fn plans_shadows_permits_and_new_quotas_allocate_nothing() {
    let limiter = own_store("a name that is longer than most names are", "1/1h");
    limiter.set_quotas([quota("500/1h", FIXED)]);
    let shadow = own_store("trial", "5/1h").with_shadow(true);
    let slots = own_store("slots", "1 at once");
    let plan = [quota("900/1h", FIXED), quota("900/1m", BUCKET)];
    let checks = || {
        assert!(limiter.check("a").wait().is_allowed());
        assert!(limiter.charge("a").plan(plan).and(shadow.charge("a")).check().wait().is_allowed());
        limiter.charge("a").cost(5).acquire().wait().unwrap().settle(1).wait().unwrap();
        let joined = limiter.charge("b").plan(plan).and(slots.charge("b")).and(slots.charge("c"));
        joined.acquire().wait().unwrap().add_used(2);
    };
    checks();
    assert_eq!(measure(|| (0..100).for_each(|_| checks())).count_total, 0);
}
