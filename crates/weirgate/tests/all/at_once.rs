//! Lists whose counters are all in memory, under the system's clock and its secret hashes.

use allocation_counter::measure;
use weirgate::{Charge, Limiter};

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
            let list = || charges.clone().map(|limiter| limiter.charge("a")).reduce(Charge::and);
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
    // One pair in 1,024 does.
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
fn a_charge_is_one_of_its_limiter_on_any_thread_and_outlives_it() {
    let limiter = own_store("api", "1/1h");
    let elsewhere = std::thread::scope(|scope| scope.spawn(|| limiter.charge("b")).join().unwrap());
    let both = limiter.charge("a").and(elsewhere);
    drop(limiter);

    let decision = both.plan(quota("5/1h", FIXED)).check().wait();
    assert!(decision.quotas().iter().all(|quota_status| quota_status.remaining() == 4));
}

#[test]
fn plans_shadows_receipts_and_new_quotas_allocate_nothing() {
    let limiter = own_store("a name that is longer than most names are", "1/1h");
    limiter.set_quotas([quota("500/1h", FIXED)]);
    let shadow = own_store("trial", "5/1h").with_shadow(true);
    let plan = [quota("900/1h", FIXED), quota("900/1m", BUCKET)];
    let checks = || {
        assert!(limiter.check("a").wait().is_allowed());
        assert!(limiter.charge("a").plan(plan).and(shadow.charge("a")).check().wait().is_allowed());
        limiter.charge("a").cost(5).reserve().wait().1.settle(1).wait().unwrap();
    };
    checks();
    assert_eq!(measure(|| (0..100).for_each(|_| checks())).count_total, 0);
}
